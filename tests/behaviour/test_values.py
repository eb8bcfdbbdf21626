"""Raw, messy and wrong values, for every model in both hosts."""

import numpy as np
import pandas as pd
import pytest
import torch
from darts import TimeSeries

from tests.helpers import STARTED, H, L, close, frame, model, series

KNOWN = frame(100, "uv", seed=1)


def test_raw_data_needs_no_scaler(fit):
    rng, y, past = np.random.default_rng(0), frame(columns="abc"), frame(columns="p", seed=2)
    expected = fit([y, y + 1], [past] * 2, [KNOWN] * 2, [{"s": 1.0}, {"s": 2.0}]).predict()
    for a, b in (
        (np.array([1e-8, 1e8, 1]), np.array([0, -3e8, 1e9])),
        (10 ** rng.uniform(-8, 8, 3), 0),
    ):
        statics = [{"s": 1e9 + 1e-3}, {"s": 1e9 + 2e-3}]
        scaled = fit([a * y + b, a * (y + 1) + b], [1e-7 * past] * 2, [1e9 + KNOWN] * 2, statics)
        close((scaled.predict() - b) / a, expected, 1e-3)


@pytest.mark.parametrize(
    "loss", [{"loss": "mse"}, {"loss": "mse_mae"}, {"quantiles": (0.1, 0.5, 0.9)}], ids=str
)
def test_losses_weigh_series_alike_whatever_their_units(fit, loss):
    first, second = frame(), frame(seed=1, period=5)
    same, apart = fit([first, second], **loss), fit([first, 1e6 * second], **loss)
    read = type(same).quantiles if "quantiles" in loss else type(same).predict
    close(read(apart)[0], read(same)[0], 1e-3)
    close(read(apart)[1] / 1e6, read(same)[1], 1e-3)


@pytest.mark.parametrize("loss", ["mse", "mae", "mse_mae"])
def test_val_loss_is_in_deviations_and_ones_own_loss_in_the_datas_units(name, loss):
    train, held = 1000 * series(), 1000 * series(L + H, seed=3)
    for arguments in ({"loss": loss}, {"loss_fn": torch.nn.L1Loss()}):
        fitted = model(name, **arguments).fit(train, val_series=held)
        error = fitted.predict(H, held[:L]).values() - held[L:].values()
        z = error / held.values().std(0)
        expected = {"mse": z**2, "mae": abs(z), "mse_mae": z**2 + abs(z) / 2}[loss]
        expected = abs(error) if "loss_fn" in arguments else expected
        assert fitted.trainer.callback_metrics["val_loss"] == pytest.approx(expected.mean(), 1e-4)


@pytest.mark.parametrize("instance_norm", [True, False])
def test_a_constant_is_forecast_as_that_constant(fit, instance_norm):
    y = frame(columns="a").assign(constant=0.1, zero=0.0)
    fitted = fit(y, future=KNOWN, use_reversible_instance_norm=instance_norm)
    close(fitted.predict(2 * H)[0, :, 1:], [[0.1, 0]] * 2 * H, 1e-12)


def test_flat_windows_and_flat_members_harm_nothing(fit):
    spikes = frame(columns="a") * 0
    spikes.iloc[[3, 25, 26, 50]] = 40.0
    fitted = fit([spikes, spikes * 0 + 7], quantiles=(0.1, 0.5, 0.9), n_epochs=2)
    close(fitted.quantiles()[0], 0, 4)
    close(fitted.quantiles()[1], 7, 1e-12)


def test_any_mix_of_dtypes(fit):
    y, known = (100 * frame()).round(), (100 * KNOWN).round()
    expected = fit(y, future=known).predict()
    mixed = fit(y.astype(np.float32), future=known.astype(int))
    close(mixed.predict(), expected, 0.01)
    close(mixed.predict(y=y.astype(int), future=known.astype(np.float32)), expected, 0.01)
    assert {p.dtype for p in mixed.module.parameters()} == {torch.float32}


def test_nan_is_a_gap(fit):
    for seed in range(2):
        rng, clean = np.random.default_rng(seed), frame(204, noise=0.02)
        y, past, known = (
            x.mask(rng.random(x.shape) < 0.04)
            for x in (clean[:200], frame(200, "p", 5), frame(204, "u", 6))
        )
        y.iloc[: 20 * seed], y.iloc[90:115, 0], y.iloc[-3, 1] = np.nan, np.nan, np.nan
        close(fit(y, past, known, **STARTED).predict()[0], clean[200:], 0.5)


