"""The Darts model's side of `predict` and of backtests."""

from collections.abc import Sequence
from functools import wraps
from typing import Any

import numpy as np
import pytorch_lightning as pl
from darts.utils.data import TorchInferenceDataset
from pytorch_lightning.utilities.model_helpers import is_overridden

from ..arguments import Positive, check
from ..engine import explain_out_of_memory
from ..guards import lock_of
from ._datasets import InferenceWindows, loader_arguments
from ._forecasts import Lazy, as_series, in_callers_order
from ._predictor import MEMORY_REMEDY, Predictor
from ._quiet import quiet
from ._reading import Lengths, Reading, by_role
from ._schema import Schema
from ._seams import NoTrainer, Seams, Several
from ._trainers import has_own_precision, is_verbose, one_device, trainer_arguments

_PREDICTION_HOOKS = [hook for hook in vars(pl.Callback) if hook.startswith("on_predict")]


class Inference(Seams):
    """Forecasts in large batches, straight from the series.

    Darts keeps a call's horizon and sample count on the module, so threads take turns.
    """

    @wraps(Seams.predict)
    def predict(self, *args: Any, **kwargs: Any) -> Any:
        with lock_of(self):
            return self._unseeded_predict(*args, **kwargs)

    @wraps(Seams.predict_from_dataset)
    def predict_from_dataset(
        self, n: int, dataset: Any, trainer: pl.Trainer | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        if trainer is not None and trainer.world_size > 1:
            trainer = None  # Each process would return only a part of the series.
        direct = isinstance(dataset, InferenceWindows) and not kwargs.get("dataloader_kwargs")
        with lock_of(self):
            if trainer is not None or not direct or self._settings_need_a_trainer():
                with (
                    quiet(self.model_params["show_warnings"]),
                    explain_out_of_memory(MEMORY_REMEDY),
                ):
                    return super().predict_from_dataset(n, dataset, trainer, *args, **kwargs)
            draws = args or self.likelihood is not None or kwargs.get("mc_dropout")
            run = super().predict_from_dataset if draws else self._unseeded_predict_from_dataset
            return run(n, dataset, NoTrainer(), *args, **kwargs)

    def _settings_need_a_trainer(self) -> bool:
        given = self.trainer_params
        return (
            has_own_precision(self.model_params)
            or any(map(_watches_forecasts, given.get("callbacks") or ()))
            or bool(given.get("plugins") or given.get("profiler"))
            or given.get("accelerator", "auto") not in ("auto", "cpu", "gpu", "cuda")
        )

    def _forecasting_trainer(self) -> pl.Trainer:
        given = self.trainer_params
        return self._new_trainer(trainer_arguments(given, bar=None) | one_device(given), epochs=1)

    def _inference_windows(
        self, n: int, roles: dict[str, Several | None], origins: Sequence[np.ndarray]
    ) -> InferenceWindows:
        check("n", n, Positive)
        given = by_role(roles)
        schema = self.model and self.model.schema
        schema = schema or Schema.of(given, self.uses_static_covariates, self.needs_phase)
        reading = Reading(schema, given, origins, Lengths.of(self, n), training=False)
        return InferenceWindows(reading)

    def _arrange_forecast(self, dataset: TorchInferenceDataset, request: dict) -> dict:
        if not isinstance(dataset, InferenceWindows):
            return request
        dataset.claim()
        return request | {
            "dataloader_kwargs": loader_arguments(request.get("dataloader_kwargs")),
            "batch_size": request.get("batch_size") or Predictor(self).capacity,
        }

    def _forecast(self, trainer: Any, data: Any, **request: Any) -> Any:
        """The forecasts of our own windows. Darts makes those of a custom dataset."""
        dataset, module = data.predict_dataset, self.model
        if not isinstance(dataset, InferenceWindows) or module is None:
            return None
        if isinstance(trainer, NoTrainer):
            values = self._forecast_directly(dataset, request["verbose"])
        else:
            batches = [x.movedim(0, -1) for x, *_ in trainer.predict(module, datamodule=data)]
            values = in_callers_order(batches, dataset)
            dataset.store.release()
        if request["values_only"]:
            return values, Lazy(dataset.schema, len(values)), Lazy(dataset.start_time, len(values))
        parameters = request["predict_likelihood_parameters"]
        return as_series(values, dataset, self.likelihood if parameters else None)

    def _forecast_directly(self, dataset: InferenceWindows, verbose: bool | None) -> np.ndarray:
        predictor = Predictor(self)
        module, shown = predictor.module, is_verbose(self.trainer_params, verbose)
        try:
            if module.pred_mc_dropout:
                module.set_mc_dropout(True)
            sizes = module.pred_num_samples, module.pred_batch_size
            return predictor.forecast(dataset, module.requested, *sizes, verbose=shown)
        finally:
            if module.pred_mc_dropout:
                module.set_mc_dropout(False)


def _watches_forecasts(callback: pl.Callback) -> bool:
    return any(is_overridden(hook, callback, pl.Callback) for hook in _PREDICTION_HOOKS)
