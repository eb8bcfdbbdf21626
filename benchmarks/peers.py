"""Our models and their peers behind one interface, at matching sizes."""

from dataclasses import dataclass, field
from typing import Any

import neuralforecast.models
import numpy as np
import pandas as pd
from darts import TimeSeries
from darts.models import NeuralForecastModel, TransformerModel
from neuralforecast import NeuralForecast

from .common import accepted, build, forecaster_class

# neuralforecast runs each column of these separately, so they are compared on one.
ONE_COLUMN = ("Informer", "Autoformer", "FEDformer")


@dataclass(frozen=True)
class Size:
    """The standard size, unless a field says otherwise."""

    L: int = 96
    H: int = 96
    D: int = 128
    feedforward: int = 256
    batch: int = 32
    heads: int = 8
    dropout: float = 0.1


def our_arguments(name: str, size: Size) -> dict[str, Any]:
    """Our model as its peer is built: mixed columns, and FEDformer's 64 random modes."""
    return {
        "d_model": size.D,
        "dim_feedforward": size.feedforward,
        "nhead": size.heads,
        "num_encoder_layers": 3 if name == "PatchTST" else 2,
        "num_decoder_layers": 1,
        "dropout": size.dropout,
        "batch_size": size.batch,
        "channel_independent": False,
        "factor": 3,
        "modes": 64,
        "mode_select": "random",
    }


def our_forecaster(name: str, size: Size) -> Any:
    """The same model in sktime, to be trained for one epoch."""
    forecaster = forecaster_class(name)
    arguments = accepted(name, our_arguments(name, size))
    return forecaster(size.L, size.H, n_epochs=1, verbose=False, **arguments)


def _neuralforecast_arguments(name: str, size: Size) -> dict[str, Any]:
    shared = {"hidden_size": size.D, "dropout": size.dropout}
    if name == "PatchTST":
        own = {"linear_hidden_size": size.feedforward, "res_attention": False, "fc_dropout": 0.0}
        return {**shared, **own, "n_heads": size.heads, "encoder_layers": 3}
    if name == "ITransformer":
        return {**shared, "n_heads": size.heads, "d_ff": size.feedforward, "e_layers": 2}
    return {**shared, "n_head": size.heads, "conv_hidden_size": size.feedforward}


@dataclass
class InDarts:
    """A Darts model: ours, or the peer as Darts offers it."""

    name: str
    size: Size
    ours: bool
    extra: dict[str, Any] = field(default_factory=dict)

    def fit(
        self,
        series: list[TimeSeries],
        epochs: int,
        steps: int,
        validation: TimeSeries | None = None,
        **trainer: Any,
    ) -> None:
        """Train for `epochs` of `steps` batches each."""
        name, size = self.name, self.size
        trainer = {
            "devices": 1,
            "enable_progress_bar": False,
            "limit_train_batches": steps,
            **trainer,
        }
        shared = {"n_epochs": epochs, "pl_trainer_kwargs": trainer, **self.extra}
        if self.ours:
            self.model = build(name, size.L, size.H, **our_arguments(name, size), **shared)
        elif name == "Transformer":
            layers = size.D, size.heads, 2, 1, size.feedforward, size.dropout, "gelu"
            self.model = TransformerModel(
                size.L, size.H, 0, *layers, batch_size=size.batch, **shared
            )
        else:
            peer = name.replace("ITr", "iTr"), _neuralforecast_arguments(name, size)
            self.model = NeuralForecastModel(
                size.L, size.H, 0, *peer, batch_size=size.batch, **shared
            )
        self.model.fit(series, val_series=validation, verbose=False)

    def predictor(self, series: list[TimeSeries]) -> Any:
        """A call that forecasts one chunk of each series."""
        return lambda: self.model.predict(self.size.H, series, verbose=False)

    def backtester(self, series: TimeSeries, origins: int, last_points_only: bool) -> Any:
        """A call that forecasts from the last `origins` origins."""
        return lambda: self.model.historical_forecasts(
            series[-(origins + self.size.L + self.size.H - 1) :],
            forecast_horizon=self.size.H,
            retrain=False,
            last_points_only=last_points_only,
        )


def _long(series: list[TimeSeries]) -> pd.DataFrame:
    columns = [(s.time_index, values) for s in series for values in s.values().T]
    return pd.DataFrame(
        {
            "unique_id": np.repeat(np.arange(len(columns)), [len(y) for _, y in columns]),
            "ds": np.concatenate([times for times, _ in columns]),
            "y": np.concatenate([y for _, y in columns]),
        }
    )


@dataclass
class Direct:
    """neuralforecast on its own, with the same methods as `InDarts`."""

    name: str
    size: Size

    def fit(
        self,
        series: list[TimeSeries],
        epochs: int,
        steps: int,
        validation: TimeSeries | None = None,
        **trainer: Any,
    ) -> None:
        size, C = self.size, series[0].width
        # Its univariate models count each column's window, where Darts counts all columns as one.
        batch = {"n_series": C, "windows_batch_size": size.batch}
        if self.name != "ITransformer":
            windows = size.batch * C
            batch = {"batch_size": C, "windows_batch_size": windows, "valid_batch_size": windows}
        model = getattr(neuralforecast.models, self.name.replace("ITr", "iTr"))(
            h=size.H,
            input_size=size.L,
            max_steps=epochs * steps,
            val_check_steps=steps,
            devices=1,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **batch,
            **_neuralforecast_arguments(self.name, size),
            **trainer,
        )
        self.model = NeuralForecast([model], freq=series[0].freq_str)
        if validation is None:
            self.model.fit(_long(series))
        else:
            self.model.fit(
                _long([series[0].append(validation[size.L :])]), val_size=len(validation) - size.L
            )

    def predictor(self, series: list[TimeSeries]) -> Any:
        frame = _long(series)
        return lambda: self.model.predict(frame)

    def backtester(self, series: TimeSeries, origins: int, last_points_only: bool) -> Any:
        frame = _long([series[-(origins + self.size.L + self.size.H - 1) :]])
        return lambda: self.model.cross_validation(frame, n_windows=origins, use_fitted=True)


def peers(name: str, size: Size) -> list[Any]:
    """The ways in which a user can get this model, or its nearest relative, today."""
    if name in ("EMAformer", "RoPETransformer"):
        return [InDarts("Transformer", size, ours=False)]
    return [InDarts(name, size, ours=False), Direct(name, size)]
