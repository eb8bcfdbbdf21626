"""A third party's network becomes a model in both hosts with two declarations."""

from dataclasses import dataclass

import pytest
from torch import nn

from tests.helpers import TRAINER, close, frame, series
from ts_plugins.arguments import Positive
from ts_plugins.darts import NetworkModel
from ts_plugins.networks import Network, NetworkConfig
from ts_plugins.sktime import NetworkForecaster


@dataclass(kw_only=True, eq=False, repr=False)
class MLPConfig(NetworkConfig):
    """
    Parameters
    ----------
    hidden : int
        Width of the hidden layer.
    """

    hidden: Positive = 16


class MLP(Network):
    config_class = MLPConfig

    def __init__(self, shapes, config=None):
        super().__init__(shapes, config)
        self.layers = nn.Sequential(
            nn.Linear(shapes.context * shapes.targets, self.config.hidden),
            nn.GELU(),
            nn.Linear(self.config.hidden, shapes.horizon * shapes.targets * shapes.parameters),
        )

    def forecast(self, x):
        return self.layers(x.past_target.flatten(1))


@dataclass(eq=False, repr=False)
class MLPModel(MLPConfig, NetworkModel):
    architecture = MLP


@dataclass(eq=False, repr=False)
class MLPForecaster(MLPConfig, NetworkForecaster):
    model_class = MLPModel


def test_it_trains_saves_and_gives_intervals():
    shared = {"hidden": 32, "n_epochs": 40, "linear_skip": False, "random_state": 0}
    y = 100 * series(204, noise=0.01)
    fitted = MLPModel(12, 4, pl_trainer_kwargs=TRAINER, **shared).fit(y[:200])
    fitted.save("m.pt")
    close(MLPModel.load("m.pt").predict(4).values(), y[200:].values(), 20)
    forecaster = MLPForecaster(12, 4, quantiles=[0.1], verbose=False, **shared).clone().fit(frame())
    interval = forecaster.predict_interval([1, 2])["a", 0.9]
    assert (interval["lower"] < interval["upper"]).all()


def test_it_gets_checks_and_help():
    with pytest.raises(ValueError, match="`hidden` must be an integer"):
        MLPModel(12, 4, hidden=0)
    assert "Width of the hidden layer." in MLPForecaster.__doc__
