"""sktime's own tools, used on our forecasters."""

import copy

import numpy as np
import pandas as pd
import pytest
from sktime.forecasting.base import BaseForecaster
from sktime.forecasting.compose import EnsembleForecaster
from sktime.forecasting.conformal import ConformalIntervals
from sktime.forecasting.model_evaluation import evaluate
from sktime.forecasting.model_selection import ForecastingGridSearchCV
from sktime.performance_metrics.forecasting import MeanAbsoluteError
from sktime.split import ExpandingWindowSplitter, SingleWindowSplitter, SlidingWindowSplitter
from sktime.transformations.exponent import ExponentTransformer

from tests.helpers import (
    STARTED,
    H,
    L,
    close,
    config_fields,
    forecaster,
    frame,
    model,
    panel,
    series,
)

FH = [1, 2, 3, 4]


def test_it_is_the_darts_model(name):
    encoders = {"add_encoders": {"cyclic": {"future": ["dayofweek"]}}}
    X = frame(90, "pu", seed=1)
    ours = (
        forecaster(name, past_columns=["p"], **encoders)
        .fit(frame(), X[:80])
        .predict(FH, X[["u"]][80:])
    )
    both = series(90, "pu", seed=1)
    close(ours, model(name, **encoders).fit(series(), both["p"], both["u"]).predict(H).values())


def test_calendar_features_follow_the_local_clock():
    index = pd.date_range("2021-03-25", periods=200, freq="h", tz="Europe/Berlin")
    y = frame(200).set_axis(index)
    fitted = forecaster("PatchTST", add_encoders={"datetime_attribute": {"future": ["hour"]}}).fit(
        y
    )
    close(fitted.model_.future_covariate_series.values()[:200, 0], index.hour)


def test_pipelines_on_y_and_x(name):
    y, X = frame(columns="a")["a"] + 5, frame(90, "u", seed=1) + 5
    pipeline = ExponentTransformer(2) ** (ExponentTransformer(0.5) * forecaster(name))
    expected = forecaster(name).fit(y**0.5, X[:80] ** 2).predict(range(1, 7), X[80:] ** 2) ** 2
    close(pipeline.fit(y, X[:80], fh=[1]).predict(range(1, 7), X[80:]), expected, 1e-4)


@pytest.mark.parametrize("strategy", ["refit", "update", "no-update_params"])
@pytest.mark.parametrize("many", [False, True])
def test_evaluate(name, strategy, many):
    y, X = frame(100), frame(100, "u", seed=1)
    y, X = (panel([y, y + 9]), panel([X, X])) if many else (y, X)
    cv = ExpandingWindowSplitter(FH, initial_window=80, step_length=12)
    scores = evaluate(
        forecaster(name, **STARTED), cv, y, X, strategy, MeanAbsoluteError(), error_score="raise"
    )
    assert len(scores) == 2
    assert scores["test_MeanAbsoluteError"].max() < 0.25


@pytest.mark.parametrize("backend", [None, pytest.param("loky", marks=pytest.mark.slow)])
def test_grid_search(name, backend):
    search = ForecastingGridSearchCV(
        forecaster(name, **STARTED),
        SingleWindowSplitter(FH),
        {"input_chunk_length": [1, L]},
        scoring=MeanAbsoluteError(),
        backend=backend,
        backend_params=backend and {"n_jobs": 2},
        error_score="raise",
    )
    assert search.fit(frame(120, "a", period=10)).best_params_ == {"input_chunk_length": L}


def test_ensembles_and_conformal_intervals(name):
    y = frame(columns="a")["a"]
    members = [forecaster(name, random_state=seed, **STARTED) for seed in (1, 2)]
    mean = sum(member.clone().fit(y).predict(FH) for member in members) / 2
    close(EnsembleForecaster(list(zip("ab", members, strict=True))).fit(y).predict(FH), mean)
    conformal = ConformalIntervals(members[0], initial_window=74).fit(y, fh=[1])
    lower, upper = conformal.predict_interval().to_numpy()[0]
    assert 0 < upper - lower < 1


