"""The regular time axis behind an index that may have holes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries import offsets
from pandas.tseries.frequencies import to_offset

# With more steps than this for each timestamp, the timestamps are irregular and not merely gappy.
_MOST_STEPS_A_ROW = 100
_EPOCH = pd.Timestamp("1970-01-01")


def _kind(dtype: Any) -> Any:
    """What two time indexes must share to be comparable."""
    if isinstance(dtype, pd.PeriodDtype):
        return str(dtype)
    return dtype.kind.replace("u", "i"), getattr(dtype, "tz", None) is not None


def _as_times(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.TimedeltaIndex):
        return _EPOCH + index
    return index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index


def _gcd(numbers: Any) -> int:
    return int(np.gcd.reduce(np.diff(np.asarray(numbers, np.int64))))


def _fixed_step(times: pd.DatetimeIndex) -> pd.Timedelta:
    return pd.Timedelta(_gcd(times.asi8), times.unit)


def _calendar_step(wall: pd.DatetimeIndex) -> Any:
    """The coarsest step in days, business days or months, for one time of day."""
    if months := _gcd(12 * wall.year + wall.month):
        kinds = offsets.MonthBegin, offsets.MonthEnd, offsets.BMonthBegin, offsets.BMonthEnd
        for kind in kinds:
            if all(map(kind().is_on_offset, wall)):
                return kind(months)
        if wall.day.nunique() == 1 and wall.day[0] <= 28:
            return pd.DateOffset(months=months)
    days = _fixed_step(wall).days
    if days == 1 and (wall.dayofweek < 5).all() and (wall[-1] - wall[0]).days > 4:
        return offsets.BDay()
    return offsets.Day(days)


def _step_of(times: pd.DatetimeIndex) -> tuple[Any, bool]:
    """The step of ascending, distinct times, and whether it follows the wall clock."""
    step = times.freq or (len(times) > 2 and to_offset(pd.infer_freq(times)))
    if step:
        return step, isinstance(step, offsets.Day) or not isinstance(step, offsets.Tick)
    wall = times.tz_localize(None)
    if (wall - wall.normalize()).nunique() == 1 and wall.is_unique:
        return _calendar_step(wall), True
    by_wall = wall.is_unique and _fixed_step(wall) > _fixed_step(times)
    return to_offset(_fixed_step(wall if by_wall else times)), by_wall


@dataclass(frozen=True)
class Grid:
    """Translates between the user's index and a "clock" for Darts: naive times or integers."""

    step: Any
    dtype: Any
    name: Any
    follows_wall: bool

    @classmethod
    def infer(cls, index: pd.Index) -> "Grid":
        """The coarsest grid that holds every entry of a time index."""
        times = (
            index
            if index.is_unique and index.is_monotonic_increasing
            else index.unique().sort_values()
        )
        if len(times) < 2:
            raise ValueError("`y` is too short: it needs at least two time points.")
        times = _as_times(times)
        if isinstance(times, pd.DatetimeIndex):
            step, follows_wall = _step_of(times)
            fixed = isinstance(step, offsets.Tick)
            steps = (times[-1] - times[0]) / pd.Timedelta(step) if fixed else 0
        elif pd.api.types.is_integer_dtype(times):
            step, follows_wall = _gcd(times), False
            steps = (times[-1] - times[0]) // step
        else:
            raise TypeError(
                f"`y` must be indexed by times, periods or integers, not {index.dtype}."
            )
        if steps > _MOST_STEPS_A_ROW * len(times):
            raise ValueError(
                f"The timestamps of `y` are irregular: only a step of {step} holds them all. "
                "Round or resample them to a regular step."
            )
        return cls(step, index.dtype, index.name, follows_wall)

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
        return _as_times(index)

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
        return clock.astype(self.dtype).rename(self.name)

    def axis(self, anchor: Any, first: Any, last: Any) -> pd.Index:
        """The grid through the clock reading `anchor`, over at least `first` to `last`."""
        if isinstance(self.step, int):
            return pd.RangeIndex(first - (first - anchor) % self.step, last + 1, self.step)
        if first < anchor:
            anchor = pd.date_range(anchor, first, freq=-self.step)[-1]
        return pd.date_range(anchor, last, freq=self.step)

    def steps(self, axis: pd.Index, index: pd.Index, what: str) -> np.ndarray:
        """Where the user's labels are on an axis."""
        steps = axis.get_indexer(self.clock(index))
        if (steps < 0).any():
            raise ValueError(
                f"{what} has {index[steps.argmin()]}, which is off the fitted grid of step "
                f"{self.step}. Resample it, or fit again."
            )
        return steps
