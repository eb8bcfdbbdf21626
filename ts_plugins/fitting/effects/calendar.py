"""Days that stand out each month or each year, such as pay days and holidays.

Each day's values are compared with those around them. The set of days that differs most surely gets
an effect, and then the next on what is left, until chance would explain the best. Those that
the tails of the remaining noise would explain are then dropped.
"""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.special import logsumexp
from torch import Tensor
from torch.nn.functional import pad

from ...networks.layers.effects import CYCLE, Effects

# A value is compared with the median of this many on each side.
_NEIGHBOURS = 3
# An effect counts from this many standard errors, since thousands of sets are tried.
_STANDARD_ERRORS = 4.5
_MOST_SETS = 60
# Chernoff's bound is sought among these exponents, per deviation of the noise.
_TILTS = np.geomspace(0.1, 30, 16)
# Differences are cut off at the size that one day in this many reaches, and two days at least.
_ONE_IN = 500
# Effects multiply if that explains this many times as much, and leave this share at least.
_TO_MULTIPLY, _LEAST_FACTOR = 1.02, 0.05
_WEEK, _LAST_DAYS = 7, 3


@cache
def _sets() -> sparse.csr_array:
    """(sets, CYCLE): 1 for the days in each.

    A set has a date in the year or a day of the month. It holds that day, or that day if it is a
    working day, or the first of one weekday from it on. The last kind has holidays such as a fourth
    Thursday, and in weekly data the week that holds a date.
    """
    days = np.arange(CYCLE)
    dates = pd.DatetimeIndex(days.astype("datetime64[D]"))
    to_end = dates.days_in_month - dates.day
    weekday, parts = dates.dayofweek.to_numpy(), []

    def add(numbers: pd.Index, at: np.ndarray) -> None:
        parts.append(sparse.csr_array((np.ones(len(at)), (numbers, at)), (max(numbers) + 1, CYCLE)))

    anchors = (31 * dates.month + dates.day, days), (dates.day, days)
    for numbers, at in (*anchors, (to_end[to_end < _LAST_DAYS], days[to_end < _LAST_DAYS])):
        add(numbers, at)
        add(numbers[weekday[at] < 5], at[weekday[at] < 5])
        for wanted in range(_WEEK):
            add(numbers, (at + (wanted - weekday[at]) % _WEEK) % CYCLE)
    return sparse.vstack(parts, format="csr")


def _around(y: Tensor, lag: int) -> Tensor:
    """(G, T, C): the median of the values some `lag`s before and after, where most are there."""
    reach = _NEIGHBOURS * lag
    padded = pad(y, (0, 0, reach, reach), value=torch.nan)
    others = [padded[:, k : k + y.shape[1]] for k in range(0, 2 * reach + 1, lag) if k != reach]
    stack = torch.stack(others, -1)
    median = (stack.nanmedian(-1).values - (-stack).nanmedian(-1).values) / 2
    return median.where(stack.isfinite().sum(-1) > _NEIGHBOURS, torch.nan)


def _surprise(noise: np.ndarray, seen: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The squared standard errors that each day adds, if some days average these (k, C) `sizes`.

    It is Chernoff's bound for draws from the (n, C) `noise`. If that is normal, it is the square of
    a size over the deviation. If it is skewed or lumpy, large values coincide far more often.
    """
    count = seen.sum(0).clip(1)
    deviation = np.sqrt((noise**2).sum(0) / count).clip(1e-100)
    bounds = [
        tilt * sizes - logsumexp(tilt * noise, 0, seen / count)
        for tilt in np.outer([-_TILTS, _TILTS], 1 / deviation)
    ]
    return 2 * np.max(bounds, 0)


def _pursued(sets: sparse.csr_array, days: np.ndarray, differences: np.ndarray) -> tuple:
    """The effect (CYCLE, C) on each day, from the (n, C) `differences` on some `days`, and the
    share (C,) of their squares that it explains."""
    seen, whole = np.isfinite(differences), np.nan_to_num(differences, posinf=0, neginf=0)
    cut = np.sort(np.abs(whole), 0)[-max(len(whole) // _ONE_IN, 2)]
    left = whole = whole.clip(-cut, cut)
    among, columns, found = sets[:, days % CYCLE], np.arange(left.shape[1]), []
    counts = among @ seen.astype(float)
    for _ in range(_MOST_SETS):
        means, squares = (among @ x / counts.clip(1) for x in (left, left**2))
        variance = (left**2).sum(0) / seen.sum(0).clip(1) + squares - means**2
        sureness = (counts > 1) * counts * means**2 / variance.clip(1e-300)
        best = sureness.argmax(0)
        size = means[best, columns] * (sureness[best, columns] > _STANDARD_ERRORS**2)
        found.append((best, size))
        if not size.any():
            break
        left = left - among[best].toarray().T * size * seen

    # Only now is the noise known, as what no set explains.
    chosen, sizes = map(np.array, zip(*found, strict=True))
    if sizes.any():
        needed = _STANDARD_ERRORS**2 / counts[chosen, columns].clip(1)
        sizes *= _surprise(left, seen, sizes) > needed
    effect = np.zeros((CYCLE, len(columns)))
    for best, size in zip(chosen, sizes, strict=True):
        effect += sets[best].toarray().T * size
    left = whole - effect[days % CYCLE] * seen
    return effect, 1 - (left**2).sum(0) / (whole**2).sum(0).clip(1e-300)


def find_calendar(
    effects: Effects, series: Iterable[tuple[Tensor, Tensor]], seasons: Sequence[float]
) -> None:
    """From groups of (G, T, C) series in the effects' unit, with their (G, T) days since 1970."""
    rows = []
    for y, days in series:
        steps_a_week = _WEEK * days.shape[1] / (days[0, -1] - days[0, 0] + 1)
        lag = max((round(x) for x in seasons if x < 1.2 * steps_a_week), default=1)
        usual = _around(y.double(), lag)
        counted = (y - usual).isfinite()
        values = torch.stack([y - usual, usual, counted], 2).where(counted.unsqueeze(2), 0)
        rows.append((days.flatten(), values.flatten(0, 1)))
    # Series and hours of the same day share their shocks, so each day counts once.
    days, values = map(torch.cat, zip(*rows, strict=True))
    days, places = days.unique(return_inverse=True)
    if len(days) < 2:
        return
    totals = values.new_zeros(len(days), *values.shape[1:]).index_add_(0, places, values)
    difference, usual, count = totals.unbind(1)
    shares = difference / usual.where(usual > 0, torch.nan)
    added, by_adding = _pursued(_sets(), days.numpy(), (difference / count).numpy())
    grown, by_growing = _pursued(_sets(), days.numpy(), shares.numpy())

    multiplies = (by_growing > _TO_MULTIPLY * by_adding) & (usual >= 0).all(0).numpy()
    logarithms = np.log((1 + grown).clip(_LEAST_FACTOR))
    table = torch.from_numpy(np.stack([added * ~multiplies, logarithms * multiplies], 1)).float()
    if table.any():
        by_kind, kinds = table.unique(dim=0, return_inverse=True)
        effects.set(kinds=kinds, by_kind=by_kind)
