"""The forecaster that trains several networks and blends them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd
from sktime.utils.deep_equals import deep_equals

from ..arguments import values_of
from ..darts.interface import AutoEnsembleModel
from ..fitting.portfolio import EnsembleConfig
from ._base import TableForecaster
from ._likelihoods import likelihood_of
from ._to_darts import DartsData


@dataclass(eq=False, repr=False)
class AutoEnsembleForecaster(EnsembleConfig, TableForecaster):
    """Trains a portfolio of unlike networks, and blends them by their errors on unseen rows.

    Attributes
    ----------
    leaderboard_ : pandas.DataFrame
        Each member's settings, validation error, weight and seconds, beside seasonal naive.
    model_ : AutoEnsembleModel
        The fitted Darts model, one for all the series of a panel.

    Examples
    --------
    >>> from sktime.datasets import load_airline
    >>> from ts_plugins.sktime import AutoEnsembleForecaster
    >>> forecaster = AutoEnsembleForecaster(n_members=2, n_epochs=1, verbose=False)
    >>> len(forecaster.fit(load_airline(), fh=[1, 2, 3]).predict())
    3
    """

    def __eq__(self, other: object) -> bool:
        """As in sktime. Darts' models have no equality, so extra members go by their settings."""

        def settings(forecaster: Any) -> dict[str, Any]:
            extra = [repr(member) for member in forecaster.extra_members or ()]
            return forecaster.get_params(deep=False) | {"extra_members": extra}

        return isinstance(other, AutoEnsembleForecaster) and deep_equals(
            settings(self), settings(other)
        )

    def _new_model(self, data: DartsData, furthest: int | None, **shared: Any) -> AutoEnsembleModel:
        L, H = (
            self.input_chunk_length,
            self._chunk_lengths(data, furthest, self.seasons, "seasons")[1],
        )
        likelihood, arguments = likelihood_of(self.quantiles, None), values_of(self, EnsembleConfig)
        return AutoEnsembleModel(
            H, input_chunk_length=L, likelihood=likelihood, **arguments, **shared
        )

    @property
    def leaderboard_(self) -> pd.DataFrame:
        """The members, best first. The error is the median's MAE in each series' typical change."""
        return self.model_.leaderboard_

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Settings small enough for the series of sktime's own checks."""
        shared = {"n_epochs": 1, "device": "cpu", "verbose": False}
        lengths = {"input_chunk_length": 3, "output_chunk_length": 2}
        return [
            {**shared, **lengths, "n_members": 2, "quantiles": (0.1, 0.9)},
            {**shared, "n_members": 1},
        ]
