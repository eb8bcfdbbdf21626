"""Every use of a private name of Darts or Lightning. `tests/test_host_seams.py` lists each.

Darts has no public way to change how a model reads its data, trains or forecasts, so `Seams`
overrides the private steps of those and hands each to a method that the other files implement.
"""

from __future__ import annotations

import copy
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from darts import TimeSeries
from darts.models.forecasting.forecasting_model import GlobalForecastingModel
from darts.models.forecasting.pl_forecasting_module import PLForecastingModule
from darts.models.forecasting.torch_forecasting_model import MixedCovariatesTorchModel
from darts.utils.data import TorchInferenceDataset, TorchTrainingDataset
from darts.utils.data.torch_datasets.utils import (
    PLModuleOutput,
    TorchTrainingBatch,
    TorchTrainingSample,
    _batch_collate_fn_train,
    _train_sample_from_shapes,
)
from darts.utils.data.utils import _process_sample_weight
from darts.utils.historical_forecasts import _process_historical_forecast_input
from darts.utils.historical_forecasts.optimized_historical_forecasts_torch import (
    _create_dataset_bounds,
)
from darts.utils.likelihood_models.torch import TorchLikelihood
from darts.utils.timeseries_generation import _build_forecast_series_from_schema
from pytorch_lightning.tuner.lr_finder import _LRCallback
from torch import Tensor, nn
from torchmetrics import MetricCollection

if TYPE_CHECKING:
    from ..fitting.holdout import Holdout
    from ..fitting.plan import Plan
    from ._blend import Blend
    from ._datasets import InferenceWindows
    from ._module import ForecastModule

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


def default_path(model: GlobalForecastingModel, suffix: str) -> str:
    """Where Darts saves a model if no path is given."""
    return model._default_save_path() + suffix


def _without_sample(model: Any) -> Any:
    """Darts keeps a network's newest raw window, for the sake of its shapes."""
    if (sample := getattr(model, "train_sample", None)) is not None:
        shapes, dtype = sample.sample_shapes(), sample.past_target.dtype
        model.train_sample = _train_sample_from_shapes(shapes, dtype)
    return model


def cleaned(model: Any) -> Any:
    """A copy of a model without its training series and its trainer's settings."""
    return _without_sample(model._clean())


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


def mean_of(likelihood: TorchLikelihood, output: Tensor) -> Tensor:
    """The mean of the distribution that a likelihood makes of raw outputs."""
    return likelihood._distr_from_params(likelihood._params_from_output(output)).mean


def is_finding_learning_rate(trainer: pl.Trainer) -> bool:
    """Whether `lr_find` is running, which only its callback shows."""
    return any(isinstance(each, _LRCallback) for each in trainer.callbacks)  # type: ignore[attr-defined]


class NoTrainer:
    """Stands in for a Lightning trainer, which takes longer to build than most forecasts take."""


class Fit(NamedTuple):
    """What one fit runs on."""

    training: TorchTrainingDataset
    validation: TorchTrainingDataset | None
    trainer: pl.Trainer
    own_trainer: bool
    loader: dict[str, Any]
    plan: Plan | None = None
    holdout: Holdout | None = None


class _Covariates(GlobalForecastingModel):
    """What a single model and an ensemble do alike with their inputs."""

    def _with_covariates(
        self, n: int, series: Several, past: Several | None, future: Several | None
    ) -> dict[str, Several | None]:
        """The series by role, with the covariates that the model has stored or generates."""
        data = _process_historical_forecast_input(self, series, past, future, n)
        return dict(zip(("target", "past", "future"), data, strict=True))

    def _verify_static_covariates(self, static_covariates: pd.DataFrame | None) -> None:
        """Text is welcome; `Schema.statics` does the checking."""


