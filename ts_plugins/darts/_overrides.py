"""The private steps of Darts' models that ours replace. `tests/test_host_seams.py` lists each.

Darts has no public way to change how a model reads its data, trains or forecasts. Each override
here hands its step to a plain function.
"""

import copy
import warnings
from itertools import pairwise, starmap
from typing import Any, Self

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from darts.models.forecasting.forecasting_model import GlobalForecastingModel
from darts.models.forecasting.torch_forecasting_model import MixedCovariatesTorchModel
from darts.utils.data import TorchInferenceDataset, TorchTrainingDataset
from darts.utils.data.torch_datasets.utils import TorchTrainingSample
from darts.utils.historical_forecasts.optimized_historical_forecasts_torch import (
    _create_dataset_bounds,
)
from darts.utils.timeseries_generation import _build_forecast_series_from_schema

from ..arguments import Length, check
from . import _blend, _seams
from ._module import ForecastModule, new_module
from ._seams import Several
from .data.query import Query
from .files import formats, saving
from .inference import routes
from .inference.forecasts import as_series
from .inference.predictor import inference_windows
from .training import arranging


def _origins(bounds: np.ndarray, stride: int) -> list[np.ndarray]:
    return [np.arange(first, last + 1, stride) for first, last in bounds]


class TorchModel(MixedCovariatesTorchModel):
    """A Darts model with one network."""

    trainer: pl.Trainer | None

    def _initialise(self, arguments: dict[str, Any], use_statics: bool) -> dict[str, Any]:
        """Run Darts' constructor, and return the arguments of the Lightning module."""
        with warnings.catch_warnings():  # Darts would add warning filters for good.
            MixedCovariatesTorchModel.__init__(
                self, **self._extract_torch_model_params(**arguments)
            )
        self._considers_static_covariates = use_statics
        # These come from Darts' own copy, so that training changes none of the user's objects.
        return self._extract_pl_module_params(**self.model_params)

    def _create_model(self, train_sample: TorchTrainingSample) -> ForecastModule:
        return new_module(self)

    def _verify_static_covariates(self, static_covariates: pd.DataFrame | None) -> None:
        """Text is welcome; `Schema.statics` does the checking."""

    def _verify_dtypes(self, ds_output: object) -> None:
        """Any mix of dtypes works."""

    # Training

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
        roles["weight"] = _seams.sample_weights(sample_weight, series)
        return arranging.training_windows(self, roles, stride, max_samples_per_ts)

    def _setup_for_train(self, load_best: bool = False, **request: Any) -> dict[str, Any]:
        """`fit`, `lr_find` and `scale_batch_size` all pass through here."""
        fit = arranging.arrange(self, **request)
        if self.model is not None:
            self.model.trainer = None  # Darts would otherwise advise against a second fit.
        run = super()._setup_for_train(
            fit.training, fit.validation, fit.trainer, None, 1, copy.copy(fit.loader), load_best
        )
        return {**run, "datamodule": arranging.start(self, fit, run["model"]) or run["datamodule"]}

    def _train(
        self, trainer: pl.Trainer, model: ForecastModule, datamodule: Any, **kwargs: Any
    ) -> None:
        try:
            super()._train(trainer, model, datamodule, **kwargs)
        finally:
            arranging.end(trainer, model, datamodule)

    # Forecasting

    def _build_inference_dataset(
        self,
        n: int,
        series: Several,
        past_covariates: Several | None,
        future_covariates: Several | None,
        stride: int = 0,
        bounds: np.ndarray | None = None,
    ) -> TorchInferenceDataset:
        data = series, past_covariates, future_covariates
        query = Query.of_ends(*data) if bounds is None else Query(*data, _origins(bounds, stride))
        return inference_windows(self, query, n)

    def _setup_for_predict(self, n: int, dataset: Any, **request: Any) -> dict[str, Any]:
        check("num_samples", request["num_samples"], Length)
        last_fit = self.trainer  # Darts would replace it, and it holds the fit's metrics.
        run = super()._setup_for_predict(n, dataset, **routes.arrange(self, dataset, request))
        self.trainer = last_fit
        return run

    def _setup_trainer(
        self, trainer: Any, model: Any, verbose: bool | None = None, epochs: int = 0
    ) -> Any:
        """A fit always brings its trainer, so only a forecast can lack one."""
        return trainer or routes.new_trainer(self)

    def _predict(self, trainer: Any, model: Any, datamodule: Any, **request: Any) -> Any:
        forecasts = routes.forecast(self, trainer, datamodule, **request)
        return forecasts or super()._predict(trainer, model, datamodule, **request)

    # Darts seeds PyTorch in both of these, which takes longer than a small forecast.
    _unseeded_predict = MixedCovariatesTorchModel.predict.__wrapped__
    _unseeded_predict_from_dataset = MixedCovariatesTorchModel.predict_from_dataset.__wrapped__

    # Files

    @property
    def _ckpt_skipped_params(self) -> list[str]:
        return [*super()._ckpt_skipped_params, *formats.FREE_ARGUMENTS]

    def _check_ckpt_parameters(self, tfm_save: Self) -> None:
        formats.take_layout(self, tfm_save)
        super()._check_ckpt_parameters(tfm_save)

    def _clean(self) -> Self:
        return _seams.without_sample(super()._clean())

    def _load_from_checkpoint(self, file_path: str, *args: Any, **kwargs: Any) -> ForecastModule:
        saving.check_partners(file_path)
        # Building the module draws starting weights, which must not move the user's generator.
        with torch.random.fork_rng([]):
            return super()._load_from_checkpoint(
                file_path, *args, **{"map_location": "cpu", **kwargs}
            )


class BlendModel(GlobalForecastingModel):
    """What Darts asks of a global model that is no network itself."""

    blend_: _blend.Blend | None

    supports_multivariate = supports_static_covariates = True
    supports_past_covariates = supports_future_covariates = True
    min_train_samples = 1

    def _initialise(self, use_statics: bool) -> None:
        """Run Darts' constructor. The members have the encoders."""
        GlobalForecastingModel.__init__(self, add_encoders=None)
        self._considers_static_covariates = use_statics

    def _verify_static_covariates(self, static_covariates: pd.DataFrame | None) -> None:
        """Text is welcome; the members do the checking."""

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
        model.blend_ = self.blend_ and self.blend_.cleaned()
        _seams.set_arguments(model, {"pl_trainer_kwargs": None})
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
        n, stride = when["forecast_horizon"], when["stride"]
        parameters = predict_likelihood_parameters
        data = _seams.with_covariates(self, n, series, past_covariates, future_covariates)
        bounds, stops = _create_dataset_bounds(self, *data, **when)
        query = Query(*data, _origins(bounds, stride))
        options = num_samples, parameters, when["show_warnings"], random_state
        values, windows = _blend.forecast(self, query, n, *options)
        parts = list(starmap(slice, pairwise([0, *stops])))
        if not last_points_only:
            forecasts = as_series(values, windows, self.likelihood if parameters else None)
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
