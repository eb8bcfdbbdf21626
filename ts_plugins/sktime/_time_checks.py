"""Refusing the timestamps that would silently change what `fh` means."""

import re

import numpy as np
import pandas as pd
from pandas.tseries import offsets

from ._grid import OFF_CALENDAR, Grid, ticks
from ._rows import Timeline, whose

# This share of the data speaks for all of it, and the rest are strays.
NEARLY_ALL = 0.9
# A year, and then a quarter, a month or week, or a month and a day with perhaps an hour.
_CODED_DATE = re.compile(r"(19|20)\d\d([1-4]|(?!00)[0-4]\d|5[0-3]|(0[1-9]|1[0-2])[0-3]\d(\d\d)?)")
# So many integers are enough to tell codes from a count, which soon passes an impossible date.
_CODES_READ = 1000
# A jump dwarfs what is this many times shorter.
_DWARFS = 10
# So few timestamps beyond a jump are likelier to be mistyped than to be a new start.
_FEW = 3
# A mistyped year jumps at least this far. Anything shorter is an outage.
_YEAR = pd.Timedelta(days=360)
# With more steps than this for each timestamp, the timestamps are irregular and not merely gappy.
_MOST_STEPS_A_ROW = 100
# A sparse member does not keep one rhythm for so many rows by chance.
_RHYTHM_ROWS = 8
# The longest gap of a rhythm is within this factor of its shortest. A hole would double it.
_RHYTHM_SPREAD = 1.5


def gaps_in_steps(grid: Grid, timeline: Timeline) -> np.ndarray:
    """The length of each gap, or 0 where that is no whole number of steps."""
    numbers, phases = grid.count(grid.clock(timeline.times))
    (start, stop), (before, after) = timeline.across(numbers), timeline.across(phases)
    return np.where((before == after) & (after != OFF_CALENDAR), np.maximum(stop - start, 0), 0)


def refuse_coded_dates(times: pd.Index) -> None:
    """Integers such as 202012 count on to 202013."""
    if times.dtype.kind not in "iu":
        return
    coded = [_CODED_DATE.fullmatch(str(time)) is not None for time in times[:_CODES_READ]]
    if np.mean(coded) >= NEARLY_ALL:
        raise ValueError(
            f"`y` is indexed by integers that look like dates, such as {times[coded.index(True)]}. "
            'Convert them, as in `pd.to_datetime(index, format="%Y%m")`, or set `freq=1` if they '
            "count steps."
        )


def refuse_jumps(grid: Grid, timeline: Timeline) -> None:
    """A mistyped year sorts to either end, far from all the other timestamps."""
    clock = grid.clock(timeline.times)
    gaps = np.diff(ticks(clock)).astype(float)
    if len(gaps) < _FEW:
        return
    rest, inner = gaps.sum() - gaps, gaps[_FEW:-_FEW]
    rows_before = np.arange(1, len(clock))
    near_an_end = np.maximum(rows_before, rows_before[::-1]) >= NEARLY_ALL * len(clock)
    # A jump is too far if it dwarfs the rest of the data, if it outlasts it and cuts off a small
    # part, or if it dwarfs the other gaps and cuts off only a few rows.
    far = gaps > np.where(near_an_end, 1, _DWARFS) * rest
    if len(inner):
        far |= gaps > _DWARFS * inner.max()
    if isinstance(clock, pd.DatetimeIndex):
        far &= gaps >= _YEAR / pd.Timedelta(1, clock.unit)
    else:
        far &= gaps > (inner.sum() if len(inner) else rest)
    before, after = timeline.across(np.arange(len(clock)))
    for jump in np.flatnonzero(far):
        # Members may lie far apart, as long as none of them makes the jump.
        if (crosses := (before <= jump) & (after > jump)).any():
            gap = crosses.argmax()
            raise ValueError(
                f"`y` jumps from {timeline.times[before[gap]]} to "
                f"{timeline.name(timeline.later[gap])}, which dwarfs its other gaps. Correct or "
                "drop the mistyped row. If the gap is real, fill it with rows of NaN."
            )


def refuse_irregular(grid: Grid, timeline: Timeline) -> None:
    """Some tiny step holds any timestamps, but it is not the one that `fh` means."""
    numbers, _ = grid.count(grid.clock(timeline.times))
    in_days = isinstance(grid.step, offsets.Day)
    if not in_days and np.ptp(numbers) > _MOST_STEPS_A_ROW * len(numbers):
        row = timeline.later[gaps_in_steps(grid, timeline).argmax()]
        raise ValueError(
            f"The timestamps of `y` are irregular: they leave nearly all steps of {grid.step} "
            f"empty, as before {timeline.name(row)}. Round or resample them, or set `freq`."
        )


def refuse_strays(grid: Grid, timeline: Timeline, fitted_rows: int = 0) -> None:
    """Each member keeps one phase: that of its rows among the first `fitted_rows`, or of most."""
    phases = grid.count(grid.clock(timeline.times))[1][timeline.codes]
    suspect = phases == OFF_CALENDAR
    suspect[timeline.later] |= phases[timeline.later] != phases[timeline.earlier]
    if not suspect.any():
        return
    rows = np.flatnonzero(timeline.member == timeline.member[suspect.argmax()])
    known = rows[rows < fitted_rows] if rows[0] < fitted_rows else rows
    usual = pd.Series(phases[known]).mode().max()
    stray = rows[((phases[rows] != usual) | (phases[rows] == OFF_CALENDAR)).argmax()]
    remedies = ["Correct or drop that row, or round or resample irregular timestamps."]
    if grid.dtype.kind == "M":
        remedies.append(
            "If the day of the month varies, use `to_period`; if the hour follows a local clock, "
            "use `tz_convert`."
        )
    raise ValueError(
        f"`y` has {timeline.name(stray)}, which is off the {'fitted ' if fitted_rows else ''}grid "
        f"of step {grid.step}. {' '.join(remedies)} If the step is wrong, fit with `freq`."
    )


def refuse_slower_members(grid: Grid, timeline: Timeline) -> None:
    """A weekly member of a daily panel would be forecast for the next days."""
    if timeline.index.nlevels == 1:
        return
    gaps = pd.Series(gaps_in_steps(grid, timeline)).groupby(timeline.member[timeline.later])
    shortest, longest = gaps.min(), gaps.max()
    steady = (shortest > 1) & (longest < _RHYTHM_SPREAD * shortest)
    steady &= gaps.size() + 1 >= _RHYTHM_ROWS
    if steady.any():
        row = np.flatnonzero(timeline.member == steady.idxmax())[-1]
        raise ValueError(
            f"The panel has a step of {grid.step}, but the rows{whose(timeline.index, row)} are "
            f"about {shortest[steady.idxmax()]} steps apart, up to "
            f"{timeline.times[timeline.codes[row]]}. Fit that series on its own, or set `freq` to "
            "count its missing steps as gaps."
        )
