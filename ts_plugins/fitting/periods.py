"""Finding the seasons of some series, from their values and from the calendar."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.fft import next_fast_len
from scipy.signal import find_peaks

from .windows import draw

# Periods are sought in the newest rows of a sample of the columns.
_MOST_ROWS, _MOST_COLUMNS = 20_000, 128
# A column with fewer observations shows no period.
_FEWEST_ROWS = 6
# Values are cut off at this many typical deviations, so that one outlier cannot hide a period.
_CUT = 8
# A peak of the auto-correlation counts if it rises this far, and this many times chance.
_LEAST_RISE, _TIMES_CHANCE = 0.05, 4.5
# A rise of this much counts however few the rows are.
_SURE_RISE = 0.7
# A period is refined within one part in this many, by as many of its multiples.
_NEAR = 8
# A longer period among a period's multiples needs a smaller rise, as their noise is shared.
_LEAST_LONGER_RISE = 0.02
# A period rises at least this share as far as the best of its multiples.
_SHARE_OF_BEST = 0.6
# Seasons within this share of each other are the same one.
_SAME = 0.03
_MOST_SEASONS = 3
_DAY = pd.Timedelta(days=1)
_CALENDAR = _DAY, 7 * _DAY, 365.25 * _DAY
# So many steps show the mean length of a step, even if it varies. They hold whole weeks and years.
_STEPS_AVERAGED = 240


def typical_length(series: Sequence[np.ndarray]) -> int:
    """The length of the series that a typical row belongs to, so that new ones do not count."""
    lengths = np.array([len(x) for x in series])
    return int(np.quantile(lengths, 0.5, weights=lengths, method="inverted_cdf"))


def _residual(column: np.ndarray) -> np.ndarray | None:
    """A column's changes around its trend, in deviations and with NaN for gaps, if it has any."""
    steps, seen = np.arange(len(column)), np.isfinite(column)
    if seen.sum() < _FEWEST_ROWS or np.ptp(column[seen]) == 0:
        return None
    column = column - np.median(column[seen])
    typical = np.quantile(np.abs(column[seen & (column != 0)]), 0.9, method="lower")
    column = np.clip(column / typical, -_CUT, _CUT)
    residual = column - np.polyval(np.polyfit(steps[seen], column[seen], 1), steps)
    size = residual[seen].std()
    return residual / size if size > np.sqrt(np.finfo(float).eps) else None


def _autocorrelation(columns: list[np.ndarray], lags: int) -> np.ndarray:
    """Pooled over columns with gaps: one less half the mean squared change at each lag."""
    squares, pairs = np.zeros(lags), np.zeros(lags)
    for column in columns:
        size, reach = next_fast_len(2 * len(column)), min(lags, len(column))
        x = np.nan_to_num(column)
        seen, values, powers = np.fft.rfft([np.isfinite(column), x, x**2], size)
        changes = 2 * (powers * seen.conj()).real - 2 * np.abs(values) ** 2
        squares[:reach] += np.fft.irfft(changes, size)[:reach]
        pairs[:reach] += np.fft.irfft(np.abs(seen) ** 2, size)[:reach]
    return 1 - np.where(pairs > 0.5, squares / pairs.clip(0.5) / 2, 1)


