"""Which values are read as gaps."""

import numpy as np
import pytest
import torch

from ts_plugins.networks.layers.normalisation import running_change
from ts_plugins.networks.layers.wild_values import LEAST_REACH, wild_values


def column(values):
    return torch.tensor(np.asarray(values, float)).view(1, -1, 1)


def wild(y, seasons=(), covariate=None, **options):
    y = column(y)
    covariate = (
        None if covariate is None else column((covariate - covariate.mean()) / covariate.std())
    )
    found = wild_values(y, LEAST_REACH * running_change(y)[:, -1:], seasons, covariate, **options)
    return found.flatten().nonzero().flatten().tolist()


def shop(rows):
    y = np.resize([100.0, 100, 100, 100, 110, 130, 120], rows)
    return y + np.random.default_rng(0).normal(0, 3, rows)


def put(y, rows, values):
    y[rows] = values
    return y


@pytest.mark.parametrize("rows", [40, 149, 150, 367, 733, 5000])
@pytest.mark.parametrize("count", [1, 5, 9])
def test_sentinels_are_wild_whatever_their_number_and_the_length_of_the_history(rows, count):
    at = sorted(
        np.random.default_rng(count).choice(np.arange(0, rows - 1, 5), min(count, 8), False)
    )
    assert wild(put(shop(rows), at, -999), [7]) == at


def test_glitches_of_several_sizes_on_both_sides_are_wild_among_gaps():
    y = put(put(shop(100), [10, 50, 99], [1e8, -5000, 2000]), slice(20, 40), np.nan)
    assert wild(y, [7]) == [10, 50, 99]


@pytest.mark.parametrize("rows", [30, 367, 733])
def test_a_change_that_lasts_up_to_the_origin_is_left(rows):
    assert wild(put(shop(rows), slice(-3, None), 3000)) == []
    assert wild(put(shop(rows), slice(-4, -1), 3000)) == [rows - 4, rows - 3, rows - 2]
    assert wild(shop(rows) * 2.0 ** (np.arange(rows) - rows + 7).clip(0)) == []


def test_rare_orders_are_left_and_a_sentinel_among_them_is_not():
    y = put(np.zeros(730), [100, 350, 600], [40, 55, 50])
    assert wild(y) == []
    assert wild(put(y, 200, -99_999)) == [200]


def test_a_heavy_tail_is_left():
    rng = np.random.default_rng(0)
    series = rng.lognormal(0, 1.2, (200, 300))
    assert sum(y[wild(y)].sum() for y in series) < 0.01 * series.sum()


def test_a_peak_that_comes_each_season_is_left():
    y = put(shop(30), [11, 23], 2000)
    assert (wild(y), wild(y, [12])) == ([11, 23], [])


def test_sentinels_that_meet_by_chance_do_not_make_a_season():
    at = [3, 20, 40, 51, 62, 69, 76]
    assert wild(put(shop(80), at, -999), [7]) == at
    assert wild(put(shop(80), np.s_[6::7], -999), [7]) == []


def test_a_covariate_explains_the_peaks_that_go_with_it_and_no_glitch():
    campaign, holiday = (np.isin(np.arange(300), at) * 1.0 for at in ([50, 200], range(0, 300, 25)))
    y = put(shop(300), [50, 200], 2000)
    assert (wild(y, covariate=campaign), wild(y, covariate=holiday)) == ([], [50, 200])


def test_the_running_change_ignores_idle_steps_and_gaps():
    change = running_change(column([5, 5, 7, np.nan, 1, 1, 9]))
    assert change.flatten().tolist() == pytest.approx([0, 0, 2, 2, 2, 2, 4])
