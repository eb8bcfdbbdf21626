"""Explanations of data with planted answers."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from darts import TimeSeries

from tests.helpers import H, L, close, forecaster, frame, model, panel, series
from tests.networks.variants import VARIANTS, label
from ts_plugins.explain import explain

DETAILS = {
    "EMAformer": {"gate", "decays", "attention"},
    "Autoformer": {"trend and season", "the architecture's trend and season", "lags"},
    "FEDformer": {"trend and season", "the architecture's trend and season", "periods"},
    "Informer": {"attention", "active queries"},
    "RoPETransformer": {"attention", "time decay"},
    "PatchTST": {"attention"},
    "ITransformer": {"attention between columns"},
}


@pytest.mark.parametrize("quantiles", [None, (0.1, 0.5, 0.9)])
def test_the_parts_add_up_to_the_forecast_and_leave_no_trace(fit, name, quantiles):
    loss = "mae" if quantiles else "mean"
    y = (frame() * [1, 100]).rename(columns={"b": "$ per $_"})
    fitted = fit(y, future=frame(90, "u"), quantiles=quantiles, period_smoothing=2, loss=loss)
    explanation = explain(fitted.estimator, column="$ per $_")
    expected = fitted.quantiles()[0, :, 1, 1] if quantiles else fitted.predict()[0, :, 1]
    close(explanation.forecast, expected, 1e-3)
    assert explanation.forecast.index.equals(frame(90).index[80 : 80 + H])
    assert explanation.context.equals(y.iloc[-L:, 1])
    main = "linear_skip" if name == "SeasonalAttention" else "architecture"
    assert explanation.shares.idxmax() == main
    close(explanation.contributions.sum(axis=1), expected, 1e-3)
    if quantiles:  # The point forecast is the median, so the parts leave nothing to explain.
        close(explanation.contributions["skew and floor"], 0, 1e-3)
    assert set(explanation.details) == DETAILS.get(name, set())
    assert not any(layer._forward_pre_hooks for layer in fitted.module.modules())
    if not quantiles:
        explanation.plot().savefig(io.BytesIO(), dpi=30)
        plt.close()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "base", "change"), VARIANTS, ids=label)
def test_every_variant_is_explained(name, base, change):
    fitted = model(name, n_epochs=0, **{**base, **change}).fit(series(), series(columns="p"))
    explanation = explain(fitted, series()[["b", "a"]], column="b")
    close(explanation.forecast, fitted.predict(H)["b"].values()[:, 0])
    for title, table in explanation.details.items():
        assert np.isfinite(table.to_numpy()).all()
        if "attention" in title:
            close(table.sum(axis=1), 1)


def test_a_panel_member_is_explained_on_its_own_axis():
    y = frame().set_axis(pd.period_range("2010-01", periods=80, freq="M"))
    fitted = forecaster("RoPETransformer").fit(panel([y, y + 50]))
    explanation, expected = explain(fitted, member=1), fitted.predict([1, 2, 3, 4]).loc[1, "a"]
    assert explanation.forecast.index.equals(expected.index)
    close(explanation.forecast, expected)
    assert explanation.details["attention"].columns.equals(y.index[-L:])
    close(explanation.details["time decay"]["layer 0"], np.linspace(0.8, 1, L), 0.02)


def test_the_gate_marks_a_fresh_jump():
    y = frame(columns="a") / 10
    jumped = y + 0.4 * (np.arange(80) >= 78)[:, None]
    details = explain(
        model("EMAformer").fit(TimeSeries.from_dataframe(y)), TimeSeries.from_dataframe(jumped)
    ).details
    assert details["gate"]["change score"].idxmax() == y.index[78]
    close(details["decays"], 0.7, 0.01)


def test_decomposition_and_periods_recover_a_line_and_a_wave():
    steps = np.arange(120)
    wave = 3 * np.sin(2 * np.pi * steps / 5)
    fitted = model("FEDformer", 30, moving_average=5).fit(
        TimeSeries.from_values(wave + 0.1 * steps)
    )
    explanation = explain(fitted)
    close(explanation.details["trend and season"][2:-2], np.c_[0.1 * steps, wave][92:118], 1e-4)
    assert explanation.details["periods"]["amplitude"].idxmax() == pytest.approx(5)
    close(
        explanation.details["the architecture's trend and season"].sum(axis=1),
        explanation.contributions["architecture"],
    )


def test_lags_are_whole_periods_once_queries_equal_keys():
    fitted = model("Autoformer", 24, factor=1.3, season_embedding=False).fit(
        series(columns="a", noise=0)
    )
    weight = fitted.model.network.architecture.encoder[0].own.project.weight.data
    weight[8:16] = weight[:8]
    lags = explain(fitted).details["lags"]["encoder.0.own"]
    assert list(lags[lags > 0].index) == [0, 6, 12, 18]


def test_attention_finds_the_column_that_leads():
    noise = np.random.default_rng(0).normal(size=(1500, 3))
    y = pd.DataFrame(
        {"follower": np.roll(noise[:, 0], 2), "leader": noise[:, 0], "stranger": noise[:, 1]}
    )
    settings = {
        "d_model": 16,
        "nhead": 1,
        "dropout": 0.0,
        "head_dropout": 0.0,
        "optimizer_kwargs": {"lr": 0.01},
    }
    fitted = model(
        "ITransformer", 4, 2, channel_embedding=True, linear_skip=False, n_epochs=8, **settings
    )
    attention = explain(fitted.fit(TimeSeries.from_dataframe(y))).details[
        "attention between columns"
    ]
    assert attention.loc["follower"].idxmax() == "leader"


def test_a_promotion_is_credited_to_the_effects():
    promotion = (frame(340, "u", seed=1, noise=100) > 110).astype(float)
    promotion.iloc[336:] = [[0], [0], [1], [0]]
    y = frame(340, "a") + 4 * promotion.to_numpy()
    fitted = forecaster("PatchTST", n_epochs=10, learning_rate=0.01).fit(y[:336], promotion[:336])
    effects = explain(fitted, X=promotion[336:]).contributions["effects"]
    close(effects - effects.iloc[0], [0, 0, 4, 0], 0.3)
