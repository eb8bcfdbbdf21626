"""Choosing among the training windows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..engine import Windows, WindowStore
from ..networks import Shapes

# The newest windows of each series, in this share, stand in for the future.
_NEWEST_SHARE = 0.2
# This many covariates take as much room in a sample as one target.
_COVARIATES_A_COLUMN = 4
# A sample holds at most this many values, but never fewer than this many windows.
_MOST_VALUES, _FEWEST_WINDOWS = 2**24, 16


class Sample(NamedTuple):
    """Some training windows in float64, with masks of the older and the newest of them."""

    windows: Windows
    older: Tensor
    newest: Tensor

    @classmethod
    def of(cls, windows: Windows, older: np.ndarray, newest: np.ndarray) -> Self:
        windows = windows.map(lambda x: x.double() if x.is_floating_point() else x)
        return cls(windows, torch.from_numpy(older), torch.from_numpy(newest))

    def joined(self, context: int) -> Tensor:
        """(B, at most `context` + H, C): the newest steps and the horizon together."""
        assert self.windows.future_target is not None
        return torch.cat([self.windows.past_target[:, -context:], self.windows.future_target], 1)


def sample_size(shapes: Shapes, most: int) -> int:
    """How many windows a sample should have, to hold at `most` that many of single columns."""
    most = min(most, _MOST_VALUES // (shapes.context + shapes.horizon))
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
        """The windows with an observed target in their context and in their horizon, or all of
        them if there is no such window."""
        origins = store.origins.numpy()
        everything = cls(store, np.lexsort((-origins, store.series.numpy())))
        if store.complete:
            return everything
        observed = ~store.rows[:, store.columns["target"]].isnan().all(1)
        seen = np.append(0, observed.numpy().cumsum())
        first, stop = store.extents[store.series].numpy().T

        def any_among(offsets: Tensor) -> np.ndarray:
            ends = origins + int(offsets[0]), origins + int(offsets[-1]) + 1
            return np.less(*(seen[row.clip(first, stop)] for row in ends))

        context, horizon = map(any_among, store.offsets.tensor_split([store.context]))
        return everything[(context & horizon)[everything.ids]] or everything

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, places: np.ndarray) -> Self:
        return replace(self, ids=self.ids[places])

    def at_most(self, count: int) -> Self:
        """A fixed random choice of these windows."""
        return self[draw(len(self), count)]

    def repeated_to(self, count: int) -> Self:
        """As many as `count`, each about equally often."""
        return self[np.resize(np.random.default_rng(0).permutation(len(self)), count)]

    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the older and of the newest windows."""
        series, origins = (x.numpy()[self.ids] for x in (self.store.series, self.store.origins))
        return split(series, origins, self.store.horizon)

    def batches(self, size: int) -> Iterator[Windows]:
        """The windows themselves, on the store's device."""
        return map(self.store.gather, torch.from_numpy(self.ids).split(size))

    def room(self) -> tuple[np.ndarray, np.ndarray]:
        """How many rows of its series each window has before its origin, and from there on."""
        first, stop = self.store.extents[self.store.series[self.ids]].numpy().T
        origins = self.store.origins.numpy()[self.ids]
        return origins - first, stop - origins

    def with_context(self, context: int) -> Self:
        """The same windows with only their newest steps."""
        offsets = self.store.offsets[self.store.context - context :]
        return replace(self, store=replace(self.store, context=context, offsets=offsets))

    def sample(self, shapes: Shapes, most: int) -> Sample:
        """A sample of at `most` that many windows of single columns."""
        drawn = self.at_most(sample_size(replace(shapes, context=self.store.context), most))
        return Sample.of(self.store.gather(torch.from_numpy(drawn.ids)), *drawn.split())
