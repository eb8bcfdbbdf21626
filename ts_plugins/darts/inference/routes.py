"""The Darts model's side of `predict` and of backtests: with a Lightning trainer, or without."""

from typing import Any

import numpy as np
import pytorch_lightning as pl
from darts.models.forecasting.torch_forecasting_model import TorchForecastingModel
from darts.utils.data import TorchInferenceDataset
from pytorch_lightning.utilities.model_helpers import is_overridden

from .. import _seams
from .._trainers import has_own_precision, is_verbose, one_device, trainer_arguments
from ..data.datasets import InferenceWindows, loader_arguments
from .forecasts import Lazy, as_series, in_callers_order
from .predictor import Predictor

_PREDICTION_HOOKS = [hook for hook in vars(pl.Callback) if hook.startswith("on_predict")]


class NoTrainer:
    """Stands in for a Lightning trainer, which takes longer to build than most forecasts take."""


def _watches_forecasts(callback: pl.Callback) -> bool:
    return any(is_overridden(hook, callback, pl.Callback) for hook in _PREDICTION_HOOKS)


def needs_trainer(model: TorchForecastingModel, dataset: object, request: dict) -> bool:
    """Whether the dataset, the request or the model's settings ask for what only Lightning does."""
    given = model.trainer_params
    return (
        not isinstance(dataset, InferenceWindows)
        or has_own_precision(model.model_params)
        or any(map(_watches_forecasts, given.get("callbacks") or ()))
        or bool(request.get("dataloader_kwargs") or given.get("plugins") or given.get("profiler"))
        or given.get("accelerator", "auto") not in ("auto", "cpu", "gpu", "cuda")
    )


def new_trainer(model: TorchForecastingModel) -> pl.Trainer:
    """One that forecasts on a single device."""
    given = model.trainer_params
    return _seams.new_trainer(model, trainer_arguments(given, bar=None) | one_device(given), 1)


def arrange(model: TorchForecastingModel, dataset: TorchInferenceDataset, request: dict) -> dict:
    """The request, with the loader's settings for our own windows."""
    if not isinstance(dataset, InferenceWindows):
        return request
    dataset.claim()
    return request | {
        "dataloader_kwargs": loader_arguments(request.get("dataloader_kwargs")),
        "batch_size": request.get("batch_size") or Predictor(model).capacity,
    }


def forecast(model: TorchForecastingModel, trainer: Any, data: Any, **request: Any) -> Any:
    """The forecasts of our own windows, or None. Darts makes those of a custom dataset."""
    dataset = data.predict_dataset
    if not isinstance(dataset, InferenceWindows):
        return None
    module, parameters = model.model, request["predict_likelihood_parameters"]
    if model.likelihood is not None and not (parameters or module.pred_mc_dropout):
        dataset.share_shocks(module.network.seasons)
    if isinstance(trainer, NoTrainer):
        values = _forecast_directly(model, dataset, request["verbose"])
    else:
        batches = [x.movedim(0, -1) for x, *_ in trainer.predict(model.model, datamodule=data)]
        values = in_callers_order(batches, dataset)
        dataset.store.release()
    if request["values_only"]:
        return values, Lazy(dataset.schema, len(values)), Lazy(dataset.start_time, len(values))
    return as_series(values, dataset, model.likelihood if parameters else None)


def _forecast_directly(
    model: TorchForecastingModel, dataset: InferenceWindows, verbose: bool | None
) -> np.ndarray:
    predictor = Predictor(model)
    module, shown = predictor.module, is_verbose(model.trainer_params, verbose)
    try:
        if module.pred_mc_dropout:
            module.set_mc_dropout(True)
        sizes = module.pred_num_samples, module.pred_batch_size
        return predictor.forecast(dataset, module.requested, *sizes, verbose=shown)
    finally:
        if module.pred_mc_dropout:
            module.set_mc_dropout(False)