def test_a_gap_is_flagged_and_not_just_filled(fit):
    y = frame()
    y.iloc[-3] = np.nan
    fitted = fit(y.mask(np.arange(80)[:, None] % 9 == np.zeros(2)))
    assert np.abs(fitted.predict(y=y) - fitted.predict(y=y.interpolate())).max() > 1e-6


def test_a_long_gap_falls_back_on_the_last_observation(fit):
    y = frame() + 50
    fitted, silent = fit(y), y.copy()
    silent.iloc[-2 * L :, 0] = np.nan
    close(fitted.predict(y=silent)[0, :, 0], silent["a"].dropna().iloc[-1], 0.1)
    with pytest.raises(ValueError, match=r"no observation in series 0, column 'a'"):
        fitted.predict(y=silent.assign(a=np.nan))


@pytest.mark.parametrize("role", ["y", "past", "future"])
def test_inf_is_refused_by_column_and_time(fit, role):
    data = {"y": frame(), "past": frame(columns="pq"), "future": KNOWN}
    fitted, wrong = fit(**data), data[role].copy()
    wrong.iloc[75, 1] = -np.inf
    where = rf"inf in .*column '{wrong.columns[1]}' at 2020-03-16"
    with pytest.raises(ValueError, match=where):
        fit(**{**data, role: wrong})
    with pytest.raises(ValueError, match=where):
        fitted.predict(**{role: wrong})


def test_a_missing_static_covariate_is_refused(fit):
    with pytest.raises(ValueError, match=r"Static covariate 'size' of series 1"):
        fit([frame(), frame()], static=[{"size": 1.0}, {"size": np.nan}])


def test_a_missing_weight_is_refused(name):
    weight = np.ones((80, 1))
    weight[40] = np.nan
    with pytest.raises(ValueError, match=r"nan in `sample_weight` of series 0.*2020-02-10"):
        model(name).fit(series(), sample_weight=series(columns="w").with_values(weight))


def test_divergence_raises(fit):
    with pytest.raises(FloatingPointError, match="learning rate"):
        fit(frame(), lr=1e30, loss="mse", n_epochs=3)


def test_no_forecast_is_silently_not_finite(fit):
    fitted = fit(frame())
    for weight in fitted.module.parameters():
        weight.data.fill_(np.inf)
    with pytest.raises(FloatingPointError, match="series 0"):
        fitted.predict()


def test_nothing_after_the_origin_changes_a_forecast(name):
    y, past = frame(), frame(columns="p", seed=4)
    y.iloc[57:62], past.iloc[45:63] = np.nan, np.nan
    fitted = model(name).fit(series()[:40], past_covariates=series(columns="p"))

    def first_forecast(y, past):
        y, past = (TimeSeries.from_dataframe(x) for x in (y, past))
        return fitted.historical_forecasts(
            y, past, start=60, forecast_horizon=H, retrain=False, last_points_only=False
        )[0].values()

    later = pd.Series(np.arange(80) >= 60, y.index)
    close(
        first_forecast(y.mask(later, 1e6, axis=0), past.mask(later, -1e6, axis=0)),
        first_forecast(y, past),
        1e-6,
    )


def test_covariates_beyond_the_training_data_do_not_enter_its_statistics(fit):
    wild = KNOWN.copy()
    wild.iloc[80 + H :] = 1e9
    close(fit(frame(), future=wild).predict(), fit(frame(), future=KNOWN).predict(), 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SeasonalAttention"])
@pytest.mark.every_architecture
def test_a_past_covariate_that_runs_ahead_is_used_and_an_idle_one_is_not(fit):
    past = frame(500, "pq", noise=9) / 9
    y = frame(500, "a").add(past["p"].shift(6, fill_value=0), axis=0)
    fitted = fit(y[:400], past[:400], n_epochs=None)
    assert fitted.module.network.refiner.leads.tolist() == [6, 1]
    ends = range(400, 496, 4)
    errors = [fitted.predict(y=y[:n], past=past[:n])[0] - y[n : n + 4].to_numpy() for n in ends]
    assert np.abs(errors).mean() < 0.4  # Without the covariate it is 0.8, and at best 0.08.
