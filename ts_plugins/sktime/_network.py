"""The base class of the forecasters that have one network."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from ..arguments import values_of
from ..darts.interface import NetworkModel
from ..fitting.config import TrainingConfig
from ..networks import SurroundConfig
from ._arguments import NetworkArguments
from ._base import TableForecaster
from ._likelihoods import likelihood_of
from ._to_darts import DartsData


@dataclass(eq=False, repr=False)
class NetworkForecaster(SurroundConfig, TrainingConfig, NetworkArguments, TableForecaster):
    """The base of the seven forecasters, and of your own.

    Declare a forecaster as a dataclass that inherits a network's config and names a Darts model::

        @dataclass(eq=False, repr=False)
        class MyForecaster(MyConfig, NetworkForecaster):
            model_class = MyModel

    Attributes
    ----------
    model_ : NetworkModel
        The fitted Darts model, one for all the series of a panel.
    """

    model_class: ClassVar[type[NetworkModel]]

    @property
    def _is_probabilistic(self) -> bool:
        return self.quantiles is not None or self.likelihood is not None

    def _new_model(self, data: DartsData, furthest: int | None, **shared: Any) -> NetworkModel:
        declarations = self.model_class.architecture.config_class, SurroundConfig, TrainingConfig
        return self.model_class(
            *self._chunk_lengths(data, furthest, self.seasons, self.seasonal_attention),
            **{name: x for each in declarations for name, x in values_of(self, each).items()},
            likelihood=likelihood_of(self.quantiles, self.likelihood),
            optimizer_kwargs={"lr": float(self.learning_rate)} if self.learning_rate else None,
            **shared,
        )

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Settings small enough for the series of sktime's own checks."""
        tiny = {"d_model": 4, "nhead": 2, "dim_feedforward": 4, "num_encoder_layers": 1}
        own = {field.name for field in fields(cls)}
        shared: dict[str, Any] = {key: value for key, value in tiny.items() if key in own}
        shared |= {"n_epochs": 1, "batch_size": 256, "device": "cpu", "verbose": False}
        return [
            {**shared, "input_chunk_length": 3, "output_chunk_length": 2, "quantiles": (0.1, 0.9)},
            {**shared, "linear_skip": False},
        ]