def test_update_merges_overlaps_and_can_move_the_cutoff_back(name):
    cycle = {"cycle_length": 5} if "cycle_length" in config_fields(name) else {}
    y, revised = frame(100), frame(100)
    revised.iloc[75:] += 1
    fitted = forecaster(name, **cycle).fit(y[:80], fh=FH)
    whole = series(100).with_values(revised.to_numpy())
    fitted.update(revised[75:][["b", "a"]], update_params=False)
    close(fitted.predict()[["a", "b"]], fitted.model_.predict(H, whole).values())
    fitted.update(y[50:61], update_params=False)
    assert fitted.predict().index.equals(y.index[61:65])
    close(fitted.predict(), fitted.model_.predict(H, whole[:61]).values())


@pytest.mark.parametrize("layout", ["series", "frame", "panel"])
@pytest.mark.parametrize(
    "cv",
    [ExpandingWindowSplitter([1], 1), SlidingWindowSplitter([2, 6], 2, 3)],
    ids=["one step", "sparse"],
)
def test_update_predict_equals_the_inherited_loop(name, layout, cv, monkeypatch):
    y, X = frame(92), frame(92, "u", seed=1)
    lay = {
        "series": lambda x: x.squeeze(axis=1) if "u" in x else x["a"],
        "frame": lambda x: x,
        "panel": lambda x: panel([x, 2 * x]),
    }[layout]
    fast = forecaster(name).fit(lay(y[:80]), lay(X[:80]))
    slow, options = copy.deepcopy(fast), {"update_params": False, "reset_forecaster": False}
    fast.update_predict(lay(y[80:]), cv, lay(X[80:]), update_params=False)
    assert fast.cutoff[0] == y.index[79]
    actual = fast.update_predict(lay(y[80:]), cv, lay(X[80:]), **options)
    monkeypatch.setattr(type(slow), "_predict_moving_cutoff", BaseForecaster._predict_moving_cutoff)
    expected = slow.update_predict(lay(y[80:]), cv, lay(X[80:]), update_params=False)
    assert type(actual) is type(expected)
    pd.testing.assert_frame_equal(
        pd.DataFrame(actual), pd.DataFrame(expected), atol=1e-5, check_freq=False
    )
    slow.update_predict(lay(y[80:]), cv, lay(X[80:]), **options)
    close(np.ravel(fast.predict()), np.ravel(slow.predict()))


def test_a_hierarchy_shares_one_network(name):
    members = {(region, shop): frame(seed=shop) + shop * 10 for region in "ns" for shop in (1, 2)}
    y = pd.concat(members, names=["region", "shop", "time"])
    fitted = forecaster(name).fit(y)
    forecast = fitted.predict(FH)
    assert not hasattr(fitted, "forecasters_")
    assert forecast.index.names == y.index.names
    close(forecast.loc["s", 2], fitted.model_.predict(H, series(seed=2) + 20).values())


@pytest.mark.parametrize(
    ("rows", "period", "fh", "lengths"),
    [
        (400, 6, range(1, 11), (78, 10)),
        (400, 52, [2], (240, 2)),
        (400, 3, None, (59, 12)),
        (20, 6, FH, (12, 4)),
    ],
)
def test_default_lengths_follow_the_horizon_the_season_and_the_data(rows, period, fh, lengths):
    fitted = (
        forecaster("SeasonalAttention", None, None).fit(frame(rows, period=period), fh=fh).model_
    )
    assert (fitted.input_chunk_length, fitted.output_chunk_length) == lengths


def test_wrong_layouts_are_refused():
    y = frame()
    for cause, make in {
        "`past_columns` names": lambda: forecaster("PatchTST", past_columns=["z"]).fit(y, y),
        "'a' changes within": lambda: forecaster("PatchTST", static_columns=["a"]).fit(y, y),
        "without `X`": lambda: forecaster("PatchTST").fit(y).predict(FH, y),
        "off the fitted grid": lambda: forecaster("PatchTST").fit(y).update(y.shift(freq="5h")),
        "irregular": lambda: forecaster("PatchTST").fit(
            y.set_axis(y.index + pd.to_timedelta(np.arange(80) ** 2, "s"))
        ),
    }.items():
        with pytest.raises(ValueError, match=cause):
            make()
