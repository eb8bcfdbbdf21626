"""Forecasts have the rows and dates of sktime's own forecasters, which match them by position."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sktime.forecasting.base import ForecastingHorizon
from sktime.forecasting.model_evaluation import evaluate
from sktime.forecasting.naive import NaiveForecaster
from sktime.forecasting.reconcile import ReconcilerForecaster
from sktime.split import ExpandingWindowSplitter, SingleWindowSplitter

from tests.helpers import close, forecaster, frame, panel
from ts_plugins.darts.interface import Predictor
from ts_plugins.explain import explain

KEYS = [["b", "A", "__total", "a", "Z"], [30, 4, -1, 200, 7]]
TIMES = [
    pd.period_range("2020-01", periods=60, freq="M"),
    pd.date_range("2020-01-01", periods=60),
    pd.RangeIndex(5, 65),
]
SEEDS = range(9)


def quick(**arguments):
    return forecaster("PatchTST", 4, 2, n_epochs=0, **arguments)


def random_panel(seed):
    """Unsorted, ragged members. Each is constant at its own level, which shows whose row it is."""
    rng, times, depth = np.random.default_rng(seed), TIMES[seed % 3], 1 + seed // 3
    choices = [KEYS[i] for i in rng.integers(2, size=depth)]
    keys = dict.fromkeys(tuple(c[rng.integers(5)] for c in choices) for _ in range(5))
    members = {
        key: pd.DataFrame({"y": 100.0 * i}, times[rng.integers(8) : rng.integers(30, 40)])
        for i, key in enumerate(keys)
    }
    names = [f"key{level}" for level in range(depth)]
    y = pd.concat(members, names=[*names, "time"])
    if seed % 2:
        table = y.reset_index()
        y = table.astype({names[-1]: "category"}).set_index([*names, "time"])
    return y, times


def by_member(y):
    return y.groupby(level=y.index.names[:-1], sort=False, observed=True)


def assert_alike(ours, naive):
    assert ours.index.tolist() == naive.index.tolist()
    assert ours.index.names == naive.index.names
    assert ours.columns.equals(naive.columns)
    np.testing.assert_allclose(ours, naive, atol=0.5)


@pytest.mark.parametrize("seed", SEEDS)
def test_forecasts_have_the_naive_forecasters_rows(seed):
    y, times = random_panel(seed)
    ours, naive = quick(quantiles=(0.1, 0.9)).fit(y), NaiveForecaster().fit(y)
    for fh in ([1, 2, 5], ForecastingHorizon(times[[41, 44]], is_relative=False)):
        assert_alike(ours.predict(fh), naive.predict(fh))
        assert_alike(ours.predict_quantiles(fh), naive.predict_quantiles(fh))
    assert_alike(ours.predict_interval([1, 2]), naive.predict_interval([1, 2]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_backtests_have_the_naive_forecasters_rows(seed):
    y, times = random_panel(seed)
    if isinstance(times, pd.DatetimeIndex):  # sktime's own loop needs a `freq`.
        y = y.set_axis(y.index.set_levels(y.index.levels[-1].to_period("D"), level=-1))
    old, new = by_member(y).head(-4), by_member(y).tail(4)
    cv = ExpandingWindowSplitter([1, 2][: 1 + seed % 2], 1)
    ours, naive = (
        each.fit(old).update_predict(new, cv, update_params=seed == 0)
        for each in (quick(), NaiveForecaster())
    )
    assert ours.index.tolist() == naive.index.tolist()
    assert ours.columns.unique(0).equals(naive.columns.unique(0))
    # sktime's splitter reorders the members, and its own forecaster then mixes up their values.
    levels = by_member(y)["y"].first().to_dict()
    for (*key, _), row in ours.iterrows():
        close(row.dropna(), levels[tuple(key) if key[1:] else key[0]], 0.5)
    ours, naive = (
        evaluate(each, SingleWindowSplitter([1, 2]), y, return_data=True, error_score="raise")
        for each in (quick(), NaiveForecaster())
    )
    assert_alike(ours["y_pred"][0], naive["y_pred"][0])


@pytest.mark.parametrize("seed", SEEDS)
def test_an_update_moves_only_the_members_that_it_brings(seed):
    y, _ = random_panel(seed)
    first, *others, last = (rows for _, rows in by_member(y))
    fitted = quick().fit(pd.concat([first[:-3], *others]))
    fitted.update(pd.concat([last, first[-3:]]), update_params=False)
    assert_alike(fitted.predict([1, 2]), NaiveForecaster().fit(y).predict([1, 2]))

    reordered = pd.concat([rows[-5:-2] for rows in (last, *others, first)])
    fitted.update(reordered, update_params=False)
    assert_alike(fitted.predict([1, 2]), NaiveForecaster().fit(reordered).predict([1, 2]))


def test_each_member_reads_its_own_rows_and_covariates():
    ys, Xs = [frame(40), frame(31, seed=1)[3:]], [frame(50, "u", seed=s) for s in (2, 3)]
    fitted = quick().fit(panel(ys), panel(Xs))
    dates = pd.date_range("2020-02-10", periods=2)
    for member, (y, X) in enumerate(zip(ys, Xs, strict=True)):
        alone = quick().fit(y, X)
        alone.model_ = fitted.model_
        for fh in ([1, 3], dates, pd.to_timedelta([2], "D")):
            pd.testing.assert_frame_equal(
                fitted.predict(fh).loc[member],
                alone.predict(fh).rename_axis("time"),
                check_freq=False,
                atol=1e-5,
            )
        explained = explain(fitted, member=member).forecast
        assert explained.index.equals(alone.predict([1, 2]).index)
        close(explained, alone.predict([1, 2])["a"])


def test_a_ragged_backtest_is_one_batch_that_equals_the_updates(monkeypatch):
    ys = [frame(40), frame(31, seed=1), frame(20, seed=2)]
    fitted = quick().fit(panel([ys[0][:-5], ys[1][:-5], ys[2]]))
    stepped = copy.deepcopy(fitted)
    batches, points = [], Predictor.points
    monkeypatch.setattr(Predictor, "points", lambda *args: batches.append(1) or points(*args))
    new, cv = panel([y[-5:] for y in ys[:2]]), ExpandingWindowSplitter([1], 1)
    table = fitted.update_predict(new, cv, update_params=False, reset_forecaster=False)
    assert len(batches) == 1
    for (rows, _), cutoff in zip(cv.split(new), table.columns.unique(0), strict=True):
        expected = stepped.update(new.iloc[rows], update_params=False).predict([1])
        pd.testing.assert_frame_equal(table[cutoff].dropna(), expected, atol=1e-5)
    pd.testing.assert_frame_equal(fitted.predict(), stepped.predict())


def test_a_date_that_one_member_has_passed_is_in_sample():
    fitted = quick().fit(panel([frame(40), frame(30)]))
    fitted.update(panel([frame(40), frame(31)]).loc[[1]], update_params=False)
    forecast = fitted.predict(pd.DatetimeIndex(["2020-02-05"]))
    close(forecast.loc[0], fitted.predict([-4]).loc[0])
    close(forecast.loc[1], fitted.predict([5]).loc[1])


def test_a_reconciled_hierarchy_keeps_its_total():
    levels = {("North", "Milk"): 10, ("North", "Tea"): 20, ("South", "Bread"): 300}
    members = {key: pd.DataFrame({"y": float(x)}, TIMES[0]) for key, x in levels.items()}
    y = pd.concat(members, names=["store", "item", "month"])
    forecast = ReconcilerForecaster(quick(), method="ols").fit(y, fh=[1]).predict()
    close(forecast.loc["__total", "__total"], [[330]], 0.1)


def test_a_pickle_without_members_cutoffs_keeps_its_common_cutoff():
    long, short, late = frame(40), frame(30, seed=1), frame(60, seed=2)[45:]
    fitted = quick().fit(panel([long, short, late]))
    fitted.update(panel([long[:35]]), update_params=False)
    padded = quick().fit(panel([long[:35], short.reindex(long.index[:35])]))
    padded.model_ = fitted.model_
    del fitted._history.cutoffs, fitted.freq
    loaded = pickle.loads(pickle.dumps(fitted))
    pd.testing.assert_frame_equal(loaded.predict([1, 2]), padded.predict([1, 2]))
    assert loaded.clone().freq is None
