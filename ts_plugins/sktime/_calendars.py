"""Finding the step that the data typically has.

Each plausible calendar proposes a step, and the one that leaves the fewest holes and strays wins.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries import offsets
from pandas.tseries.frequencies import to_offset
from scipy.special import bdtr

from . import _time_checks as checks
from ._grid import Grid, is_fixed, ticks
from ._rows import Timeline

# A gap of k steps costs log k, so a gap that is no whole number of steps costs as much as one of
# 150. A few strays then cannot buy a finer grid, and many rows off a calendar rule it out.
_STRAY_COST = 5.0
# With this share of its gaps at a single step, a series has that step whatever the others are.
_COMMON = 1 / 3
# Gaps this close to the median are one rhythm, like months of 28 to 31 days. Only a quarter of
# the gaps between random events are.
_JITTER = 0.2
# A step is sought among this many of the commonest gaps, which bounds the time on irregular data.
_MOST_TRIED = 20
# Rows that are closer on average are not even semi-monthly.
_SHORTEST_HALF_MONTH = pd.Timedelta(days=13)
# A longer step cannot come twice a week.
_LONGEST_HALF_WEEK = pd.Timedelta(days=4)
# A weekday or an hour is closed if it has at most this share of the busiest one's rows...
_CLOSED = 0.1
# ...and if a sparse series would miss as many so often with no more than this probability.
_CHANCE = 0.01
# Closing on Sundays or at weekends is so usual that two weeks of it are evidence enough.
_USUAL_CLOSURES, _USUAL_CHANCE = ([6], [5, 6]), 0.02
# pandas has its own, much faster, offsets for this week mask.
_OFFICE_WEEK = "1111100"
_DAY, _HOUR = pd.Timedelta(days=1), pd.Timedelta(hours=1)


def infer_grid(index: pd.Index, freq: Any) -> Grid:
    """The grid of the index of `y`, with the step `freq` if that is given."""
    timeline = Timeline(index)
    times = timeline.times
    if times.dtype.kind not in "iumM" and not isinstance(times, pd.PeriodIndex):
        raise TypeError(f"`y` must be indexed by times, periods or integers, not {times.dtype}.")
    blank = Grid(None, times.dtype, index.names[-1], follows_wall=True)
    if freq is None:
        checks.refuse_coded_dates(times)
    checks.refuse_jumps(blank, timeline)

    if freq is None:
        freq = _own_freq(index, has_gaps=len(timeline.later) > 0)
    if freq is None:
        grid = _best(_proposals(blank, timeline), timeline)
    else:
        grid = _best(_on_each_clock(replace(blank, step=_step_of(freq, times))), timeline)
    checks.refuse_strays(grid, timeline)
    if freq is None:
        checks.refuse_slower_members(grid, timeline)
    return grid


def _time_level(index: pd.Index) -> pd.Index:
    return index.levels[-1] if isinstance(index, pd.MultiIndex) else index


def _own_freq(index: pd.Index, has_gaps: bool) -> Any:
    """The step that an index declares, where the rows cannot say otherwise."""
    level = _time_level(index)
    freq = getattr(level, "step", 1) if level.dtype.kind in "iu" else level.freq
    if has_gaps:
        # A level's `freq` outlives the rows that were dropped, and periods may skip some.
        return freq if index.nlevels == 1 and level.dtype.kind in "mM" else None
    if freq is None:
        raise ValueError(
            "`y` is too short to show its step, as no series has two rows. Set `freq`."
        )
    return freq


def _step_of(freq: Any, times: pd.Index) -> Any:
    """`freq` as a step on the clock of these times."""
    counted = times.dtype.kind in "iu"
    if counted and isinstance(freq, Integral) and int(freq) > 0:
        return int(freq)
    if isinstance(times, pd.PeriodIndex):
        # The clock reads each period's start. Eight of them show even business days for what
        # they are.
        with suppress(TypeError, ValueError):
            freq = pd.infer_freq(pd.period_range(times[0], periods=8, freq=freq).to_timestamp())
    with suppress(TypeError, ValueError):
        step = to_offset(freq)
        splits_periods = isinstance(times, pd.PeriodIndex) and (
            times[0].start_time + step < times[0].end_time
        )
        if not counted and step.n > 0 and not splits_periods:
            return step
    wanted = "a positive integer" if counted else 'a pandas frequency that suits it, such as "MS"'
    raise ValueError(f"For an index of {times.dtype}, `freq` must be {wanted}, not {freq!r}.")


def _on_each_clock(grid: Grid) -> list[Grid]:
    """The grid on the clocks that it may follow where they change, the usual one first."""
    if grid.zone is None or not isinstance(grid.step, offsets.Tick):
        return [grid]
    by_wall = isinstance(grid.step, offsets.Day)
    return [replace(grid, follows_wall=wall) for wall in (by_wall, not by_wall)]


def _best(grids: Iterable[Grid], timeline: Timeline) -> Grid:
    """The first of the grids with the lowest cost."""
    costs = []
    for grid in grids:
        gaps = checks.gaps_in_steps(grid, timeline)
        if (gaps == 1).all():
            return grid
        costs.append((np.log(gaps[gaps > 0]).sum() + _STRAY_COST * (gaps == 0).sum(), grid))
    return min(costs, key=lambda pair: pair[0])[1]


def _typical(gaps: np.ndarray) -> int:
    """The step of which positive integer gaps are multiples, a few strays aside."""
    finest = int(np.gcd.reduce(gaps))
    if (gaps == finest).mean() >= _COMMON:
        return finest
    median = np.quantile(gaps, 0.5, method="lower")
    if (near := np.abs(gaps - median) <= _JITTER * median).mean() > 0.5:
        return _mode(gaps[near])
    commonest = pd.Series(gaps).value_counts().index[:_MOST_TRIED]
    fitting = (int(gap) for gap in commonest if (gaps % gap == 0).mean() >= checks.NEARLY_ALL)
    return max(fitting, default=finest)


def _mode(values: Any) -> int:
    return int(pd.Series(values).mode()[0])


def _proposals(blank: Grid, timeline: Timeline) -> Iterator[Grid]:
    """The grids that the data may have. Of two that fit equally, the earlier is the likelier."""
    wall = blank.clock(timeline.times)
    fixed = _fixed_grid(blank, timeline)
    if blank.dtype.kind in "ium":
        checks.refuse_irregular(fixed, timeline)
        yield fixed
        return

    def multiples(calendars: list) -> Iterator[Grid]:
        for calendar in calendars:
            gaps = checks.gaps_in_steps(replace(blank, step=calendar), timeline)
            n = _typical(gaps[gaps > 0]) if gaps.any() else 1
            yield replace(blank, step=n * calendar)

    yield from multiples(_known_to_pandas(timeline, wall))
    before, after = timeline.across(wall.to_numpy())
    if (after - before).view(np.int64).mean() >= _SHORTEST_HALF_MONTH / pd.Timedelta(1, wall.unit):
        yield from multiples(_monthly(wall))
        # A month's end and the next one's start are a day apart, but the data is not daily.
        if (wall.is_month_start | wall.is_month_end).mean() >= checks.NEARLY_ALL:
            return
    checks.refuse_irregular(fixed, timeline)
    yield fixed
    # Weekly dates that wander also leave weekdays empty, but those are not closed.
    if fixed.step.nanos <= _LONGEST_HALF_WEEK.value:
        yield from multiples(_opening_times(wall, fixed))


def _fixed_grid(blank: Grid, timeline: Timeline) -> Grid:
    """The best step of a fixed length, in elapsed time or on the wall clock."""
    grids = []
    for by_wall in (True,) if blank.zone is None else (False, True):
        clock = replace(blank, follows_wall=by_wall).clock(timeline.times)
        before, after = timeline.across(ticks(clock))
        if not len(gaps := (after - before)[after > before]):
            continue
        step: Any = _typical(gaps)
        if isinstance(clock, pd.DatetimeIndex):
            length = pd.Timedelta(step, clock.unit)
            in_days = by_wall and not length % _DAY
            step = offsets.Day(length.days) if in_days else to_offset(length)
        grids.append(replace(blank, step=step, follows_wall=by_wall))
    # Until the clocks change, days are taken to follow the wall and hours to elapse.
    grids.sort(key=lambda grid: not (grid.follows_wall and isinstance(grid.step, offsets.Day)))
    return _best(grids, timeline)


def _known_to_pandas(timeline: Timeline, wall: pd.DatetimeIndex) -> list:
    """The calendars that the index declares, or that pandas sees in its distinct times."""
    level = _time_level(timeline.index)
    declared = level.freq if isinstance(level, pd.DatetimeIndex) else None
    inferred = to_offset(wall.inferred_freq)
    return [step.base for step in (declared, inferred) if step and not is_fixed(step)]


def _monthly(wall: pd.DatetimeIndex) -> list:
    """The calendars with one or two dates a month."""
    calendars = [
        offsets.MonthBegin(),
        offsets.MonthEnd(),
        offsets.BMonthBegin(),
        offsets.BMonthEnd(),
        pd.DateOffset(months=1, day=_mode(wall.day)),  # A shorter month gives its last day.
    ]
    # pandas lets the second date of a month lie between the 2nd and the 27th.
    if len(inner := wall.day[(wall.day > 1) & (wall.day < 28)]):
        halves = offsets.SemiMonthBegin, offsets.SemiMonthEnd
        calendars += [half(day_of_month=_mode(inner)) for half in halves]
    return calendars


def _closed(slots: pd.Index, present: np.ndarray, usual: tuple = ()) -> list[int]:
    """The weekdays or hours that keep having no row, from the slot of each day or hour passed."""
    by_slot = pd.Series(present).groupby(slots.to_numpy())
    rates = by_slot.mean()
    closed = rates.index[(rates <= _CLOSED * rates.max()) & (by_slot.size() > 1)].tolist()
    while_closed = present[slots.isin(closed)]
    chance = bdtr(while_closed.sum(), len(while_closed), present.mean())
    if closed in usual:
        return closed if chance < _USUAL_CHANCE else []
    return closed if chance * math.comb(len(rates), len(closed)) < _CHANCE else []


def _opening_times(wall: pd.DatetimeIndex, fixed: Grid) -> list:
    """The calendar that leaves out the closed weekdays and hours, if there are any."""
    dates = wall.normalize()
    days = pd.date_range(dates.min(), dates.max())
    closed_days = _closed(days.dayofweek, days.isin(dates), _USUAL_CLOSURES)
    weekmask = "".join("0" if day in closed_days else "1" for day in range(7))
    step = pd.Timedelta(fixed.step.nanos)
    if step >= _DAY:
        if not closed_days:
            return []
        return [offsets.BDay() if weekmask == _OFFICE_WEEK else offsets.CDay(weekmask=weekmask)]

    hours = pd.date_range(wall.min(), wall.max(), freq=max(step, _HOUR)).floor("h")
    hours = hours[~hours.dayofweek.isin(closed_days)]
    # Steps of several hours move on the wall when the clocks change, so look around each.
    seen = wall.floor("h").unique().sort_values()
    reach = _HOUR if step > _HOUR and not fixed.follows_wall else pd.Timedelta(0)
    present = seen.get_indexer(hours, method="nearest", tolerance=reach) >= 0
    closed_hours = _closed(hours.hour, present)
    if not closed_days and not closed_hours:
        return []
    if step != _HOUR or not closed_hours:
        pause = wall[np.diff(ticks(wall)).argmax()]
        raise ValueError(
            f"`y` pauses at the same times of each day or week, as after {pause}, and its opening "
            f"times are no business hours of pandas. Set `freq={fixed.step.freqstr!r}` to count "
            "the pauses as gaps, or index the rows by consecutive integers to skip them."
        )
    return [_business_hours(closed_hours, _mode(wall.minute), weekmask)]


def _business_hours(closed: list[int], minute: int, weekmask: str) -> offsets.BusinessHour:
    """The calendar of the hours that are not `closed`, each starting at this minute."""
    is_open = ~np.isin(np.arange(24), closed)
    was_open = np.roll(is_open, 1)
    start, end = (
        [f"{hour:02}:{minute:02}" for hour in np.flatnonzero(changes)]
        for changes in (is_open & ~was_open, was_open & ~is_open)
    )
    if end[0] < start[0]:  # The last shift runs past midnight.
        end = [*end[1:], end[0]]
    if weekmask == _OFFICE_WEEK:
        return offsets.BusinessHour(start=start, end=end)
    return offsets.CustomBusinessHour(weekmask=weekmask, start=start, end=end)
