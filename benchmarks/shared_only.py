"""A model with no architecture, which shows what the shared parts do by themselves."""

from dataclasses import dataclass

from torch import Tensor

from ts_plugins.darts import NetworkModel
from ts_plugins.networks import Inputs, Network, NetworkConfig
from ts_plugins.sktime import NetworkForecaster


@dataclass(kw_only=True, eq=False, repr=False)
class NothingConfig(NetworkConfig):
    """It has no arguments."""

    @property
    def token_width(self) -> int:
        return 1


class Nothing(Network[NothingConfig]):
    """Forecasts zero."""

    config_class = NothingConfig
    allows_replay = True

    def forecast(self, x: Inputs) -> Tensor:
        shapes = self.shapes
        return x.past_target.new_zeros(
            len(x.past_target), shapes.horizon, shapes.targets, shapes.parameters
        )


@dataclass(eq=False, repr=False)
class SharedOnlyModel(NothingConfig, NetworkModel):
    """The shared parts in Darts."""

    architecture = Nothing


@dataclass(eq=False, repr=False)
class SharedOnlyForecaster(NothingConfig, NetworkForecaster):
    """The shared parts in sktime."""

    model_class = SharedOnlyModel
