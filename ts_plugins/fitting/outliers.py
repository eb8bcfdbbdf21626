"""What a series' history says of its usual values."""

from typing import NamedTuple, TypeVar

import numpy as np
from torch import Tensor

Array = TypeVar("Array", np.ndarray, Tensor)

# A history with this many observations may hold one outlier on each side, then two, and so on. A
# value that has come more often than that is part of the series.
OBSERVATIONS_FOR_OUTLIERS = 8, 150, 400, 2000
MOST_OUTLIERS = len(OBSERVATIONS_FOR_OUTLIERS)
# An outlier lies this many ranges beyond the usual ones, ...
_MARGIN = 1.5
# ... and up to this many more in a series that mostly repeats itself, as lumpy demand does.
_LUMPY_MARGIN = 30


class Usual(NamedTuple):
    """For each origin and column, the range of the values before it, less its outliers."""

    span: np.ndarray  # (origins, K)
    bounds: np.ndarray | None  # (origins, 2, K), beyond which a value is wild; None if none is


def outliers_among(counts: np.ndarray) -> np.ndarray:
    """How many outliers on each side these numbers of observations may hold."""
    return np.searchsorted(OBSERVATIONS_FOR_OUTLIERS, counts, "right")


def margin(span: Array, repeating: Array) -> Array:
    """How far beyond its usual range a value is wild, given the share of values that repeat."""
    return span * (_MARGIN + _LUMPY_MARGIN * repeating**2)


def _ranked(values: np.ndarray, origins: np.ndarray, most: int) -> np.ndarray:
    """(1 + most, origins, K): the largest values before each origin, in falling order."""
    values = np.where(np.isnan(values), -np.inf, values)
    ranks = []
    for _ in range(1 + most):
        largest = np.maximum.accumulate(values)
        ranks.append(largest[origins - 1])
        # A new record hands the old one down to the next rank.
        values = np.vstack(
            [np.full_like(values[:1], -np.inf), np.minimum(values[1:], largest[:-1])]
        )
    return np.stack(ranks)


def usual_values(values: np.ndarray, origins: np.ndarray, most: int = MOST_OUTLIERS) -> Usual:
    """From (rows, K) values and ascending origins, allowing for `most` outliers on each side."""
    values = values[: origins[-1]]
    counts = (~np.isnan(values)).cumsum(0)[origins - 1]
    outliers = outliers_among(counts).clip(max=most)
    tops, bottoms = (_ranked(x, origins, outliers.max()) for x in (values, -values))
    high, low = (np.take_along_axis(x, outliers[None], 0)[0] for x in (tops, -bottoms))
    span = np.where(counts > 0, high - low, 0)
    repeats = np.vstack([np.zeros_like(values[:1], bool), values[1:] == values[:-1]])
    beyond = margin(span, repeats.cumsum(0)[origins - 1] / counts.clip(1))
    low, high = low - beyond, high + beyond
    any_wild = (tops[0] > high).any() or (-bottoms[0] < low).any()
    return Usual(span, np.stack([low, high], 1) if any_wild else None)
