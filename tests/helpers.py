"""Tiny models, generated data, and one interface to both hosts."""

import copy
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
from darts import TimeSeries
from darts.utils.likelihood_models.torch import QuantileRegression

import ts_plugins.darts
import ts_plugins.sktime
from ts_plugins import networks
from ts_plugins.columns import as_spelled_in

ROOT = Path(__file__).parent.parent
NAMES = [
    name.removesuffix("Model")
    for name, cls in vars(ts_plugins.darts).items()
    if hasattr(cls, "architecture")
]
OTHERS = ["PretrainedTransformer", "SeasonalAttention"]
ARCHITECTURES = [name for name in NAMES if name not in OTHERS]
# With this, a model forecasts well after one epoch. The two others do so by their nature.
STARTED = networks.SEASONAL_PARTS
QUICK = {"n_epochs": 1, "effort": 0.5, "random_state": 0}
L, H = 12, 4
TRAINER = {"accelerator": "cpu", "enable_progress_bar": False}


def config_fields(name):
    declaration = getattr(networks, name, networks.Network).config_class
    return {field.name for field in fields(declaration)}


def tiny(name, **arguments):
    """Small sizes for one model, under those of the given arguments that it has."""
    sizes = {"d_model": 8, "nhead": 2, "dim_feedforward": 8, "num_encoder_layers": 1}
    if name == "PatchTST":
        sizes |= {"patch_length": 4, "patch_stride": 2}
    sizes |= {"moving_average": 5}
    if name in OTHERS:
        own, seven = (
            {field.name for field in fields(getattr(ts_plugins.darts, f"{each}Model"))}
            for each in (name, "PatchTST")
        )
        arguments = {key: x for key, x in arguments.items() if key not in seven - own}
    return {**{key: x for key, x in sizes.items() if key in config_fields(name)}, **arguments}


def model(name, context=L, horizon=H, trainer=None, **arguments):
    arguments = tiny(name, **{**QUICK, **arguments})
    cls = getattr(ts_plugins.darts, f"{name}Model")
    return cls(context, horizon, pl_trainer_kwargs={**TRAINER, **(trainer or {})}, **arguments)


def forecaster(name, context=L, horizon=H, **arguments):
    arguments = {**QUICK, "device": "cpu", "verbose": False, **arguments}
    return getattr(ts_plugins.sktime, f"{name}Forecaster")(
        context, horizon, **tiny(name, **arguments)
    )


def ensemble(**arguments):
    shared = {"n_members": 2, **QUICK, "pl_trainer_kwargs": TRAINER}
    return ts_plugins.darts.AutoEnsembleModel(H, **shared | arguments)


def frame(rows=80, columns="ab", seed=0, noise=0.1, period=6):
    """Daily noisy seasons of about unit size."""
    rng = np.random.default_rng(seed)
    turns = np.arange(rows)[:, None] / period + rng.random(len(columns))
    values = np.sin(2 * np.pi * turns) + noise * rng.normal(size=turns.shape)
    return pd.DataFrame(values, pd.date_range("2020-01-01", periods=rows), list(columns))


def series(*args, **kwargs):
    return TimeSeries.from_dataframe(frame(*args, **kwargs))


def panel(frames):
    return pd.concat(dict(enumerate(frames)), names=["id", "time"])


def weights(module):
    return np.concatenate([p.detach().cpu().numpy().ravel() for p in module.parameters()])


def at_linear_start(fitted):
    """The model with nothing left of what its weights add to the linear start."""
    for weight in fitted.model.parameters():
        weight.data.zero_()
    return fitted


def close(actual, expected, tolerance=1e-5):
    actual = np.asarray(actual, float)
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(actual, np.asarray(expected, float), atol=tolerance, rtol=0)


def _each(x):
    return x if x is None or isinstance(x, list) else [x]


class Darts:
    """Takes frames and a dict of statics, or lists of them, and gives (series, n, C) arrays."""

    def __init__(self, name, y, past=None, future=None, static=None, lr=None, **arguments):
        self.data = {"y": y, "past": past, "future": future, "static": static}
        self.estimator = self.build(name, lr, arguments)
        self.estimator.fit(*self.convert(**self.data))

    def build(self, name, lr, arguments):
        if quantiles := arguments.pop("quantiles", None):
            arguments["likelihood"] = QuantileRegression(list(quantiles))
        return model(name, optimizer_kwargs=lr and {"lr": lr}, **arguments)

    @property
    def module(self):
        return self.estimator.model

    def convert(self, y, past, future, static):
        y, past, future = (
            x and list(map(TimeSeries.from_dataframe, x)) for x in map(_each, (y, past, future))
        )
        if static is not None:
            rows = (pd.DataFrame([row]) for row in _each(static))
            y = [s.with_static_covariates(row) for s, row in zip(y, rows, strict=True)]
        return y, past, future

    def predict(self, n=H, **changes):
        forecasts = self.estimator.predict(n, *self.convert(**{**self.data, **changes}))
        return np.stack([forecast.values() for forecast in forecasts])

    def quantiles(self):
        """(series, H, C, levels), at the trained levels."""
        data = self.convert(**self.data)
        forecasts = self.estimator.predict(H, *data, predict_likelihood_parameters=True)
        return np.stack([f.values().reshape(H, data[0][0].width, -1) for f in forecasts])


class Sktime(Darts):
    def build(self, name, lr, arguments):
        past, static = _each(self.data["past"]), _each(self.data["static"])
        roles = {
            "past_columns": past and list(past[0]),
            "static_columns": static and list(static[0]),
        }
        return forecaster(name, **roles, **({"learning_rate": lr} if lr else {}), **arguments)

    @property
    def module(self):
        return self.estimator.model_.model

    def convert(self, y, past, future, static):
        many, y, X = isinstance(y, list), _each(y), []
        for i, target in enumerate(y):
            parts = [_each(x)[i] for x in (past, future) if x is not None]
            X.append(
                pd.concat([target[[]], *parts], axis=1).assign(
                    **(_each(static)[i] if static else {})
                )
            )
        y, X = (panel(x) if many else x[0] for x in (y, X))
        return y, None if X.columns.empty else X

    def predict(self, n=H, **changes):
        y, X = self.convert(**{**self.data, **changes})
        estimator = self.estimator
        if changes:
            # `update` merges, so start from a history that holds the fitted layout and no rows.
            estimator, old = copy.copy(estimator), estimator._history
            no_X = None if old.X is None else old.X[:0]
            estimator._history = replace(old, y=old.y[:0], X=no_X, cutoffs=old.cutoffs[:0])
            if old.y.columns.intersection(as_spelled_in(old.y.columns, y.columns)).empty:
                y = y.set_axis(range(y.shape[1]), axis=1)  # Only unnamed columns go by position.
            estimator.update(y, X, update_params=False)
        return estimator.predict(range(1, n + 1)).to_numpy().reshape(-1, n, y.shape[1])

    def quantiles(self):
        levels = self.estimator.model_.likelihood.quantiles
        values = self.estimator.predict_quantiles(range(1, H + 1), alpha=levels).to_numpy()
        return values.reshape(len(_each(self.data["y"])), H, -1, len(levels))


HOSTS = [Darts, Sktime]