class Seams(_Covariates, MixedCovariatesTorchModel):
    """A Darts model whose private steps call the abstract methods below."""

    if TYPE_CHECKING:
        model: ForecastModule | None
        trainer: pl.Trainer | None

    # What the model implements

    @abstractmethod
    def _new_module(self) -> ForecastModule: ...

    @abstractmethod
    def _arguments_of_training(self) -> list[str]: ...

    @abstractmethod
    def _training_windows(
        self, roles: dict[str, Several | None], stride: int, most: int | None
    ) -> TorchTrainingDataset: ...

    @abstractmethod
    def _arrange_fit(self, **request: Any) -> Fit: ...

    @abstractmethod
    def _start_fit(self, fit: Fit, module: ForecastModule) -> pl.LightningDataModule | None: ...

    @abstractmethod
    def _end_fit(
        self, trainer: pl.Trainer, module: ForecastModule, data: pl.LightningDataModule
    ) -> None: ...

    @abstractmethod
    def _inference_windows(
        self, n: int, roles: dict[str, Several | None], origins: Sequence[np.ndarray]
    ) -> TorchInferenceDataset: ...

    @abstractmethod
    def _arrange_forecast(self, dataset: TorchInferenceDataset, request: dict) -> dict: ...

    @abstractmethod
    def _forecasting_trainer(self) -> pl.Trainer: ...

    @abstractmethod
    def _forecast(self, trainer: Any, data: pl.LightningDataModule, **request: Any) -> Any: ...

    @abstractmethod
    def _check_weights_file(self, path: str) -> None: ...

    @abstractmethod
    def _take_layout_of(self, saved: Seams) -> None: ...

    # What the model may call

    def _set_arguments(self, arguments: dict[str, Any]) -> None:
        """Change arguments as if the constructor had been given them."""
        self.__dict__.update(arguments, _model_params={**self.model_params, **arguments})

    def _initialise(self, arguments: dict[str, Any], use_statics: bool) -> dict[str, Any]:
        """Run Darts' constructor, and return the arguments of the Lightning module."""
        with warnings.catch_warnings():  # Darts would add warning filters for good.
            MixedCovariatesTorchModel.__init__(
                self, **self._extract_torch_model_params(**arguments)
            )
        self._considers_static_covariates = use_statics
        # These come from Darts' own copy, so that training changes none of the user's objects.
        return self._extract_pl_module_params(**self.model_params)

    def _new_trainer(self, arguments: dict[str, Any], epochs: int) -> pl.Trainer:
        """A trainer that loads checkpoints as safely as Darts' own."""
        return self._init_trainer(arguments, epochs)

    def _without_weights(self, clean: bool) -> Self:
        """What Darts' first file holds."""
        shell: Any = object.__new__(type(self))
        vars(shell).update(vars(self._clean() if clean else self), model=None)
        return shell

    # Darts' private steps

    def _create_model(self, train_sample: TorchTrainingSample) -> ForecastModule:
        return self._new_module()

    @property
    def _ckpt_skipped_params(self) -> list[str]:
        return [*super()._ckpt_skipped_params, *self._arguments_of_training()]

    def _check_ckpt_parameters(self, tfm_save: Seams) -> None:
        self._take_layout_of(tfm_save)
        super()._check_ckpt_parameters(tfm_save)

    def _verify_dtypes(self, ds_output: object) -> None:
        """Any mix of dtypes works."""

    def _build_train_dataset(
        self,
        series: Several,
        past_covariates: Several | None,
        future_covariates: Several | None,
        sample_weight: Several | str | None,
        max_samples_per_ts: int | None,
        stride: int = 1,
    ) -> TorchTrainingDataset:
        roles = {"target": series, "past": past_covariates, "future": future_covariates}
        roles["weight"] = sample_weights(sample_weight, series)
        return self._training_windows(roles, stride, max_samples_per_ts)

    def _setup_for_train(self, load_best: bool = False, **request: Any) -> dict[str, Any]:
        """`fit`, `lr_find` and `scale_batch_size` all pass through here."""
        fit = self._arrange_fit(**request)
        if self.model is not None:
            self.model.trainer = None  # Darts would otherwise advise against a second fit.
        run = super()._setup_for_train(
            fit.training, fit.validation, fit.trainer, None, 1, copy.copy(fit.loader), load_best
        )
        return {**run, "datamodule": self._start_fit(fit, run["model"]) or run["datamodule"]}

    def _train(
        self, trainer: pl.Trainer, model: ForecastModule, datamodule: Any, **kwargs: Any
    ) -> None:
        try:
            super()._train(trainer, model, datamodule, **kwargs)
        finally:
            self._end_fit(trainer, model, datamodule)

    def _build_inference_dataset(
        self,
        n: int,
        series: Several,
        past_covariates: Several | None,
        future_covariates: Several | None,
        stride: int = 0,
        bounds: np.ndarray | None = None,
    ) -> TorchInferenceDataset:
        if bounds is None:
            origins = list(np.array([[len(s)] for s in series]))
        else:
            origins = [np.arange(first, last + 1, stride) for first, last in bounds]
        roles = {"target": series, "past": past_covariates, "future": future_covariates}
        return self._inference_windows(n, roles, origins)

    def _setup_for_predict(self, n: int, dataset: Any, **request: Any) -> dict[str, Any]:
        last_fit = self.trainer  # Darts would replace it, and it holds the fit's metrics.
        run = super()._setup_for_predict(n, dataset, **self._arrange_forecast(dataset, request))
        self.trainer = last_fit
        return run

    def _setup_trainer(
        self, trainer: Any, model: Any, verbose: bool | None = None, epochs: int = 0
    ) -> Any:
        """A fit always brings its trainer, so only a forecast can lack one."""
        return trainer or self._forecasting_trainer()

    def _predict(self, trainer: Any, model: Any, datamodule: Any, **request: Any) -> Any:
        forecasts = self._forecast(trainer, datamodule, **request)
        return forecasts or super()._predict(trainer, model, datamodule, **request)

    def _clean(self) -> Self:
        return _without_sample(super()._clean())

    def _load_from_checkpoint(self, file_path: str, *args: Any, **kwargs: Any) -> ForecastModule:
        self._check_weights_file(file_path)
        # Building the module draws starting weights, which must not move the user's generator.
        with torch.random.fork_rng([]):
            return super()._load_from_checkpoint(
                file_path, *args, **{"map_location": "cpu", **kwargs}
            )

    # Darts seeds PyTorch in both of these, which takes longer than a small forecast.
    _unseeded_predict = MixedCovariatesTorchModel.predict.__wrapped__
    _unseeded_predict_from_dataset = MixedCovariatesTorchModel.predict_from_dataset.__wrapped__