def _first_period(correlation: np.ndarray, least: float) -> int | None:
    """The shortest lag whose peak is about as clear as any."""

    def around(lag: int, share: int) -> np.ndarray:
        return correlation[lag - lag // share : lag + lag // share + 1]

    # A wandering level lifts all the short lags, so a peak counts by its rise over a whole period.
    peaks = [k for k in find_peaks(correlation)[0] if k + k // 2 < len(correlation)]
    peaks = [k for k in peaks if correlation[k] >= around(k, 4).max()]
    rises = np.array([correlation[k] - around(k, 2).mean() for k in peaks])
    if not peaks or rises.max() < least:
        return None
    lag = peaks[(rises >= max(least, _SHARE_OF_BEST * rises.max())).argmax()]
    # A noisy peak may be a little off, which shows more at its multiples.
    near = lag + np.arange(-(lag // _NEAR), lag // _NEAR + 1)
    multiples = np.outer(near, np.arange(1, (len(correlation) - 1) // near[-1] + 1)[:_NEAR])
    return int(near[correlation[multiples].mean(1).argmax()])


def _without(column: np.ndarray, period: int) -> np.ndarray:
    """A column less its mean at each phase of a period."""
    phases, seen = np.arange(len(column)) % period, np.isfinite(column)
    sums, counts = (np.bincount(phases[seen], x, period) for x in (column[seen], None))
    return column - (sums / counts.clip(1))[phases]


def find_periods(series: Sequence[np.ndarray]) -> tuple[int, ...]:
    """The periods that (rows, columns) arrays share. The first is the main one."""
    length = typical_length(series)
    typical = (x for x in series if 2 * len(x) >= length)
    everything = [x[-_MOST_ROWS:, i] for x in typical for i in range(x.shape[1])]
    drawn = (everything[i].astype(float) for i in draw(len(everything), _MOST_COLUMNS))
    columns = [residual for x in drawn if (residual := _residual(x)) is not None]
    if not columns:
        return ()
    lags = min(length, _MOST_ROWS) // 2 + 1
    chance = _TIMES_CHANCE / np.sqrt(sum(np.isfinite(x).sum() for x in columns))
    correlation = _autocorrelation(columns, lags)
    if (main := _first_period(correlation, np.clip(chance, _LEAST_RISE, _SURE_RISE))) is None:
        return ()
    periods = [main]
    while multiple := _first_period(
        correlation[:: periods[-1]],
        max(_LEAST_LONGER_RISE, 2 * chance * (1 - correlation[periods[-1]])),
    ):
        periods.append(periods[-1] * multiple)
    # A period that is no multiple of the main one shows in what that leaves.
    rest = [x for column in columns if (x := _residual(_without(column, main))) is not None]
    other = rest and _first_period(_autocorrelation(rest, lags), 2 * max(chance, _LEAST_RISE))
    return (*periods, other) if other and other % main and main % other else tuple(periods)


def naive_offsets(leads: np.ndarray, season: int) -> np.ndarray:
    """The rows, counted from the origin, that a seasonal-naive forecast repeats at these leads."""
    return leads % season - season


def calendar_seasons(freq: pd.DateOffset | int) -> list[float]:
    """A day, a week and a year in steps of `freq`, where they hold at least two."""
    if not isinstance(freq, pd.DateOffset):
        return []
    start = pd.Timestamp("1900-01-01").as_unit("us") + freq
    try:
        step = (start + _STEPS_AVERAGED * freq - start) / _STEPS_AVERAGED
    except OverflowError, pd.errors.OutOfBoundsDatetime:  # Such steps are many years long.
        return []
    day, week, year = (cycle / step for cycle in _CALENDAR)
    # Opening hours have no whole number of their mean steps in a day, so only data shows theirs.
    seasons: list[float] = [round(x) for x in (day, week) if abs(x - round(x)) < _SAME]
    if seasons and seasons[-1] >= 2:  # A year then comes both by weekday and by date.
        seasons.append(round(year / week) * seasons[-1])
    seasons.append(round(year) if abs(year - round(year)) < _SAME else round(year, 2))
    return [season for season in seasons if season >= 2]


def find_seasons(
    series: Sequence[np.ndarray], freq: pd.DateOffset | int, longest: float
) -> tuple[float, ...]:
    """A few seasons of at most `longest` steps. The first is the main one."""
    calendar = [season for season in calendar_seasons(freq) if season <= longest]
    found = [period for period in find_periods(series) if period <= longest]
    # The calendar is exact, and a season's multiples serve the shorter periods that divide it.
    own = [
        period
        for period in found
        if all(abs(period / season - 1) > _SAME for season in calendar)
        and not (calendar and calendar[0] % period == 0)
    ]
    keeps_own_time = own and own[0] == found[0]
    seasons = [*own, *calendar] if keeps_own_time else [*calendar, *own]
    return tuple(dict.fromkeys(seasons))[:_MOST_SEASONS]
