"""The Darts model's side of `predict` and of backtests."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from darts import TimeSeries
from darts.utils.historical_forecasts import _process_historical_forecast_input
from pytorch_lightning.utilities.model_helpers import is_overridden
from tqdm.auto import tqdm

from ..arguments import Positive, check
from ..engine import Selection, explain_out_of_memory
from ._datasets import InferenceWindows, loader_arguments
from ._forecasts import Lazy, as_series, in_callers_order
from ._quiet import quiet
from ._reading import Reading, by_role, check_lengths
from ._rollout import Draw, roll_out
from ._training import Training

_TRAINER_FEATURES = ("plugins", "profiler")
_PREDICTION_HOOKS = [hook for hook in vars(pl.Callback) if hook.startswith("on_predict")]


class _NoTrainer:
    """Stands in for a Lightning trainer, which takes longer to build than most forecasts take."""


class Inference(Training):
    """Forecasts in large batches, straight from the series."""

    trainer: pl.Trainer | None

    def _windows_at(
        self,
        n: int,
        series: Sequence[TimeSeries],
        past_covariates: Sequence[TimeSeries] | None,
        future_covariates: Sequence[TimeSeries] | None,
        origins: Sequence[np.ndarray],
    ) -> InferenceWindows:
        """The windows of `n`-step forecasts that start at these positions of each series."""
        check("n", n, Positive)
        check_lengths(series, self.input_chunk_length, "`input_chunk_length`")
        roles = by_role(target=series, past=past_covariates, future=future_covariates)
        reading = Reading(self._schema_for(roles), roles, origins, self._lengths(n), training=False)
        return InferenceWindows(reading)

    def _windows_of(
        self, n: int, series: Any, past: Any, future: Any, origins: Sequence[np.ndarray]
    ) -> InferenceWindows:
        """`_windows_at`, for series that still lack their stored and generated covariates."""
        series, past, future = _process_historical_forecast_input(self, series, past, future, n)
        return self._windows_at(n, series, past, future, origins)

    def _build_inference_dataset(
        self,
        n: int,
        series: Sequence[TimeSeries],
        past_covariates: Sequence[TimeSeries] | None,
        future_covariates: Sequence[TimeSeries] | None,
        stride: int = 0,
        bounds: np.ndarray | None = None,
    ) -> InferenceWindows:
        if bounds is None:
            origins = list(np.array([[len(s)] for s in series]))
        else:
            origins = [np.arange(first, last + 1, stride) for first, last in bounds]
        return self._windows_at(n, series, past_covariates, future_covariates, origins)

    def _run(
        self,
        dataset: InferenceWindows,
        step: Callable[[Selection], torch.Tensor],
        batch_size: int,
        verbose: bool | None = False,
    ) -> list[torch.Tensor]:
        """The results of `step` for all the windows, a batch at a time, on the host."""
        module, device = self.model, self._device()
        if module.device != device:
            module.to(device)
        if module.training:
            module.eval()
        starts: Any = range(0, len(dataset), batch_size)
        if len(starts) > 1 and self._is_verbose(verbose):
            starts = tqdm(starts, desc="Forecasting", unit="batch", delay=1)
        try:
            with torch.inference_mode(), explain_out_of_memory():
                return [step(dataset.select(slice(i, i + batch_size))).cpu() for i in starts]
        finally:
            dataset.store.release()

    def _paths(self, dataset: InferenceWindows, n: int, draw: Draw, paths: int = 1) -> np.ndarray:
        """(N, n, columns, paths): forecasts, where `draw` turns a chunk's outputs into values."""
        module, size = self.model, self._inference_batch_size(self.model)

        def step(batch: Selection) -> torch.Tensor:
            w = module.windows(batch)
            return roll_out(module, w, n, self.output_chunk_length, paths, size, draw)

        return _as_array(self._run(dataset, step, size), dataset)

    def _setup_for_predict(self, n: int, dataset: Any, **kwargs: Any) -> dict[str, Any]:
        if isinstance(dataset, InferenceWindows):
            dataset.claimed = True
            kwargs["dataloader_kwargs"] = loader_arguments(kwargs.get("dataloader_kwargs"))
            if not kwargs.get("batch_size"):
                kwargs["batch_size"] = self._inference_batch_size(self.model)
        trainer = self.trainer
        parameters = super()._setup_for_predict(n, dataset, **kwargs)
        self.trainer = trainer  # The last fit's, with its metrics.
        return parameters

    def _setup_trainer(
        self, trainer: Any, model: Any, verbose: bool | None = None, epochs: int = 0
    ) -> Any:
        """A fit brings its own trainer, so this builds one only to forecast: on one device, since
        several would each return a part of the series."""
        if trainer is not None:
            return trainer
        arguments = self._trainer_arguments(bar=None)
        device = self._device()
        arguments.update(
            strategy="auto", num_nodes=1, devices=[device.index] if device.index else 1
        )
        return self._init_trainer(arguments, max_epochs=1)

    # Darts seeds PyTorch here and again in `predict_from_dataset`, which takes a millisecond.
    predict = Training.predict.__wrapped__

    @wraps(Training.predict_from_dataset)
    def predict_from_dataset(
        self, n: int, dataset: Any, trainer: pl.Trainer | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        if trainer is not None and trainer.world_size > 1:
            trainer = None
        configured = (
            trainer is not None
            or self._has_own_precision
            or kwargs.get("dataloader_kwargs")
            or any(map(_watches_forecasts, self.trainer_params.get("callbacks") or ()))
            or any(self.trainer_params.get(feature) for feature in _TRAINER_FEATURES)
            or self.trainer_params.get("accelerator", "auto") not in ("auto", "cpu", "gpu", "cuda")
        )
        seeded = Training.predict_from_dataset
        if configured or not isinstance(dataset, InferenceWindows):
            with quiet(self.model_params["show_warnings"]), explain_out_of_memory():
                return seeded(self, n, dataset, trainer, *args, **kwargs)
        draws = args or self.likelihood is not None or kwargs.get("mc_dropout")
        run = seeded if draws else seeded.__wrapped__
        return run(self, n, dataset, _NoTrainer(), *args, **kwargs)

    def _predict(self, trainer: Any, model: Any, datamodule: Any, **kwargs: Any) -> Any:
        dataset = datamodule.predict_dataset
        if not isinstance(dataset, InferenceWindows):
            return super()._predict(trainer, model, datamodule, **kwargs)
        if isinstance(trainer, _NoTrainer):
            batches = self._predict_directly(dataset, datamodule.batch_size, kwargs["verbose"])
        else:
            batches = [paths for paths, *_ in trainer.predict(model, datamodule=datamodule)]
            dataset.store.release()
        values = _as_array(batches, dataset)
        if kwargs["values_only"]:
            return values, Lazy(dataset.schema, len(values)), Lazy(dataset.start_time, len(values))
        parameters = kwargs["predict_likelihood_parameters"]
        return as_series(values, dataset, self.likelihood if parameters else None)

    def _predict_directly(
        self, dataset: InferenceWindows, batch_size: int, verbose: bool | None
    ) -> list[torch.Tensor]:
        module = self.model
        if module.pred_mc_dropout:
            module.set_mc_dropout(True)
        try:
            return self._run(dataset, lambda b: module.predict_step(b, 0)[0], batch_size, verbose)
        finally:
            if module.pred_mc_dropout:
                module.set_mc_dropout(False)


def _watches_forecasts(callback: pl.Callback) -> bool:
    return any(is_overridden(hook, callback, pl.Callback) for hook in _PREDICTION_HOOKS)


def _as_array(batches: list[torch.Tensor], dataset: InferenceWindows) -> np.ndarray:
    """Batches of (paths, B, n, C) -> (N, n, C, paths)."""
    return in_callers_order(torch.cat(batches, 1).permute(1, 2, 3, 0).numpy(), dataset)
