"""Short series, outliers and awkward covariates."""

import numpy as np
import pandas as pd
import pytest
from darts import TimeSeries
from darts.utils.likelihood_models.torch import BetaLikelihood

from tests.helpers import STARTED, H, L, close, forecaster, frame, model, panel, series

PLANNED = {"n_epochs": None, "context": 36, "horizon": 12}


def wave(rows=312, seed=0):
    """Near 100, with a season of 12 and unit noise."""
    return 100 + 10 * frame(rows, "y", seed, period=12)


def with_values(y, values):
    y = y.copy()
    y.iloc[list(values), 0] = list(values.values())
    return y


@pytest.mark.parametrize("n_epochs", [1, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize("rows", [1, 2, 5, L + H - 1])
def test_a_lone_short_series_trains_and_is_forecast(fit, rows, n_epochs):
    y = 50 + frame(rows)
    forecast = fit(y, frame(rows, "p"), frame(40, "u"), n_epochs=n_epochs).predict()[0]
    # The amplitude is 1, and a few rows look like a trend.
    assert np.abs(forecast - 50).mean() < 1.6
    if rows == 1:
        close(forecast, y.to_numpy().repeat(H, 0), 0)


def test_short_members_train_and_are_forecast_with_every_kind_of_covariate(fit):
    lengths = 80, 1, 3, L, 30
    y = [100 * i + frame(seed=i)[-rows:] for i, rows in enumerate(lengths)]
    past, future = (
        [frame(n, c)[80 - rows :] for rows in lengths] for n, c in ((80, "p"), (90, "u"))
    )
    encoders = {"cyclic": {"future": ["dayofweek"]}, "datetime_attribute": {"past": ["day"]}}
    static = [{"size": float(i)} for i in range(5)]
    forecast = fit(y, past, future, static, add_encoders=encoders).predict()
    close(forecast - 100 * np.arange(5)[:, None, None], 0, 3)


def test_missing_history_is_the_same_as_rows_of_gaps(fit):
    fitted, y = fit([frame(), frame(7, seed=1)]), frame(seed=2)
    padded = y.mask(np.arange(80)[:, None] < [75, 75])
    close(fitted.predict(y=[y, y[75:]]), fitted.predict(y=[y, padded]))


def test_windows_past_a_series_end_count_for_the_steps_that_they_have():
    y = series(10)
    fitted = model("PatchTST", n_epochs=0, loss="mae").fit(y, val_series=y)
    dataset = fitted.trainer.datamodule.train_dataset
    assert [np.isfinite(dataset[i].future_target[:, 0]).sum() for i in range(9)] == [
        1,
        2,
        3,
        *[4] * 6,
    ]
    errors = fitted.predict(1, y[:9]).values() - y[9].values()
    loss = fitted.model.steps.loss(dataset.select([0]).gather(fitted.model.device))
    assert loss.item() == pytest.approx(np.abs(errors / y.values().std(0)).mean(), 1e-4)


def test_a_backtests_default_start_needs_a_whole_context(name):
    backtest = model(name).fit(series()).historical_forecasts(series(), retrain=False)
    assert backtest.start_time() == series().time_index[L]


@pytest.mark.parametrize("rows", [1, 13])
def test_new_members_do_not_change_the_lengths(rows):
    def lengths(*members):
        fitted = forecaster("PatchTST", None, None, n_epochs=0).fit(panel(members), fh=range(1, 13))
        return fitted.model_.input_chunk_length, fitted.model_.output_chunk_length

    assert lengths(wave(), *[wave(seed=1)[-rows:]] * 3) == lengths(wave())


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "outliers",
    [{100: 999_999}, {0: -1e8, 150: 1e8}, {295: 2000}, {299: 170}, {50: -9999, 297: -9999}],
    ids=str,
)
def test_a_lone_wild_value_barely_moves_a_forecast(fit, outliers, dtype):
    y = wave()[:300].astype(dtype)
    settings = {"context": 36, "horizon": 12, "loss": "mse"}
    expected = fit([y, y / 1000], **settings).predict()
    spoiled = with_values(y, outliers)
    actual = fit([spoiled, spoiled / 1000], **settings).predict()
    close(actual * [[[1]], [[1000]]], expected * [[[1]], [[1000]]], 2.5)


def test_a_backtest_masks_outliers_as_single_forecasts_do(name):
    y = TimeSeries.from_dataframe(with_values(wave(), {160: 900, 170: 900, 175: 900, 180: 900}))
    fitted = model(name).fit(y[:100])
    options = {"start": 158, "retrain": False, "forecast_horizon": 2}
    fast, slow = (
        fitted.historical_forecasts(y[:185], enable_optimization=on, **options).values()
        for on in (True, False)
    )
    close(fast, slow, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("period", [24, 100])
def test_a_recurring_peak_is_forecast(fit, name, period, request):
    if (name, period) == ("PretrainedTransformer", 100):
        reason = "It hardly copies a peak of the second season that dwarfs the first."
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    y = wave(412) + 900 * (np.arange(412)[:, None] % period == 405 % period)
    forecast = fit(y[:400], **PLANNED | STARTED | {"context": 3 * period}).predict(12)[0]
    errors = (forecast - y[400:]).to_numpy()
    close(np.delete(errors, 5), 0, 45)
    close(errors[5], 0, 225)


@pytest.mark.slow
def test_a_rare_promotion_that_a_covariate_explains_is_forecast(fit):
    on = pd.DataFrame({"on": np.isin(np.arange(312), [80, 190, 305])}, wave().index)
    y = wave() + 100 * on.to_numpy()
    forecast = fit(y[:300], future=on, **PLANNED).predict(12)[0]
    assert forecast[5, 0] - wave().iloc[305, 0] > 50
    assert np.abs(np.delete(forecast - y[300:].to_numpy(), 5)).mean() < 4


@pytest.mark.slow
def test_a_promotion_that_began_lately_is_learned(fit):
    on = pd.DataFrame({"on": (np.arange(312) % 5 == 0) & (np.arange(312) > 260)}, wave().index)
    fitted = fit((wave() + 30 * on.to_numpy())[:300], future=on, **PLANNED)
    never = on & (np.arange(312) < 300)[:, None]
    assert (fitted.predict(12) - fitted.predict(12, future=never))[0, 5, 0] > 20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "since", "trained", "least"), [(500, 294, 280, 0.2), (-50, 280, 300, 0.6)]
)
def test_a_jump_is_followed_as_far_as_its_age_says_it_lasts(fit, size, since, trained, least):
    y = wave() + size * (np.arange(312)[:, None] >= since)
    forecast = fit(y[:trained], **PLANNED).predict(12, y=y[:300])[0]
    assert least < np.mean(forecast - wave()[300:].to_numpy()) / size < 1.35


