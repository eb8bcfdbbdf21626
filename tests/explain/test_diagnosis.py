"""Diagnoses of planted faults, and of healthy models."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from darts import TimeSeries, metrics
from darts.utils.likelihood_models.torch import GaussianLikelihood

from tests.helpers import (
    STARTED,
    H,
    close,
    config_fields,
    ensemble,
    forecaster,
    frame,
    model,
    panel,
    series,
)
from ts_plugins.explain import diagnose

Y = series(500, "a")


@pytest.mark.slow
def test_a_healthy_model_draws_no_advice(fit, name):
    y = frame(500, "a")
    whole_period = {"moving_average": 6} if "moving_average" in config_fields(name) else {}
    fitted = fit(
        y[:300], quantiles=(0.1, 0.5, 0.9), n_epochs=None, context=36, effort=1, **whole_period
    )
    held_out = fitted.convert(y[300:], None, None, None)[0]
    report = diagnose(fitted.estimator, held_out[0] if isinstance(held_out, list) else held_out)
    assert (report.advice, report.period, report.lag) == ({}, 6, 0)
    assert report.errors["model"] < report.errors["seasonal naive"] < report.errors["last value"]
    assert report.coverage == pytest.approx(0.8, abs=0.1)
    assert str(report).endswith("No fault found.")


def test_the_error_is_the_backtests_on_the_unseen_steps():
    fitted = model("PatchTST").fit(Y[:300])
    expected = fitted.backtest(Y, start=300, forecast_horizon=H, retrain=False, metric=metrics.mae)
    close([diagnose(fitted, y).errors["model"] for y in (Y, Y[300:])], expected)
    with pytest.raises(ValueError, match="too short"):
        diagnose(fitted, Y[:302])


def spoiled(change, name="PatchTST", **arguments):
    fitted = model(name, **STARTED | arguments).fit(Y[:300])
    with torch.no_grad():
        change(fitted.model)
    return diagnose(fitted, Y[300:])


def test_a_late_forecast():
    def delay(module):
        skip = module.network.linear_skip
        skip.change.copy_(skip.start.roll(1, 0) - skip.start)

    report = spoiled(delay)
    assert (report.lag, report.lag_saving > 0.7) == (1, True)
    assert {"lag", "network", "naive", "architecture"} == set(report.advice)


def test_a_random_walk_lags_and_is_flat_without_fault():
    for seed in range(4):
        walk = TimeSeries.from_values(np.random.default_rng(seed).normal(size=900).cumsum())
        report = diagnose(model("SeasonalAttention").fit(walk[:600]), walk)
        assert (report.lag, report.advice) == (report.lead, {})


def test_an_architecture_that_adds_nothing_to_the_seasonal_parts():
    report = spoiled(lambda m: m.network.gain.zero_(), n_epochs=0)
    assert report.errors["without the architecture"] == pytest.approx(report.errors["model"])
    assert list(report.advice) == ["architecture"]


def test_a_flat_forecast():
    report = spoiled(lambda m: m.network.linear_skip.start.mul_(0.4), n_epochs=0)
    assert report.amplitude == pytest.approx(0.4, abs=0.05)
    assert "smoothing" in report.advice


def test_a_stuck_gate():
    report = spoiled(lambda m: m.network.architecture.ema.gate.bias.fill_(6), "EMAformer")
    assert list(report.advice) == ["architecture", "gate"]
    assert "`use_ema=False`" in str(report)


def test_narrow_intervals():
    report = spoiled(lambda m: m.objective.error_size.mul_(0.2), likelihood=GaussianLikelihood())
    assert "too narrow" in report.advice["coverage"]


def test_a_context_and_a_moving_average_that_miss_the_period():
    y = series(500, "a", period=20)
    advice = diagnose(model("Autoformer", moving_average=9).fit(y[:300]), y).advice
    assert "`input_chunk_length` to 40" in advice["context"]
    assert "`moving_average` to 20" in advice["moving average"]


def test_errors_by_local_hour_and_weekday():
    index = pd.date_range("2021-06-01", periods=900, freq="h", tz="Asia/Tokyo")
    y = frame(900, "a").set_axis(index)["a"]
    fitted = forecaster("PatchTST").fit(y[:400])
    report = diagnose(fitted, y[400:] + 3 * ((index.hour == 7) & (index.dayofweek == 2))[400:])
    assert (report.by_hour.idxmax(), report.by_weekday.idxmax()) == (7, 2)
    assert fitted.cutoff[0] == index[399]
    report.plot().savefig(io.BytesIO(), dpi=30)
    plt.close()


def test_only_unseen_rows_are_scored_after_a_fit_on_several_series():
    other = series(400, "a", seed=1)
    model("PatchTST").fit([Y[:200], other]).save("model.pt", clean=True)
    fitted = type(model("PatchTST")).load("model.pt")
    for y in (Y[:260], Y[100:260].astype(np.float32)):
        assert len(diagnose(fitted, y).trace) == 60 - H + 1
    for y in (Y[:150], other[50:300]):
        with pytest.raises(ValueError, match="too short"):
            diagnose(fitted, y)
    assert len(diagnose(fitted, series(100, "a", seed=2)).trace) == 100 - 12 - H + 1
    assert list(diagnose(fitted, [other, Y[:260]]).members["origins"].items()) == [(1, 57), (0, 0)]


def hourly(rows):
    """A daily wave that is lower at weekends."""
    times = pd.date_range("2021-01-04", periods=rows, freq="h")
    return frame(rows, "a", period=24).set_axis(times)["a"] - 2 * (times.dayofweek > 4)


def test_the_baseline_has_the_best_season_or_the_named_one():
    y = hourly(1500)
    fitted = forecaster("PatchTST", 24).fit(y[:1000])
    for season, lag in ((None, 168), (24, 24)):
        error = diagnose(fitted, y, season=season).errors["seasonal naive"]
        close(error, y.diff(lag)[1000:].abs().mean(), 0.01)


def test_intervals_that_fail_only_in_the_afternoon():
    y = hourly(2500)
    fitted = forecaster("SeasonalAttention", 168, quantiles=(0.1, 0.9)).fit(y[:1000])
    noise = np.random.default_rng(1).normal(size=len(y)) * np.isin(y.index.hour, [14, 15])
    report = diagnose(fitted, (y + 0.5 * noise)[1000:])
    assert report.coverage_by_hour.idxmin() in (14, 15)
    assert "too narrow at hour 1" in report.advice["coverage"]
    report.plot().savefig(io.BytesIO(), dpi=30)
    plt.close()


def test_intervals_that_fail_at_one_step():
    report = spoiled(lambda m: m.objective.widening[2].mul_(0.3), likelihood=GaussianLikelihood())
    assert report.coverage_by_step.idxmin() == 3
    assert "too narrow at step 3" in report.advice["coverage"]


def test_the_scored_rows_do_not_recalibrate_the_intervals():
    fitted = forecaster("SeasonalAttention", quantiles=(0.1, 0.9)).fit(frame(300, "a"))
    assert diagnose(fitted, frame(500, "a", noise=0.5)[300:]).coverage < 0.5


def test_a_bias():
    report = spoiled(lambda m: m.network.refiner.head.output.bias[-1].add_(0.5))
    assert report.bias > 0.1
    assert "too high" in report.advice["bias"]


def test_discounted_outliers_are_listed():
    y = frame(500, "a")
    y.iloc[[100, 400], 0] = 999, -999
    report = diagnose(forecaster("PatchTST").fit(y[:300]), y)
    assert report.outliers.to_dict() == {y.index[100]: 999, y.index[400]: -999}
    assert "Outliers read as gaps: 2" in str(report)


def test_a_covariate_in_other_units():
    y, X = frame(500, "a"), 15 + 5 * frame(500, "tu")
    fitted = forecaster("PatchTST").fit(y[:300], X[:300])
    assert "covariates" not in diagnose(fitted, y[300:], X=X[300:]).advice
    report = diagnose(fitted, y[300:], X=X[300:].assign(t=32 + 1.8 * X["t"]))
    close(report.covariates["far outside"], [1, 0], 0.01)
    close(
        report.covariates.loc["t", ["trained from", "trained to"]], X["t"][:300].agg(["min", "max"])
    )
    assert report.advice["covariates"].startswith("Covariate 't' runs")


def test_a_panel_gets_one_table_with_the_worst_member_first():
    frames = [frame(260, "a", seed) for seed in range(3)]
    fitted = forecaster("PatchTST", quantiles=(0.1, 0.9)).fit(panel([y[:200] for y in frames]))
    frames[1] += 0.5 * (-1.0) ** np.arange(260)[:, None]
    report = diagnose(fitted, panel([y[200:] for y in frames]))
    assert (report.members.index[0], len(report.members), report.member) == (1, 3, 0)
    close(report.members.loc[0, ["MAE", "coverage"]], [report.errors["model"], report.coverage])
    assert str(report).startswith("The worst of 3 members")


@pytest.mark.slow
def test_a_healthy_ensemble_draws_no_advice():
    report = diagnose(ensemble().fit(Y[:300]), Y)
    assert report.errors["model"] < report.errors["seasonal naive"]
    assert (report.advice, len(report.trace)) == ({}, 200 - H + 1)
