"""The base classes of the forecasters that have one network."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import pandas as pd

from ..arguments import values_of
from ..darts.interface import NetworkModel, SingleModel
from ..fitting.config import PAPER_TRAINING, TrainingConfig
from ..fitting.lengths import reader_of
from ..networks import Network, SeriesConfig, SurroundConfig
from ._arguments import NetworkArguments
from ._base import TableForecaster
from ._likelihoods import likelihood_of
from ._to_darts import DartsData


@dataclass(eq=False, repr=False)
class SingleForecaster(SeriesConfig, TrainingConfig, NetworkArguments, TableForecaster):
    """What all the forecasters but the ensemble have in common.

    Attributes
    ----------
    model_ : TorchForecastingModel
        The fitted Darts model, one for all the series of a panel.
    """

    model_class: ClassVar[type[SingleModel]]

    @property
    def _is_probabilistic(self) -> bool:
        return self.quantiles is not None or self.likelihood is not None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # An argument that an older release did not have takes the value of the migrated model.
        for name in {field.name for field in fields(self)} - set(state):
            setattr(self, name, getattr(state.get("model_"), name, getattr(self, name)))

    def _new_model(self, data: DartsData, furthest: int | None, **shared: Any) -> SingleModel:
        cls = self.model_class
        options = SurroundConfig if isinstance(self, SurroundConfig) else SeriesConfig
        declarations = (cls.architecture or Network).config_class, options, TrainingConfig
        reader = reader_of(cls.is_pretrained, cls.options_of(self))
        return cls(
            *self._chunk_lengths(data, furthest, self.seasons, reader),
            **{name: x for each in declarations for name, x in values_of(self, each).items()},
            likelihood=likelihood_of(self.quantiles, self.likelihood),
            optimizer_kwargs={"lr": float(self.learning_rate)} if self.learning_rate else None,
            **shared,
        )

    @property
    def history_(self) -> pd.DataFrame:
        """The last fit's training loss by round, and any held-out validation loss."""
        return self.model_.history_

    @property
    def seasons_(self) -> tuple[float, ...]:
        """The seasons that the model reads, in steps, the main one first."""
        return self.model_.seasons_

    @property
    def input_chunk_length_(self) -> int:
        """The steps of context that the fitted model reads."""
        return self.model_.input_chunk_length  # type: ignore[return-value]

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Settings small enough for the series of sktime's own checks."""
        tiny = {"d_model": 4, "nhead": 2, "dim_feedforward": 4, "num_encoder_layers": 1}
        own = {field.name for field in fields(cls)}
        shared: dict[str, Any] = {key: value for key, value in tiny.items() if key in own}
        shared |= {"n_epochs": 1, "batch_size": 256, "device": "cpu", "verbose": False}
        return [
            {**shared, "input_chunk_length": 3, "output_chunk_length": 2, "quantiles": (0.1, 0.9)},
            {**shared, **({"linear_skip": True} if "linear_skip" in own else {})},
        ]


@dataclass(eq=False, repr=False)
class NetworkForecaster(SingleForecaster, SurroundConfig):
    """The base of the seven forecasters, and of your own.

    Declare a forecaster as a dataclass that inherits a network's config and names a Darts model::

        @dataclass(eq=False, repr=False)
        class MyForecaster(MyConfig, NetworkForecaster):
            model_class = MyModel
    """

    model_class: ClassVar[type[NetworkModel]]

    @classmethod
    def paper(cls, *lengths: int | None, **changes: Any) -> Self:
        """The forecaster with its paper's sizes and loss, and any other arguments as `changes`."""
        return cls(*lengths, **PAPER_TRAINING | cls.model_class.paper_arguments | changes)