def test_lumpy_demand_keeps_its_large_orders():
    rng = np.random.default_rng(0)
    orders = rng.lognormal(1, 1, (100, 40)).round() * (rng.random((100, 40)) < 0.15)
    members = list(map(TimeSeries.from_values, orders.T))
    store = model("PatchTST", n_epochs=0).fit(members).trainer.datamodule.train_dataset.store
    assert store.rows.nansum() == orders.sum()


@pytest.mark.parametrize("noise", [1e-15, 1e-6])
def test_a_covariate_that_hardly_varied_has_hardly_any_effect(fit, noise):
    price = 9.99 + noise * frame(312, "p", seed=4, noise=1)
    fitted = fit(wave()[:300], future=price, n_epochs=3, **STARTED)
    raised = price.mask(np.arange(312)[:, None] >= 300, 10.49)
    close(fitted.predict(future=raised), fitted.predict(), 3)  # The season is 10.


@pytest.mark.parametrize("role", ["past", "future"])
@pytest.mark.parametrize("row", [100, 299])
def test_a_wild_covariate_barely_moves_a_forecast(fit, role, row):
    driver = frame(312, "y", seed=5, noise=1)
    y, spoiled = (wave() + 5 * driver)[:300], with_values(driver, {row: 999_999})
    clean, wild = (fit(y, **STARTED, context=72, **{role: x}) for x in (driver, spoiled))
    close(*(getattr(x.module.network.normaliser, role).deviation for x in (wild, clean)), 0.02)
    close(wild.predict(), clean.predict(), 2)  # The noise is 5.


def test_a_static_far_beyond_the_training_range_is_bounded(fit):
    fitted = fit([frame(), frame(seed=1)], static=[{"size": 1.0}, {"size": 2.0}], **STARTED)
    close(fitted.predict(static=[{"size": 1e12}, {"size": -5.0}]), fitted.predict(), 0.3)


@pytest.mark.slow
def test_columns_of_shares_keep_their_own_levels(name):
    rng = np.random.default_rng(0)
    y = TimeSeries.from_values(np.c_[rng.beta(2, 8, 200), rng.beta(8, 2, 200)])
    fitted = model(name, n_epochs=None, likelihood=BetaLikelihood()).fit(y)
    paths = fitted.predict(H, [y[:n] for n in range(100, 200, 10)], num_samples=100)
    close(np.mean([path.all_values() for path in paths], (0, 1, 3)), [0.2, 0.8], 0.06)


@pytest.mark.parametrize("size", [1e-30, 1e20, 1e32])
def test_float32_data_of_any_size(fit, size):
    y = frame().astype(np.float32)
    close(fit((size * y).astype(np.float32)).predict() / size, fit(y).predict(), 1e-3)


def test_values_that_would_overflow_are_named(fit):
    with pytest.raises(ValueError, match=r"1e\+36 .*column 'y' at 2020-01-06.*Change the unit"):
        fit(with_values(wave(), {5: 1e36}))
