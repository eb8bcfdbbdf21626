"""Choosing among the training windows."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..engine import Windows, WindowStore
from ..networks import Shapes

# The newest windows of each series, in this share, stand in for the future.
_NEWEST_SHARE = 0.2
# A sample holds at most this many windows of one column, and this many values, ...
_MOST_WINDOWS, _MOST_VALUES = 2**15, 2**24
# ... where this many covariates count as one column, but never fewer than this many windows.
_COVARIATES_A_COLUMN, _FEWEST_WINDOWS = 4, 16


class Sample(NamedTuple):
    """Some training windows in float64, with masks of the older and the newest of them."""

    windows: Windows
    older: Tensor
    newest: Tensor

    @classmethod
    def of(cls, windows: Windows, older: np.ndarray, newest: np.ndarray) -> Self:
        windows = windows.map(lambda x: x.double() if x.is_floating_point() else x)
        return cls(windows, torch.from_numpy(older), torch.from_numpy(newest))

    def joined(self) -> Tensor:
        """(B, L + H, C): context and horizon together."""
        assert self.windows.future_target is not None
        return torch.cat([self.windows.past_target, self.windows.future_target], 1)


def sample_size(shapes: Shapes) -> int:
    """How many windows a sample may have."""
    most = min(_MOST_WINDOWS, _MOST_VALUES // (shapes.context + shapes.horizon))
    columns = shapes.targets + (shapes.past + shapes.future) // _COVARIATES_A_COLUMN
    return max(most // columns, _FEWEST_WINDOWS)


def draw(count: int, most: int) -> np.ndarray:
    """At most `most` places below `count`. They are random, as even ones could follow a season."""
    return np.sort(np.random.default_rng(0).choice(count, min(most, count), replace=False))


def split(series: np.ndarray, origins: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the older and of the newest windows; the same ones if there are too few.

    The windows come series by series, newest first. Where the data allows, no target of an older
    window is also one of the newest windows'.
    """
    _, starts, member, counts = np.unique(
        series, return_index=True, return_inverse=True, return_counts=True
    )
    newest = (np.arange(len(series)) - starts[member] + 0.5) / counts[member] < _NEWEST_SHARE
    if not newest.any():
        return ~newest, ~newest
    border = np.minimum.reduceat(np.where(newest, origins, origins.max() + horizon), starts)
    apart = origins + horizon <= border[member]
    return apart if 2 * apart.sum() >= (~newest).sum() else ~newest, newest


@dataclass(frozen=True, eq=False)
class WindowSet:
    """Some of a store's windows, by number: series by series, and newest first as in Darts."""

    store: WindowStore
    ids: np.ndarray

    @classmethod
    def teachable(cls, store: WindowStore) -> Self:
        """All the windows that have an observed target in their context and in their horizon."""
        origins = store.origins.numpy()
        ids = np.lexsort((-origins, store.series.numpy()))
        if store.latest is None:
            return cls(store, ids)
        observed = ~store.rows[:, store.columns["target"]].isnan().all(1)
        seen, first = np.append(0, observed.numpy().cumsum()), int(store.offsets[store.context])
        in_context = seen[origins] > seen[origins - store.context]
        in_horizon = seen[origins + first + store.horizon] > seen[origins + first]
        return cls(store, ids[(in_context & in_horizon)[ids]])

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, places: np.ndarray) -> Self:
        return replace(self, ids=self.ids[places])

    def at_most(self, count: int) -> Self:
        """A fixed random choice of these windows."""
        return self[draw(len(self), count)]

    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the older and of the newest windows."""
        series, origins = (x.numpy()[self.ids] for x in (self.store.series, self.store.origins))
        return split(series, origins, self.store.horizon)

    def sample(self, shapes: Shapes) -> Sample:
        """A sample of bounded size."""
        drawn = self.at_most(sample_size(shapes))
        return Sample.of(self.store.gather(torch.from_numpy(drawn.ids)), *drawn.split())
