"""What repeats: seasonal profiles, types of day, and holidays."""

import numpy as np
from scipy.fft import irfft
from scipy.ndimage import uniform_filter1d

from ._draws import Draws

_WORKING_WEEK = np.array([0.6, 0.6, 0.6, 0.6, 0.5, -1.3, -1.7], np.float32)


def profile(d: Draws, period: int) -> np.ndarray:
    """(B, period) with unit variance: harmonics, a few peaks and plateaus, or a rough pattern."""
    orders = np.arange(1, period // 2 + 1, dtype=np.float32)
    decay = d.one_of((0.75, d.uniform(0.6, 2.4)), (0.25, d.uniform(0, 0.8))) + (period > 12) * 0.5
    harmonics = (d.normal(len(orders)) + 1j * d.normal(len(orders))) * orders**-decay
    smooth, peaks = irfft(np.pad(harmonics, ((0, 0), (1, 0))), period), np.float32(0)
    for number in range(4):
        distance = np.abs((np.arange(period) / period - d.uniform() + 0.5) % 1 - 0.5)
        near = (distance / d.scale(max(0.4 / period, 0.025), 0.3)) ** 2
        height = d.sign(0.75) * d.uniform(0.3, 1) * d.chance(1 - number / 4)
        peaks = peaks + height * np.exp(-np.where(d.chance(0.3), near**2, near).clip(max=30))
    shape = d.one_of((0.62, smooth), (0.38, peaks))
    if period == 7:
        week = _WORKING_WEEK[(np.arange(7) + d.rng.integers(7, size=(d.count, 1))) % 7]
        week = (week + d.normal(7) * d.scale(0.03, 0.4)) * d.sign(0.7)
        shape = d.one_of((0.5, shape), (0.5, week))
    shape = shape - shape.mean(1, keepdims=True)
    return (shape / (shape.std(1, keepdims=True) + 1e-6)).astype(np.float32)


def repeated(d: Draws, period: float) -> np.ndarray:
    """A new profile, again and again. A period that is no whole number keeps its place."""
    steps = round(period)
    return profile(d, steps)[:, (d.time % period * (steps / period)).astype(int) % steps]


def days_of_a_week(d: Draws, period: int, days: int) -> np.ndarray:
    """A daily profile that differs on the last two days of each week, and on holidays."""
    usual, unlike = profile(d, period), d.scale(0.1, 1.2) * d.chance(0.85)

    def variant(base: np.ndarray, by: np.ndarray) -> np.ndarray:
        shape = profile(d, period) * d.uniform(0.1, 0.8) - 0.5 - 0.5 * d.normal()
        return base * d.uniform(1 - 0.8 * by, 1) + by * shape

    late = d.rng.choice([0, 0, 1, 2, 3], (d.count, 1)) * period // 24 * (unlike > 0.2)
    saturday = np.take_along_axis(variant(usual, unlike), (np.arange(period) - late) % period, 1)
    sunday = variant(saturday, unlike * d.uniform(0, 0.5))
    friday = variant(usual, unlike * d.uniform(0, 0.25))

    day = (d.time + d.rng.integers(period * days, size=(d.count, 1))) // period
    number = np.arange(day.max() + 1)
    kinds = np.array([0] * days + [1, 2, 3])[-days:][number % days]
    holidays = d.chance(d.scale(0.01, 0.05) * d.chance(0.6), len(number))
    kind = np.take_along_axis(np.where(holidays, 3, kinds), day, 1)
    # One type of day turns into the next over a few steps.
    blur, phase = int(d.rng.integers(1, period // 4 + 2)), d.time % period
    y = usual[:, phase]
    for number_of_kind, shape in enumerate((friday, saturday, sunday), start=1):
        share = uniform_filter1d((kind == number_of_kind).astype(np.float32), blur)
        y = y + share * (shape - usual)[:, phase]
    return y + repeated(d, period * days) * d.scale(0.01, 0.3) * d.chance(0.7)


def holidays(d: Draws, year: float, week: int) -> np.ndarray:
    """Up to 1 around some days of each year, which keep either their date or their weekday."""
    marks = np.zeros((d.count, d.steps), np.float32)
    years, rows = np.arange(d.steps // year + 1), np.arange(d.count)[:, None]
    for number in range(9):
        dates = d.uniform(0, year) + years * year
        by_weekday = (dates // week * week + d.rng.integers(week, size=(d.count, 1))).astype(int)
        first = np.where(d.chance(0.5), dates.astype(int), by_weekday)
        size, length = d.uniform(0.3, 1) * d.chance(1 - number / 10), d.scale(0.3, 8)
        for later in range(8):
            on = (first + later < d.steps) * (later < length) * (0.4 if later else 1)
            marks[rows, (first + later) % d.steps] += size * on
    return marks.clip(max=1)
