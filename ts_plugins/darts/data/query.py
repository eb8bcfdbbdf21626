"""Some series with their covariates, and the origins in them to forecast from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...fitting.split import cutoff
from ...fitting.windows import draw
from .._seams import Several


@dataclass(frozen=True)
class Query:
    """Each series' `origins` are positions in it, in ascending order. A `weight` is a target's."""

    series: Several
    past: Several | None
    future: Several | None
    origins: Sequence[np.ndarray]
    weight: Several | None = None

    @classmethod
    def of_ends(cls, series: Several, past: Several | None, future: Several | None) -> Self:
        """One forecast of each series, from its end."""
        return cls(series, past, future, list(np.array([[len(each)] for each in series])))

    @classmethod
    def of_newest_rows(
        cls, series: Several, past: Several | None, future: Several | None, weight: Several | None
    ) -> Self:
        """The forecasts that start in the rows which a fit holds out."""
        origins = []
        for values in (each.values(copy=False) for each in series):
            observed = np.flatnonzero(~np.isnan(values).all(1))
            origins.append(observed[observed >= cutoff(values)])
        return cls(series, past, future, origins, weight)

    @classmethod
    def of_new_rows(
        cls,
        series: Several,
        past: Several | None,
        future: Several | None,
        new: Sequence[int],
        H: int,
    ) -> Self:
        """Every forecast that reached the last `new` rows of a series, counted for just those."""
        origins, weights = [], []
        for each, count in zip(series, new, strict=True):
            first, rows = len(each) - count, np.arange(len(each))
            origins.append(rows[max(first - H + 1, 1) :])
            weights.append(each.with_values(np.outer(rows >= first, np.ones(each.width))))
        return cls(series, past, future, origins, weights)

    def __len__(self) -> int:
        return sum(map(len, self.origins))

    def only(self, kept: Sequence[int]) -> Self:
        """The same for the series at these places."""
        roles = {name: x and [x[i] for i in kept] for name, x in vars(self).items()}
        return replace(self, **roles)

    def at_most(self, count: int) -> Self:
        """A fixed random choice of the forecasts, without the series that then have none."""
        chosen = np.isin(np.arange(len(self)), draw(len(self), count))
        masks = np.split(chosen, np.cumsum([len(each) for each in self.origins])[:-1])
        thinned = replace(self, origins=[x[m] for x, m in zip(self.origins, masks, strict=True)])
        return thinned.only([i for i, mask in enumerate(masks) if mask.any()])

    def earlier(self) -> Self:
        """Each series up to its first origin."""
        pairs = zip(self.series, self.origins, strict=True)
        return replace(self, series=[s[: int(at[0])] if len(at) else s for s, at in pairs])
