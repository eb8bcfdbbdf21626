"""Series that stay on the device, and the windows gathered from them by index."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

# In bytes. Asking a GPU for its free memory can take longer than a forecast.
_SURELY_FITS = 2**24
# The data may take this share of a GPU's free memory, and training needs the rest.
_DEVICE_SHARE = 0.25
_NOT_FOR_THE_NETWORK = "future_target", "mean", "weight", "unit", "real", "loadings", "shock_seed"


class Windows(NamedTuple):
    """A batch in the data's own units. NaN is a gap."""

    past_target: Tensor  # (B, L, C)
    past_covariates: Tensor | None = None  # (B, L, X), longer for a forecast beyond the chunk
    future_covariates: Tensor | None = None  # (B, L + H, F), likewise
    static_covariates: Tensor | None = None  # (B, 1 or C, S)
    change: Tensor | None = None  # (B, C), the usual size of the series' changes up to the origin
    lowest: Tensor | None = None  # (B, C), its least value so far
    phase: Tensor | None = None  # (B,)
    complete: bool = False  # True promises that there is no gap
    future_target: Tensor | None = None  # (B, H, C), in training only
    mean: Tensor | None = None  # (B, C), the series' mean up to the origin
    weight: Tensor | None = None  # (B, H, 1 or C)
    unit: Tensor | None = None  # (B, 1, C), in which the loss is measured
    real: Tensor | bool = True  # (B, 1, 1), False where training has invented some of the window
    dates: Tensor | None = None  # (B, L + H), days since 1970, if the network reads the calendar
    loadings: Tensor | None = None  # (B, C, K), on the shocks that sample paths share ...
    shock_seed: Tensor | None = None  # (B,), ... with the windows that have the same one of these

    def inputs(self) -> dict[str, Any]:
        """What a network may read, by name."""
        return {name: x for name, x in self._asdict().items() if name not in _NOT_FOR_THE_NETWORK}

    @property
    def targets(self) -> Tensor:
        """(B, L + H, C): the context and the horizon together."""
        assert self.future_target is not None
        return torch.cat([self.past_target, self.future_target], 1)

    def with_targets(self, y: Tensor) -> Windows:
        """The same windows with other `targets`."""
        L = self.past_target.shape[1]
        return self._replace(past_target=y[:, :L], future_target=y[:, L:])

    def at_steps(self, steps: Tensor | slice) -> Windows:
        """The same windows with only some steps of the targets that the loss reads."""
        scored = {"future_target": self.future_target, "weight": self.weight}
        parts: dict[str, Any] = {k: x[:, steps] for k, x in scored.items() if x is not None}
        return self._replace(**parts)

    def map(self, function: Callable[[Tensor], Any]) -> Windows:
        """Apply a function to each tensor."""
        return self._replace(
            **{k: function(x) for k, x in self._asdict().items() if isinstance(x, Tensor)}
        )


