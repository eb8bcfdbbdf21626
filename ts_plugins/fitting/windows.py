"""Choosing among the training windows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..engine import Windows, WindowStore
from ..networks import Shapes, Surround
from .split import cutoff

# Losses on unseen data are measured on at most this many windows, and this many of single columns.
_VALIDATION_WINDOWS, _VALIDATION_COLUMNS = 512, 4096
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

    def batches(self, size: int) -> Iterator[Windows]:
        """As many of the windows as validation would score."""
        chosen = draw(len(self.older), validation_size(self.windows.past_target.shape[-1]))
        for ids in torch.from_numpy(chosen).split(size):
            yield self.windows.map(itemgetter(ids))

    def of_base(self, network: Surround) -> Self:
        """The same windows without the effects that the network has found."""
        w = self.windows
        if not (effect := network.effect(w.past_target, w.future_covariates, w.dates, w.change)):
            return self
        base = w.with_targets(effect.removed_from(w.targets))
        return self._replace(windows=base._replace(complete=False))

    def joined(self, context: int) -> Tensor:
        """(B, at most `context` + H, C): the newest steps and the horizon together."""
        assert self.windows.future_target is not None
        return torch.cat([self.windows.past_target[:, -context:], self.windows.future_target], 1)


def sample_size(shapes: Shapes, most: int) -> int:
    """How many windows a sample should have, to hold at `most` that many of single columns."""
    most = min(most, _MOST_VALUES // (shapes.context + shapes.horizon))
    columns = shapes.targets + (shapes.past + shapes.future) // _COVARIATES_A_COLUMN
    return max(most // columns, _FEWEST_WINDOWS)


def validation_size(columns: int) -> int:
    """How many windows with this many targets are enough to measure a loss."""
    return max(min(_VALIDATION_WINDOWS, _VALIDATION_COLUMNS // columns), _FEWEST_WINDOWS)


def draw(count: int, most: int) -> np.ndarray:
    """At most `most` places below `count`. They are random, as even ones could follow a season."""
    return np.sort(np.random.default_rng(0).choice(count, min(most, count), replace=False))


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

    def to_validate(self) -> Self:
        """As many of these windows as are enough to measure a loss."""
        return self.at_most(validation_size(self.store.change.shape[1]))

    def cutoffs(self) -> np.ndarray:
        """(series,): the store's row of each series' cutoff."""
        return self.store.extents[:, 0].numpy() + [cutoff(y) for y in self.store.each_target()]

    def rows_before(self, cutoffs: np.ndarray) -> np.ndarray:
        """How many steps from each window's first target on lie before its series' cutoff."""
        store = self.store
        first = store.origins.numpy()[self.ids] + int(store.offsets[store.context])
        return cutoffs[store.series.numpy()[self.ids]] - first

    def older_and_newest(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the windows that end before their cutoff, and of those that start from it on.

        If none starts there, the newest are those that reach it.
        """
        before = self.rows_before(self.cutoffs())
        older, newest = before >= self.store.horizon, before <= 0
        return older, newest if newest.any() else ~older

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
        return Sample.of(self.store.gather(torch.from_numpy(drawn.ids)), *drawn.older_and_newest())


@dataclass(frozen=True)
class Split:
    """The training windows on either side of their series' cutoffs, which are rows of the store."""

    everything: WindowSet
    cutoffs: np.ndarray

    @classmethod
    def of(cls, windows: WindowSet) -> Self | None:
        """None if a side would be empty. Call it before any value is masked."""
        split = cls(windows, windows.cutoffs())
        return split if len(split.older) and len(split.newest) else None

    @property
    def older(self) -> WindowSet:
        """The windows that show no held-out row. Where windows may run past the end of a series,
        their store ends each series at its cutoff."""
        store, before = self.everything.store, self.everything.rows_before(self.cutoffs)
        if not store.partial:
            return self.everything[before >= store.horizon]
        extents = torch.stack([store.extents[:, 0], torch.from_numpy(self.cutoffs)], 1)
        return WindowSet(replace(store, extents=extents), self.everything.ids[before > 0])

    @property
    def newest(self) -> WindowSet:
        """The windows whose targets are all held out."""
        return self.everything[self.everything.rows_before(self.cutoffs) <= 0]

    @property
    def validation(self) -> WindowSet:
        """Those of the newest windows that are scored."""
        return self.newest.to_validate()
