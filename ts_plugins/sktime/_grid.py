"""The regular steps behind an index that may have holes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries import offsets

_EPOCH = pd.Timestamp("1970-01-01")
# The phase of a time that a calendar leaves out, such as a Sunday among business days.
OFF_CALENDAR = -1


def _kind(dtype: Any) -> Any:
    """What two time indexes must share to be comparable."""
    if isinstance(dtype, pd.PeriodDtype):
        return str(dtype)
    return dtype.kind.replace("u", "i"), getattr(dtype, "tz", None) is not None


def is_fixed(step: Any) -> bool:
    """Whether a step always has the same length on the clock."""
    return isinstance(step, int | offsets.Tick | offsets.Day)


def ticks(clock: pd.Index) -> np.ndarray:
    """Clock readings as integers, in their own unit."""
    return clock.to_numpy().view(np.int64)


@dataclass(frozen=True)
class Grid:
    """Translates between the user's index and a "clock" for Darts: naive times or integers."""

    step: Any
    dtype: Any
    name: Any
    follows_wall: bool

    @property
    def zone(self) -> Any:
        """The time zone, if there is one."""
        return getattr(self.dtype, "tz", None)

    def clock(self, index: pd.Index) -> pd.Index:
        """The user's labels on the clock."""
        if _kind(index.dtype) != _kind(self.dtype):
            raise ValueError(
                f"The forecaster is fitted on a time index of {self.dtype}, but got one of "
                f"{index.dtype}. Convert it."
            )
        if self.zone is not None:
            return index.tz_convert(self.zone if self.follows_wall else "UTC").tz_localize(None)
        if isinstance(index, pd.TimedeltaIndex):
            return _EPOCH + index
        if isinstance(index, pd.PeriodIndex):
            return index.to_timestamp()
        return index if isinstance(index, pd.DatetimeIndex) else index.astype(np.int64)

    def labels(self, clock: pd.Index) -> pd.Index:
        """Clock readings as the user's labels."""
        if isinstance(self.dtype, pd.PeriodDtype):
            clock = pd.PeriodIndex(clock, dtype=self.dtype)
        elif self.dtype.kind == "m":
            clock = clock - _EPOCH
        elif self.zone is not None and self.follows_wall:
            first = np.ones(len(clock), bool)  # Of an hour that comes twice.
            clock = clock.tz_localize(self.zone, ambiguous=first, nonexistent="shift_forward")
        elif self.zone is not None:
            clock = clock.tz_localize("UTC").tz_convert(self.zone)
        elif self.dtype.kind in "iu" and (ticks(clock).astype(self.dtype.type) != clock).any():
            return clock.rename(self.name)  # A narrow or unsigned type would wrap around.
        return clock.astype(self.dtype).rename(self.name)

    def axis(self, first: Any, last: Any, before: int = 0, after: int = 0) -> pd.Index:
        """The steps from one clock reading to another, and some more on either side."""
        # The last move is forwards, as business hours that count back land on the closing time.
        start = first - (before + 1) * self.step + self.step
        stop = last + after * self.step if after else last
        if isinstance(self.step, int):
            return pd.RangeIndex(start, stop + 1, self.step)
        return pd.date_range(start, stop, freq=self.step)

    def count(self, clock: pd.Index) -> tuple[np.ndarray, np.ndarray]:
        """The step number and the phase of each reading. Only those of one call are comparable.

        Readings of one phase are whole steps apart, like the Mondays on a weekly grid.
        """
        if isinstance(self.step, int):
            return np.divmod(ticks(clock), self.step)
        if is_fixed(self.step):
            length = self.step.nanos // pd.Timedelta(1, clock.unit).value
            return np.divmod(ticks(clock), max(length, 1))
        single, n = self.step.base, self.step.n
        keeps_time_of_day = (_EPOCH + single).normalize() == _EPOCH + single
        dates = clock.normalize() if keeps_time_of_day else clock
        calendar = replace(self, step=single).axis(dates.min(), dates.max())
        places = calendar.get_indexer(dates)
        phases = (ticks(clock) - ticks(dates)) * n + places % n
        return places // n, np.where(places < 0, OFF_CALENDAR, phases)


class Axis:
    """The steps that a panel covers: a run for each phase of its members, laid end to end."""

    def __init__(
        self, grid: Grid, firsts: pd.Index, lasts: pd.Index, before: int, after: int
    ) -> None:
        _, leaders, self._run_of = np.unique(
            grid.count(lasts)[1], return_index=True, return_inverse=True
        )
        starts, stops = firsts.to_numpy()[leaders], lasts.to_numpy()[leaders]
        np.minimum.at(starts, self._run_of, firsts.to_numpy())
        np.maximum.at(stops, self._run_of, lasts.to_numpy())
        spans = zip(pd.Index(starts), pd.Index(stops), strict=True)
        self._runs = [grid.axis(first, last, before, after) for first, last in spans]
        self._offsets = np.cumsum([0, *map(len, self._runs)])
        self.times = self._runs[0].append(self._runs[1:])

    def stretch(self, member: int, start: int, stop: int) -> pd.Index:
        """`times[start:stop]` within a member's run, with the `freq` that Darts needs."""
        run = self._run_of[member]
        return self._runs[run][start - self._offsets[run] : stop - self._offsets[run]]