@dataclass(eq=False)
class WindowStore:
    """All the series, end to end in one table, so that memory grows with the data alone."""

    rows: Tensor  # (rows, K): each role's columns side by side; the last row is one of gaps
    extents: Tensor  # (series, 2): each series' first row, and the row after its last
    columns: dict[str, slice]  # where "target", "past", "future" and "weight" are
    offsets: Tensor  # the rows of a window, counted from its origin
    context: int
    horizon: int
    origins: Tensor  # (N,), the row after each window's context
    series: Tensor  # (N,), each window's series
    change: Tensor  # (N, C)
    lowest: Tensor  # (N, C)
    mean: Tensor  # (N, C)
    latest: Tensor | None  # (N, K), the last observation before each origin; None without gaps
    phase: Tensor | None  # (N,)
    dates: Tensor | None  # (rows,)
    static: Tensor | None  # (series, 1 or C, S)
    unit: Tensor | None  # (series, 1, C); None where the targets' future is not to be read
    partial: bool  # whether some windows reach beyond their series
    complete: bool  # whether no window has a gap
    _placed: WindowStore | None = field(default=None, init=False)

    def _tensors(self) -> dict[str, Tensor]:
        return {name: x for name, x in vars(self).items() if isinstance(x, Tensor)}

    def near(self, device: torch.device) -> WindowStore:
        """A copy on `device`, kept until `release`. Data too large for it stays on the host."""
        if self._placed is None:
            tensors = self._tensors()
            size = sum(x.nbytes for x in tensors.values())
            asking = device.type == "cuda" and size > _SURELY_FITS
            if asking and size > _DEVICE_SHARE * torch.cuda.mem_get_info(device)[0]:
                device = self.rows.device
            moved: dict[str, Any] = {name: x.to(device) for name, x in tensors.items()}
            self._placed = replace(self, **moved)
        return self._placed

    def whole_series(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Series of equal length, as their numbers (G,) and the numbers of their rows (G, T)."""
        lengths = self.extents.diff()[:, 0]
        for length in lengths.unique().tolist():
            (numbers,) = torch.where(lengths == length)
            yield numbers, self.extents[numbers, :1] + torch.arange(length)

    def series_of_rows(self) -> Tensor:
        """(rows,): the series of each row. The row of gaps counts for the last."""
        return torch.searchsorted(
            self.extents[1:, 0].contiguous(), torch.arange(len(self.rows)), right=True
        )

    def each_target(self) -> list[np.ndarray]:
        """The (rows, C) targets of each series, as views."""
        targets = self.rows[:, self.columns["target"]].numpy()
        return [targets[first:stop] for first, stop in self.extents.tolist()]

    @property
    def window_size(self) -> int:
        """How many numbers a gathered window has."""
        return len(self.offsets) * self.rows.shape[1]

    def release(self) -> None:
        """Free the copy on the device."""
        self._placed = None

    def gather(self, ids: Tensor) -> Windows:
        """The windows with these numbers. Shapes are static, and nothing waits for the device."""
        L, series = self.context, self.series[ids]
        index = self.origins[ids].unsqueeze(1) + self.offsets
        if self.partial:
            first, stop = self.extents[series].chunk(2, 1)
            index = torch.where((first <= index) & (index < stop), index, len(self.rows) - 1)
        block = self.rows.index_select(0, index.flatten()).unflatten(0, index.shape)
        if self.latest is not None:
            empty = block[:, :L].isnan().all(1)
            block[:, 0] = torch.where(empty, self.latest[ids], block[:, 0])

        def role(name: str, start: int, stop: int | None) -> Tensor | None:
            return block[:, start:stop, self.columns[name]] if name in self.columns else None

        return Windows(
            past_target=block[:, :L, self.columns["target"]],
            past_covariates=role("past", 0, -self.horizon),
            future_covariates=role("future", 0, None),
            static_covariates=None if self.static is None else self.static[series],
            change=self.change[ids],
            lowest=self.lowest[ids],
            mean=self.mean[ids],
            phase=None if self.phase is None else self.phase[ids],
            complete=self.complete,
            future_target=None if self.unit is None else role("target", L, None),
            weight=role("weight", L, None),
            unit=None if self.unit is None else self.unit[series],
            dates=None if self.dates is None else self.dates[index],
        )


class Selection:
    """A batch that is still only window numbers. `edits` replace parts of what is gathered."""

    def __init__(self, store: WindowStore, ids: Tensor, edits: dict | None = None) -> None:
        self.store, self.ids, self.edits = store, ids, edits or {}

    def gather(self, device: torch.device) -> Windows:
        """The windows, on `device`."""
        store = self.store.near(device)
        windows = store.gather(self.ids.to(store.rows.device, non_blocking=True))
        if self.edits or store.rows.device != device:
            return windows._replace(**self.edits).map(lambda x: x.to(device))
        return windows
