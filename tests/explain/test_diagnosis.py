"""Diagnoses of planted faults, and of healthy models."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from darts import TimeSeries, metrics
from darts.utils.likelihood_models.torch import GaussianLikelihood

from tests.helpers import H, close, config_fields, forecaster, frame, model, series
from ts_plugins.explain import diagnose

Y = series(500, "a")


def test_a_healthy_model_draws_no_advice(fit, name):
    y = frame(500, "a")
    whole_period = {"moving_average": 6} if "moving_average" in config_fields(name) else {}
    fitted = fit(y[:300], quantiles=(0.1, 0.5, 0.9), **whole_period)
    held_out = fitted.convert(y[300:], None, None, None)[0]
    report = diagnose(fitted.estimator, held_out[0] if isinstance(held_out, list) else held_out)
    assert (report.advice, report.period, report.lag) == ({}, 6, 0)
    assert report.errors["model"] < report.errors["seasonal naive"] < report.errors["last value"]
    assert report.coverage == pytest.approx((0.8, 0.8), abs=0.1)
    assert str(report).endswith("No fault found.")


def test_the_error_is_the_backtests_on_the_unseen_steps():
    fitted = model("PatchTST").fit(Y[:300])
    expected = fitted.backtest(Y, start=300, forecast_horizon=H, retrain=False, metric=metrics.mae)
    close([diagnose(fitted, y).errors["model"] for y in (Y, Y[300:])], expected)
    with pytest.raises(ValueError, match="too short"):
        diagnose(fitted, Y[:302])


def spoiled(change, name="PatchTST", **arguments):
    fitted = model(name, **arguments).fit(Y[:300])
    with torch.no_grad():
        change(fitted.model)
    return diagnose(fitted, Y[300:])


def test_a_late_forecast():
    def delay(module):
        skip = module.network.linear_skip
        skip.change.copy_((skip.start.roll(1, 0) - skip.start) / skip.pace)

    report = spoiled(delay)
    assert (report.lag, report.lag_saving > 0.7) == (1, True)
    assert {"lag", "network", "naive"} == set(report.advice)


def test_a_random_walk_lags_and_is_flat_without_fault():
    for seed in range(4):
        walk = TimeSeries.from_values(np.random.default_rng(seed).normal(size=900).cumsum())
        report = diagnose(model("PatchTST").fit(walk[:600]), walk)
        assert (report.lag, report.advice) == (report.lead, {})


def test_a_flat_forecast():
    report = spoiled(lambda m: m.network.linear_skip.start.mul_(0.4))
    assert report.amplitude == pytest.approx(0.4, abs=0.05)
    assert "smoothing" in report.advice


def test_a_stuck_gate():
    report = spoiled(lambda m: m.network.architecture.ema.gate.bias.fill_(6), "EMAformer")
    assert list(report.advice) == ["gate"]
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
