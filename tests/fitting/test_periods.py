"""Finding seasons, and the lengths that follow from them."""

import numpy as np
import pytest
from pandas.tseries.frequencies import to_offset
from sktime.datasets import load_airline
from statsmodels.datasets import co2, elec_equip

from ts_plugins.fitting import lengths
from ts_plugins.fitting.periods import calendar_seasons, find_periods, find_seasons

T = np.arange(2000)[:, None]
NOISE = np.random.default_rng(0).normal(size=T.shape)
DAY = np.sin(2 * np.pi * T / 24)


def test_the_periods_of_real_series():
    data = co2.load_pandas().data, elec_equip.load_pandas().data, load_airline()
    found = [find_periods([np.reshape(y.to_numpy(), (-1, 1))]) for y in data]
    assert found == [(52,), (12,), (12,)]


@pytest.mark.parametrize(
    ("values", "periods"),
    [
        (DAY * (1 + (T // 24 % 7 > 4)) + NOISE / 5, (24, 168)),
        (DAY + NOISE / 5 + 4 * (T % 101 == 5), (24, 101)),
        (DAY + NOISE / 5 + 1e9 * (T == 70), (24,)),
        (np.where(NOISE > 0.5, np.nan, DAY + T / 500), (24,)),
        (DAY + NOISE.cumsum(0) / 20, (24,)),
        (NOISE, ()),
        (T * 1.0, ()),
        (T * 0.0, ()),
    ],
    ids=["week", "peak", "outlier", "gaps and trend", "walk", "noise", "ramp", "constant"],
)
def test_planted_periods(values, periods):
    assert find_periods([values]) == find_periods([1e-8 * values + 1e-3]) == periods


def test_short_series_show_a_period_together():
    rng = np.random.default_rng(0)
    members = [
        np.sin(2 * np.pi * (T[:30] / 7 + rng.random())) + rng.normal(size=(30, 1))
        for _ in range(99)
    ]
    assert (find_periods(members[:1]), find_periods(members)) == ((), (7,))


@pytest.mark.parametrize(
    ("freq", "seasons"),
    [
        ("h", [24, 168, 8736, 8766]),
        ("D", [7, 364, 365.25]),
        ("W", [52.18]),
        ("ME", [12]),
        ("YS", []),
    ],
)
def test_the_calendars_seasons(freq, seasons):
    assert calendar_seasons(to_offset(freq)) == seasons


def test_the_data_names_the_main_season_and_the_calendar_adds_those_that_fit():
    assert find_seasons([DAY], to_offset("h"), 1000) == (24, 168)
    assert find_seasons([DAY], to_offset("D"), 100) == (24, 7)
    assert find_seasons([DAY], 1, 23) == ()


def test_data_that_keeps_its_own_time_loses_no_season_to_the_calendar():
    y = 5 * np.sin(2 * np.pi * T / 12) + 3 * np.sin(2 * np.pi * T / 100) + NOISE
    assert {12, 100} <= set(find_seasons([y], to_offset("D"), 1000))


def test_a_context_holds_several_of_the_longest_season_as_far_as_the_data_allows():
    assert 6 * 168 < lengths.context_length([np.zeros(9999)], (24, 168), 24, "seasons") < 12 * 168
    assert 168 <= lengths.context_length([np.zeros(400)], (24, 168), 24, "seasons") < 300
    assert lengths.chunk_length([np.zeros(9999)], (24, 168), None, "seasons") == 24


def test_an_architectures_context_holds_last_week_of_hours_and_not_last_year_of_days():
    assert lengths.context_length([np.zeros(9999)], (24, 168), 24, "architecture") == 192
    assert lengths.context_length([np.zeros(9999)], (7, 364, 365.25), 14, "architecture") == 42


@pytest.mark.parametrize("period", [2, 7, 24, 52])
def test_the_main_period_survives_trend_noise_and_gaps(period):
    rng, steps = np.random.default_rng(period), np.arange(12 * period + 60)
    values = np.cos(2 * np.pi * steps / period) + 0.05 * steps + 0.3 * rng.normal(size=len(steps))
    values[rng.random(len(steps)) < 0.05] = np.nan
    assert find_periods([1e9 + values[:, None]]) == (period,)
    assert find_periods([rng.normal(size=(len(steps), 1))]) == ()
