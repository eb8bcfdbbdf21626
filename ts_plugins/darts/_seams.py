"""The private names of Darts and Lightning that we call. `tests/test_host_seams.py` lists each."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from darts import TimeSeries
from darts.models.forecasting.forecasting_model import GlobalForecastingModel
from darts.models.forecasting.pl_forecasting_module import PLForecastingModule
from darts.utils.data.torch_datasets.utils import (
    PLModuleOutput,
    TorchTrainingBatch,
    TorchTrainingSample,
    _batch_collate_fn_train,
    _train_sample_from_shapes,
)
from darts.utils.data.utils import _process_sample_weight
from darts.utils.historical_forecasts import _process_historical_forecast_input
from darts.utils.likelihood_models.torch import QuantileRegression, TorchLikelihood
from pytorch_lightning.tuner.lr_finder import _LRCallback
from torch import Tensor, nn
from torchmetrics import MetricCollection

from ..distributions.likelihoods import Likelihood

Several = Sequence[TimeSeries]


def time_index(series: TimeSeries) -> pd.Index:
    """The series' own index. The public property copies all of it."""
    return series._time_index


def series_like(template: TimeSeries, times: pd.Index, values: np.ndarray) -> TimeSeries:
    """The template with other rows. The constructor's checks take longer than a forecast."""
    series = object.__new__(TimeSeries)
    vars(series).update(
        vars(template),
        _time_index=times,
        _values=values,
        _attrs=dict(template._attrs),
        _start_time=None,
        _end_time=None,
    )
    return series


def first_rows(series: TimeSeries, count: int) -> TimeSeries:
    """``series[:count]``, without a copy of the values."""
    return series_like(series, time_index(series)[:count], series.all_values(copy=False)[:count])


def sample_weights(weight: Several | TimeSeries | str | None, series: Several) -> Several | None:
    """A series of weights for each series, also where the user named one of Darts' own."""
    return _process_sample_weight(weight, series)


def with_covariates(
    model: GlobalForecastingModel,
    n: int,
    series: Several,
    past: Several | None,
    future: Several | None,
) -> tuple[Several, Several | None, Several | None]:
    """The series, with the covariates that the model has stored or generates for `n` steps."""
    return _process_historical_forecast_input(model, series, past, future, n)


def set_arguments(model: Any, arguments: dict[str, Any]) -> None:
    """Change arguments as if the constructor had been given them."""
    vars(model).update(arguments, _model_params={**model.model_params, **arguments})


def new_trainer(model: Any, arguments: dict[str, Any], epochs: int) -> pl.Trainer:
    """A trainer that loads checkpoints as safely as Darts' own."""
    return model._init_trainer(arguments, epochs)


def default_path(model: GlobalForecastingModel, suffix: str) -> str:
    """Where Darts saves a model if no path is given."""
    return model._default_save_path() + suffix


def without_sample(model: Any) -> Any:
    """Darts keeps a network's newest raw window, for the sake of its shapes."""
    if (sample := getattr(model, "train_sample", None)) is not None:
        shapes, dtype = sample.sample_shapes(), sample.past_target.dtype
        model.train_sample = _train_sample_from_shapes(shapes, dtype)
    return model


def cleaned(model: Any) -> Any:
    """A copy of a model without its training series and its trainer's settings."""
    return without_sample(model._clean())


def is_new_global(model: object) -> bool:
    """Whether this is a global Darts model that has not been fitted."""
    return isinstance(model, GlobalForecastingModel) and not model._fit_called


def set_trainer(model: Any, arguments: dict[str, Any]) -> Any:
    """Give a model these `pl_trainer_kwargs` in place of its own, and return it."""
    model.trainer_params = dict(arguments)
    model._model_params = {**model.model_params, "pl_trainer_kwargs": arguments}
    return model


def give_weights(model: Any, weights: dict[str, Any]) -> None:
    """Rebuild the module that one of Darts' own networks lost when it was pickled."""
    with torch.random.fork_rng([]):
        model.model = model._create_model(model.train_sample)
    model.model.to(torch.from_numpy(model.train_sample.past_target).dtype).load_state_dict(weights)


def stack(samples: list[TorchTrainingSample]) -> TorchTrainingBatch:
    """A custom dataset's samples as one batch."""
    return _batch_collate_fn_train(samples)


def criterion_loss(
    module: PLForecastingModule,
    output: Tensor,
    target: Tensor,
    criterion: nn.Module | None,
    weight: Tensor | None,
) -> Tensor:
    """A user's loss, called as Darts calls it."""
    return module._compute_loss(PLModuleOutput(output), target, criterion, weight)


def update_metrics(
    module: PLForecastingModule, output: Tensor, target: Tensor, metrics: MetricCollection
) -> None:
    """Feed a user's metrics as Darts feeds them."""
    module._update_metrics(PLModuleOutput(output), target, metrics)


def _mean_of(likelihood: TorchLikelihood, output: Tensor) -> Tensor:
    """The mean of the distribution that a likelihood makes of raw outputs."""
    return likelihood._distr_from_params(likelihood._params_from_output(output)).mean


def described(likelihood: TorchLikelihood) -> Likelihood:
    """One of Darts' likelihoods, for the code that does not know Darts."""
    settings = vars(likelihood).items()
    return Likelihood(
        likelihood.type.value,
        likelihood.num_parameters,
        tuple(likelihood.quantiles) if isinstance(likelihood, QuantileRegression) else (),
        type(likelihood) is QuantileRegression,
        any(
            k.startswith("prior_") and k != "prior_strength" and x is not None for k, x in settings
        ),
        likelihood.compute_loss,
        partial(_mean_of, likelihood),
        likelihood.sample,
        likelihood.predict_likelihood_parameters,
    )


def is_finding_learning_rate(trainer: pl.Trainer) -> bool:
    """Whether `lr_find` is running, which only its callback shows."""
    return any(isinstance(each, _LRCallback) for each in trainer.callbacks)  # type: ignore[attr-defined]