class EnsembleSeams(_Covariates):
    """What Darts asks of a global model that is no network itself."""

    if TYPE_CHECKING:
        blend_: Blend | None

    supports_multivariate = supports_static_covariates = True
    supports_past_covariates = supports_future_covariates = True
    min_train_samples = 1

    @abstractmethod
    def _forecast(self, n: int, *request: Any) -> tuple[np.ndarray, InferenceWindows]: ...

    @abstractmethod
    def _as_series(
        self, values: np.ndarray, windows: InferenceWindows, parameters: bool
    ) -> list[TimeSeries]: ...

    @abstractmethod
    def _cleaned_blend(self) -> Blend | None: ...

    def _initialise(self, use_statics: bool) -> None:
        """Run Darts' constructor. The members have the encoders."""
        GlobalForecastingModel.__init__(self, add_encoders=None)
        self._considers_static_covariates = use_statics

    @property
    def output_chunk_length(self) -> int:
        return int(self.model_params["output_chunk_length"])

    @property
    def output_chunk_shift(self) -> int:
        return int(self.model_params["output_chunk_shift"])

    @property
    def likelihood(self) -> Any:
        return self.model_params["likelihood"]

    @property
    def supports_probabilistic_prediction(self) -> bool:
        return self.likelihood is not None

    @property
    def _target_window_lengths(self) -> tuple[int, int]:
        """A derived context is unknown before a fit, and a backtest need not wait for all of it."""
        H = self.output_chunk_length
        return self.model_params["input_chunk_length"] or H, self.output_chunk_shift + H

    @property
    def extreme_lags(self) -> tuple[int, ...]:
        L, ahead = self._target_window_lengths
        return -L, ahead - 1, -L, -1, -L, ahead - 1, self.output_chunk_shift

    @property
    def _model_encoder_settings(self) -> tuple:
        return *self._target_window_lengths, True, True, None, None

    def _clean(self) -> Self:
        model = super()._clean()
        model.blend_, model.pl_trainer_kwargs = self._cleaned_blend(), None
        model._model_params = {**self.model_params, "pl_trainer_kwargs": None}
        return model

    def _check_optimizable_historical_forecasts(self, retrain: object) -> bool:
        return retrain in (False, 0)

    def _optimized_historical_forecasts(
        self,
        series: Several,
        past_covariates: Several | None,
        future_covariates: Several | None,
        num_samples: int,
        last_points_only: bool,
        predict_likelihood_parameters: bool,
        random_state: int | None,
        verbose: bool,
        predict_kwargs: dict | None,
        **when: Any,
    ) -> list:
        """All the origins of a backtest in one batch."""
        n, stride, parameters = (
            when["forecast_horizon"],
            when["stride"],
            predict_likelihood_parameters,
        )
        data = self._with_covariates(n, series, past_covariates, future_covariates).values()
        bounds, stops = _create_dataset_bounds(self, *data, **when)
        origins = [np.arange(first, last + 1, stride) for first, last in bounds]
        options = num_samples, parameters, when["show_warnings"], random_state
        values, windows = self._forecast(n, *data, origins, *options)
        parts = list(map(slice, [0, *stops], stops))
        if not last_points_only:
            forecasts = self._as_series(values, windows, parameters)
            return [forecasts[part] for part in parts]
        return [
            _build_forecast_series_from_schema(
                values[part, -1],
                {**windows.schema(part.start), "time_freq": stride * each.freq},
                windows.start_time(part.start) + (n - 1) * each.freq,
                parameters,
                self.likelihood.component_names if parameters else None,
            )
            for each, part in zip(series, parts, strict=True)
        ]
