"""The covariates' effects, on data with planted answers."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from darts import TimeSeries
from darts.models import LinearRegressionModel
from darts.utils.likelihood_models.torch import PoissonLikelihood

from tests.helpers import H, close, ensemble, forecaster, frame, model, series
from ts_plugins.explain import explain
from ts_plugins.explain._effects import shapley_values


def shop(rows=600):
    """Sales that a holiday lowers by 4 and a degree raises by 0.2, with the next chunk's X."""
    rng, y = np.random.default_rng(0), frame(rows + H, "a")
    X = y[[]].assign(
        holiday=1.0 * (rng.random(len(y)) < 0.1),
        degrees=rng.normal(15, 5, len(y)),
        noise=rng.normal(size=len(y)),
    )
    X.iloc[-H:, :2] = [[0, 15], [0, 22], [1, 15], [0, 8]]
    return y.add(0.2 * X["degrees"] - 4 * X["holiday"], axis=0)[:rows], X


PLANTED = [[0, 0, 0], [0, 1.4, 0], [-4, 0, 0], [0, -1.4, 0]]


@pytest.mark.parametrize("count", [1, 3, 12])
def test_shapley_values_split_an_interaction_evenly(count):
    sizes = 1.0 + np.arange(count)
    values = shapley_values(count, lambda m: (m @ sizes + 6 * m[:, 0] * m[:, -1])[:, None])
    close(values[:, 0], sizes + 3 * np.bincount([0, count - 1]))


def test_planted_effects_are_found_in_the_targets_units(name):
    y, X = shop()
    fitted = forecaster(name, n_epochs=None, quantiles=(0.1, 0.9)).fit(100 * y, X[:-H])
    explanation = explain(fitted, X=X[-H:])
    assert list(explanation.effects) == ["history", "holiday", "degrees", "noise"]
    close(explanation.effects.iloc[:, 1:] / 100, PLANTED, 0.4)
    close(explanation.effects.sum(axis=1), fitted.predict(range(1, H + 1), X[-H:])["a"])
    close(explanation.interval, fitted.predict_interval(X=X[-H:], coverage=0.8))


@pytest.mark.slow
def test_an_ensembles_effects_include_its_extra_members():
    y, X = map(TimeSeries.from_dataframe, shop())
    extra = LinearRegressionModel(12, lags_future_covariates=(12, 1), output_chunk_length=1)
    fitted = ensemble(extra_members=[extra]).fit(y, future_covariates=X)
    explanation = explain(fitted)
    assert fitted.leaderboard_.loc["3 LinearRegression", "weight"] > 0.1
    assert explanation.effects["holiday"].iloc[2] == pytest.approx(-4, abs=0.4)
    for table in (explanation.effects, explanation.contributions):
        close(table.sum(axis=1), fitted.predict(H).values()[:, 0])
    explanation.plot().savefig(io.BytesIO(), dpi=30)
    plt.close()


def test_encoded_columns_count_as_their_source(fit):
    y = frame(80, "a")
    future = frame(90, "u").rename(columns={"u": "history"})
    encoders = {"cyclic": {"future": ["dayofweek"]}}
    fitted = fit(y, frame(80, "p"), future, {"shop": "north"}, add_encoders=encoders)
    effects = explain(fitted.estimator).effects
    assert list(effects) == ["history_", "p", "history", "dayofweek", "shop"]
    assert list((effects.abs() > 1e-7).any()) == [True, True, True, True, False]
    close(effects.sum(axis=1), fitted.predict()[0, :, 0])


def test_a_text_column_is_measured_against_its_commonest_level():
    y, X = shop(200)
    X = pd.DataFrame({"$day$": np.where(X["holiday"], "holiday", "work")}, X.index)
    effects = explain(forecaster("PatchTST").fit(y, X)).effects
    assert list(effects["$day$"].abs() > 1e-6) == [False, False, True, False]


def test_without_covariates_all_is_history_and_a_count_is_explained_as_its_mean():
    counts = series(80, "a").map(lambda x: np.round(5 + 3 * x))
    fitted = model("PatchTST", likelihood=PoissonLikelihood()).fit(counts)
    explanation = explain(fitted)
    assert list(explanation.effects) == ["history"]
    close(explanation.effects, fitted.predict(H, predict_likelihood_parameters=True).values())
    close(explanation.contributions.sum(axis=1), explanation.forecast)
