"""Forecasts that a planner can add up, and intervals and paths that hold."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from darts import TimeSeries
from darts.utils.likelihood_models.torch import (
    GaussianLikelihood,
    LogNormalLikelihood,
    QuantileRegression,
)
from sktime.forecasting.reconcile import ReconcilerForecaster
from sktime.transformations.hierarchical.aggregate import Aggregator

from tests.helpers import STARTED, H, L, close, forecaster, frame, model, panel, series
from ts_plugins.networks._base import Parts
from ts_plugins.sktime import PatchTSTForecaster

LEVELS = (0.1, 0.5, 0.9)
FH = range(1, H + 1)


def lumpy(count=40, rows=150):
    """Sales whose mean is 1.25 and whose median is zero."""
    rng = np.random.default_rng(0)
    sales = rng.poisson(5, (count, rows)) * (rng.random((count, rows)) < 0.25)
    return [frame(rows, "a").assign(a=row.astype(float)) for row in sales]


def dwindling():
    """Whole numbers on a line that reaches zero at the last row."""
    return frame(80, "a").assign(a=np.arange(79.0, -1, -1))


def walks(count=150, rows=100):
    steps = np.random.default_rng(0).normal(size=(count, rows))
    return [TimeSeries.from_values(row) for row in steps.cumsum(1)]


def width(fitted, fh=FH, **arguments):
    return np.diff(fitted.predict_interval(fh, coverage=0.8, **arguments))[:, 0]


def covered(fitted, y, start):
    """The share of truths inside the 80% interval, at each step."""
    forecasts = fitted.historical_forecasts(
        y,
        start=start,
        forecast_horizon=H,
        retrain=False,
        last_points_only=False,
        predict_likelihood_parameters=True,
    )
    low, _, high = np.stack([f.values() for f in forecasts]).T
    truth = np.stack([y.slice_intersect(f).values()[:, 0] for f in forecasts]).T
    return ((low <= truth) & (truth <= high)).mean(1)


@pytest.mark.slow
@pytest.mark.parametrize("quantiles", [None, LEVELS])
def test_lumpy_demand_adds_up(name, quantiles):
    fitted = forecaster(name, 24, n_epochs=None, quantiles=quantiles).fit(panel(lumpy()), fh=FH)
    assert fitted.predict()["a"].mean() == pytest.approx(1.25, rel=0.12)
    if quantiles:
        low, median = fitted.predict_quantiles(alpha=[0.1, 0.5]).to_numpy().T
        assert low.min() == np.median(low) == 0
        assert median.mean() < 0.3


@pytest.mark.slow
def test_the_absolute_error_gives_the_median(fit):
    assert fit(lumpy(), loss="mae", n_epochs=3).predict().mean() < 0.3


def test_counts_are_never_forecast_below_zero(fit):
    assert fit(dwindling(), **STARTED).predict(2 * H).min() == 0
    assert fit(dwindling(), quantiles=LEVELS, **STARTED).quantiles().min() == 0


def test_the_floor_follows_the_data_unless_it_is_overruled(fit):
    fit = partial(fit, **STARTED)
    assert fit(dwindling() + 0.5).predict().min() < -1
    assert fit(dwindling() - 1).predict().min() < -2
    assert fit(dwindling() / 79).predict().min() < -0.02  # This is what a min-max scaler gives.
    assert fit(dwindling(), non_negative=False).predict().min() < -1
    assert fit(dwindling() + 0.5, non_negative=True).predict().min() == 0


@pytest.mark.parametrize("likelihood", [QuantileRegression(list(LEVELS)), GaussianLikelihood()])
def test_samples_keep_to_the_floor(name, likelihood):
    fitted = model(name, likelihood=likelihood).fit(TimeSeries.from_dataframe(lumpy(1)[0]))
    assert fitted.predict(2 * H, num_samples=200).all_values().min() == 0


@pytest.mark.slow
def test_sktime_takes_a_likelihood_by_name(name):
    counts = frame(300, "a").assign(a=np.random.default_rng(0).negative_binomial(4, 1 / 6, 300))
    fitted = forecaster(name, likelihood="negative_binomial", n_epochs=None).fit(counts, fh=FH)
    assert fitted.predict()["a"].mean() == pytest.approx(20, rel=0.3)
    quantiles = fitted.predict_quantiles(alpha=[0.1, 0.9]).to_numpy()
    assert (quantiles % 1 == 0).all()
    assert np.diff(quantiles).mean() == pytest.approx(27, rel=0.3)


def test_an_in_sample_forecast_is_made_from_the_row_before(name):
    y = frame()
    fitted = forecaster(name, **STARTED).fit(y)
    residuals = fitted.predict_residuals(y)
    assert residuals.index.equals(y.index)
    assert 0.05 < residuals[L:].abs().to_numpy().mean() < 0.2  # The noise is 0.1.
    before = fitted.predict([-3])
    close(before, fitted.update(y[:-4], update_params=False).predict([1]))


@pytest.mark.parametrize("method", ["mint_shrink", "wls_var"])
def test_reconcilers_that_read_residuals_work(name, method):
    members = {key: frame(60, "a", seed).to_period() + 5 for seed, key in enumerate("xyz")}
    y = Aggregator().fit_transform(pd.concat(members, names=["id", "time"]))
    forecast = ReconcilerForecaster(forecaster(name, **STARTED), method).fit(y, fh=FH).predict()
    close(forecast.loc["__total"], sum(forecast.loc[key] for key in members))
    close(forecast.loc["x"], frame(60 + H, "a")[60:] + 5, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("epochs", [None, 40])
def test_intervals_hold_at_each_step(name, epochs, request):
    if (name, epochs) == ("PretrainedTransformer", 40):
        reason = "So many epochs learn 300 rows by heart, and calibration makes up only for some."
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    noise = np.random.default_rng(0).normal(size=(900, 1, 1)).cumsum(0)
    y = series(900, "a") + 0.2 * noise
    context = 4 * L if name == "PretrainedTransformer" else L  # It reads the noise off its context.
    fitted = model(name, context, n_epochs=epochs, likelihood=QuantileRegression(list(LEVELS)))
    shares = covered(fitted.fit(y[:300]), y, 300)
    close(shares.mean(), 0.8, 0.11)
    close(shares, 0.8, 0.16)  # Each step is calibrated on 60 rows of one walk.


@pytest.mark.parametrize("noise", [0.1, 0.9])
def test_a_validation_series_narrows_or_widens_and_checkpoints_keep_that(name, noise):
    likelihood, later = QuantileRegression(list(LEVELS)), series(300, "a", noise=noise)
    fitted = model(
        name, likelihood=likelihood, save_checkpoints=True, model_name="m", n_epochs=2, **STARTED
    )
    fitted.fit(series(200, "a", noise=0.3), val_series=later, load_best=True)
    factors = fitted.model.objective.widening
    assert (factors < 1).all() if noise < 0.3 else (factors > 1).all()
    close(covered(fitted, later, L), np.full(H, 0.8), 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("update_params", [False, True])
def test_an_update_keeps_the_calibration_and_learns_from_new_errors(name, update_params):
    y = frame(400, "a")
    fitted = forecaster(name, n_epochs=None, quantiles=LEVELS).fit(y[:200])
    before = fitted.model_.model.objective.widening.mean().item()
    fitted.update(y[200:201], update_params=update_params)
    factor = fitted.model_.model.objective.widening.mean().item()
    assert factor == pytest.approx(before, rel=0.1)
    fitted.update(y[201:] + 0.5 * frame(199, "a", 1, 1).to_numpy(), update_params=update_params)
    growth = 1 if name == "PretrainedTransformer" else 1.1  # It reads most noise off its context.
    assert fitted.model_.model.objective.widening.mean() > growth * factor


def test_less_history_means_a_wider_interval(name):
    members = [10 + frame(100, "a", seed) for seed in range(4)]
    fitted = forecaster(name, 24, quantiles=LEVELS, **STARTED).fit(panel(members))
    outage = pd.concat([members[1], frame(130, "a")[100:] * np.nan])
    later = panel([members[0], outage, *members[2:], members[0][-2:]])
    whole, after_outage, *_, new = width(fitted.update(later, update_params=False)).reshape(5, H)
    assert (after_outage > 2 * whole).all()
    assert (new > 2 * whole).all()


@pytest.mark.slow
def test_a_covariate_that_is_missing_throughout_widens_the_interval(name):
    X = frame(200 + H, "u", noise=1)
    y = X[:200].set_axis(["a"], axis=1) + 0.1 * frame(200, "a", 1, 1)
    fitted = forecaster(name, n_epochs=None, quantiles=LEVELS).fit(y, X[:200])
    assert (width(fitted, X=X[200:] * np.nan) > 2 * width(fitted, X=X[200:])).all()


@pytest.mark.slow
def test_beyond_the_chunk_the_spread_grows_as_the_errors_do(name):
    noise = frame(600, "a").assign(a=np.random.default_rng(0).normal(size=600))
    for y, growth in ((noise, 1), (noise.cumsum(), np.sqrt(10))):
        widths = width(forecaster(name, n_epochs=None, quantiles=LEVELS).fit(y), [H, 10 * H])
        assert widths[1] / widths[0] == pytest.approx(growth, rel=0.35)


@pytest.mark.slow
def test_paths_of_positive_data_do_not_feed_on_their_own_scale(name):
    y = TimeSeries.from_values(np.random.default_rng(0).gamma(2, 5, 600))
    fitted = model(name, horizon=1, n_epochs=None, likelihood=LogNormalLikelihood()).fit(y)
    paths = fitted.predict(56, num_samples=500).all_values()
    assert paths[-10:].mean() == pytest.approx(10, rel=0.4)


@pytest.mark.slow
def test_paths_give_an_interval_for_a_total_and_reach_beyond_the_quantiles(name):
    seen = [walk[:-H] for walk in walks()]
    fitted = model(name, n_epochs=4, likelihood=QuantileRegression(list(LEVELS))).fit(seen)
    paths = np.stack([p.all_values()[:, 0] for p in fitted.predict(H, seen, num_samples=300)])
    low, high = np.quantile(paths.sum(1), [0.1, 0.9], axis=1)
    totals = np.array([walk[-H:].values().sum() for walk in walks()])
    assert np.mean((low <= totals) & (totals <= high)) == pytest.approx(0.8, abs=0.08)
    top = [q.values()[:, -1:] for q in fitted.predict(H, seen, predict_likelihood_parameters=True)]
    assert (paths > np.stack(top)).mean() == pytest.approx(0.1, abs=0.01)


def test_an_item_that_has_not_sold_yet_sells_as_such_items_did(name):
    sales = 50.0 * (np.random.default_rng(0).random((150, 60)) < 0.02)
    y = panel([frame(60, "a").assign(a=row) for row in sales])
    forecast = forecaster(name, n_epochs=0).fit(y, fh=FH).predict()["a"]
    close(forecast.loc[np.flatnonzero(~sales.any(1))], 1, 0.5)


def test_one_return_leaves_the_floor_of_the_other_items(name):
    items = lumpy(3, 60)
    items[0].iloc[5] = -1
    fitted = forecaster(name, quantiles=LEVELS).fit(panel(items), fh=FH)
    lowest = fitted.predict_quantiles(alpha=[0.001]).groupby("id").min().to_numpy().ravel()
    assert lowest[0] < 0 == lowest[1] == lowest[2]


def test_a_biased_network_does_not_drift_on_stationary_data():
    y = frame(600, "a").assign(a=np.random.default_rng(0).normal(size=600))
    fitted = forecaster("PatchTST", loss="mse", n_epochs=3).fit(y)
    fitted.model_.model.network.architecture.head.bias.data += 0.5
    close(fitted.predict(range(1, 401))[300:].mean(), 0, 0.3)


@pytest.mark.parametrize("horizon", [4, 6, 9])
def test_a_biased_network_keeps_the_profile_of_stationary_data(horizon, monkeypatch):
    def sharpened(x, steps):
        copied = x.past_target[:, torch.arange(horizon) % 6 - 6, :, None]
        return Parts({"architecture": copied + 0.02 * copied**2})

    fitted = forecaster("PatchTST", 24, horizon, loss="mse", n_epochs=0, seasons=[6])
    fitted.fit(frame(300, "a", noise=0.01))
    monkeypatch.setattr(fitted.model_.model.network.architecture, "parts", sharpened)
    close(fitted.predict(range(1, 601)), frame(900, "a", noise=0)[300:], 0.2)


@pytest.mark.parametrize(("slope", "share"), [(0, 1), (9, 0)])
def test_two_seasons_tell_a_steady_series_from_a_trend(slope, share):
    y = frame(14, "a").assign(a=np.resize([100.0, 105, 110, 115, 130, 140, 80], 14))
    y["a"] += slope * np.arange(14)
    fitted = forecaster("PatchTST", 8, 7, n_epochs=0).fit(y)
    close(fitted.model_.model.network.reversion.share, share, 0.1)


@pytest.mark.slow
def test_the_mean_of_two_seasons_is_near_their_median():
    y = frame(14, "a").assign(a=np.resize([100.0, 105, 110, 115, 130, 140, 80], 14))
    fitted = PatchTSTForecaster(quantiles=LEVELS, random_state=0, verbose=False)
    fitted.fit(y + frame(14, "a", noise=2), fh=range(1, 8))
    close(fitted.predict(), fitted.predict_quantiles(alpha=[0.5]), 6)


@pytest.mark.slow
def test_three_orders_in_two_years_have_a_mean():
    y = frame(730, "a").assign(a=50.0 * np.isin(np.arange(730), [100, 350, 600]))
    fitted = PatchTSTForecaster(quantiles=LEVELS, random_state=0, verbose=False)
    assert 3 < fitted.fit(y, fh=range(1, 31)).predict()["a"].sum() < 15
