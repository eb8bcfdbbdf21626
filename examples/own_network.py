"""Make a model in both hosts of your own network, with two declarations."""

from dataclasses import dataclass

from darts import TimeSeries
from sktime.datasets import load_airline
from torch import Tensor, nn

from ts_plugins.arguments import Positive
from ts_plugins.darts import NetworkModel
from ts_plugins.networks import Inputs, Network, NetworkConfig, Shapes
from ts_plugins.sktime import NetworkForecaster


@dataclass(kw_only=True, eq=False, repr=False)
class GRUConfig(NetworkConfig):
    """
    Parameters
    ----------
    d_model : int
        Width of the hidden state.
    """

    d_model: Positive = 32

    @property
    def token_width(self) -> int:
        """It sets the default learning rate."""
        return self.d_model


class GRU(Network):
    """Reads the targets and their gap flags, and forecasts from its last state."""

    config_class = GRUConfig

    def __init__(self, shapes: Shapes, config: GRUConfig | None = None) -> None:
        super().__init__(shapes, config)
        D = self.config.d_model
        self.gru = nn.GRU(2 * shapes.targets, D, batch_first=True)
        self.head = nn.Linear(D, shapes.horizon * shapes.targets * shapes.parameters)

    def forecast(self, x: Inputs) -> Tensor:
        states, _ = self.gru(x.values())
        return self.head(states[:, -1])


@dataclass(eq=False, repr=False)
class GRUModel(GRUConfig, NetworkModel):
    """A GRU for Darts."""

    architecture = GRU


@dataclass(eq=False, repr=False)
class GRUForecaster(GRUConfig, NetworkForecaster):
    """A GRU for sktime."""

    model_class = GRUModel


y = load_airline()
model = GRUModel(24, 12, d_model=16, random_state=0)
print(model.fit(TimeSeries.from_series(y.to_timestamp()), verbose=False).predict(3).to_series())
forecaster = GRUForecaster(quantiles=(0.1, 0.9), random_state=0, verbose=False)
print(forecaster.fit(y, fh=[1, 2, 3]).predict_interval(coverage=0.8))
