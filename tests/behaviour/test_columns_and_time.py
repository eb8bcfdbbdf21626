"""Column order, lengths, horizons and time axes."""

import numpy as np
import pandas as pd
import pytest
from darts import TimeSeries
from darts.utils.timeseries_generation import linear_timeseries

from tests.helpers import (
    STARTED,
    H,
    L,
    at_linear_start,
    close,
    config_fields,
    forecaster,
    frame,
    model,
    panel,
    series,
    tiny,
)
from ts_plugins.distributions import paths


def mixing(name):
    return {"channel_independent": False} if "channel_independent" in config_fields(name) else {}


def test_columns_in_another_order_give_the_same_forecast(fit, name):
    rng, y = np.random.default_rng(0), frame(columns="abc") * [1, 10, 100]
    data = {
        "y": [y, y + 1],
        "past": [frame(columns="pq", seed=1) * [1, 10]] * 2,
        "future": [frame(90, "uv", seed=2) * [1, 10]] * 2,
        "static": [{"s": 1.0, "t": "x"}, {"s": 2.0, "t": "y"}],
    }
    fitted = fit(**data, **mixing(name))
    expected = fitted.predict()
    flipped = {role: [x.iloc[:, ::-1] for x in data[role]] for role in ("past", "future")}
    flipped["static"] = [dict(reversed(row.items())) for row in data["static"]]
    for order in (rng.permutation(3) for _ in range(3)):
        shuffled = [x.iloc[:, order] for x in data["y"]]
        close(fitted.predict(y=shuffled, **flipped), expected[..., order])

    mixed = {role: [data[role][0], each[1]] for role, each in flipped.items()}
    refitted = fit([y, (y + 1)[["c", "a", "b"]]], **mixed, **mixing(name))
    close(refitted.predict(**data), expected)


def test_other_names_go_by_position_and_a_misplaced_name_is_refused(fit):
    y = frame() * [1, 10]
    fitted = fit(y)
    close(fitted.predict(y=y.set_axis(["x", "z"], axis=1)), fitted.predict())
    with pytest.raises(ValueError, match=r"\['b', 'x'\].*\['a', 'b'\]"):
        fitted.predict(y=y.set_axis(["b", "x"], axis=1))


def test_statics_of_each_column_follow_their_column(name):
    statics = pd.DataFrame({"size": [1.0, 5.0]})
    y = series().with_static_covariates(statics)
    fitted = model(name, **mixing(name)).fit(y)
    flipped = TimeSeries.from_dataframe(frame()[["b", "a"]], static_covariates=statics[::-1])
    close(fitted.predict(H, flipped).values()[:, ::-1], fitted.predict(H).values())


@pytest.mark.every_architecture
def test_another_step_length_is_transfer_unless_there_is_a_cycle(name):
    hourly = TimeSeries(pd.date_range("2021", periods=80, freq="h"), series().values())
    fitted = model(name).fit(series())
    close(fitted.predict(H, hourly).values(), fitted.predict(H).values())
    if "cycle_length" in config_fields(name):
        with pytest.raises(ValueError, match="cycle_length"):
            model(name, cycle_length=6).fit(series()).predict(H, hourly)


INDEXES = {
    "range": pd.RangeIndex(5, 69),
    "integer step": pd.RangeIndex(-7, 185, 3),
    "period": pd.period_range("2015-01", periods=64, freq="M"),
    "quarter": pd.period_range("2001Q1", periods=64, freq="Q"),
    "business day": pd.bdate_range("2021-01-04", periods=64),
    "week": pd.date_range("2021-01-03", periods=64, freq="W"),
    "zoned hour": pd.date_range("2021-10-28 15:00", periods=64, freq="h", tz="Europe/Berlin"),
    "zoned day": pd.date_range("2021-01-26", periods=64, freq="D", tz="Europe/Berlin"),
    "zoned six hours": pd.date_range("2021-03-15", periods=64, freq="6h").tz_localize(
        "Europe/Berlin"
    ),
    "month start": pd.date_range("2015-01", periods=64, freq="MS"),
    "mid-month": pd.date_range("2015-01-15", periods=64, freq=pd.DateOffset(months=1)),
    "month end": pd.date_range("2015-01", periods=64, freq="ME", unit="s"),
    "elapsed": pd.timedelta_range(0, periods=64, freq="15min"),
    "two days": pd.date_range("2021-01-01", periods=64, freq="2D"),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_sktime_keeps_the_index_and_reads_missing_rows_as_gaps(name, kind):
    index, rng = INDEXES[kind].rename("when"), np.random.default_rng(len(kind))
    y = frame(60).set_axis(index[:60])
    absent = np.isin(np.arange(60), rng.choice(np.arange(1, 59), 6))
    cycle = {"cycle_length": 6} if "cycle_length" in config_fields(name) else {}
    expected = (
        forecaster(name, **cycle).fit(y.mask(absent[:, None] & [True, True])).predict([1, 2, 3, 4])
    )
    fitted = forecaster(name, **cycle).fit(
        y[~absent], fh=index[60:] if index.dtype.kind not in "im" else [1, 2, 3, 4]
    )
    for forecast in (expected, fitted.predict(), fitted.predict([1, 2, 3, 4])):
        assert forecast.index.equals(index[60:])
        assert (forecast.index.dtype, forecast.index.name) == (index.dtype, "when")
        close(forecast, expected)


def test_a_member_continues_from_its_own_last_row_and_duplicates_are_refused(name):
    y, short = frame(), frame(seed=1)[:77]
    for member in (short, short.reindex(y.index)):
        fitted = forecaster(name).fit(panel([y, member]))
        forecast = fitted.predict([1, 2]).loc[1]
        assert forecast.index[0] == member.index[-1] + pd.Timedelta(days=1)
        close(forecast, fitted.model_.predict(2, TimeSeries.from_dataframe(member)).values())
    with pytest.raises(ValueError, match=r"duplicate rows for 2020-01-06"):
        forecaster(name).fit(pd.concat([y, y[5:6]]).sort_index())


def test_any_horizon_works_after_one_fit(name):
    y, X = frame(), frame(100, "u", seed=1)
    fitted = forecaster(name).fit(y, X[:80], fh=[1, 2])
    long = fitted.predict(range(1, 12), X[80:])
    close(fitted.predict([2, 7, 11], X[80:]), long.iloc[[1, 6, 10]])
    close(fitted.predict(X.index[[80, 88]], X[80:]), long.iloc[[0, 8]])
    close(fitted.predict(pd.to_timedelta([2, 7], "D"), X[80:]), long.iloc[[1, 6]])
    held = X[80 : 80 + H].copy()
    held.iloc[2:] = held.iloc[1]
    close(fitted.predict([1, 2], X[80:82]), fitted.predict([1, 2], held))
    assert len(fitted.predict([1, 3], X.iloc[[80, 82]])) == 2
    with pytest.raises(ValueError, match="`X` has no row for 2020-03-23"):
        fitted.predict([1, 3], X[80:82])


def test_horizons_that_cannot_work_name_the_chunk(fit, name):
    with pytest.raises(ValueError, match="output_chunk_length"):
        fit(frame(), past=frame(columns="p")).predict(H + 1)
    with pytest.raises(ValueError, match="output_chunk_length"):
        model(name, output_chunk_shift=2).fit(series()).predict(H + 1)


def test_any_lengths_work(fit):
    lengths = [(1, 1), (2, 7), *np.random.default_rng(0).integers(1, 15, (2, 2)).tolist()]
    for context, horizon in lengths:
        y = frame(context + horizon + context % 3)
        forecast = fit(y, future=frame(60, "u"), context=context, horizon=horizon).predict(
            horizon + 2
        )
        assert forecast.shape == (1, horizon + 2, 2)
        assert np.abs(forecast).max() < 1e3


IMPOSSIBLE = [
    {"d_model": 0},
    {"dropout": 1.5},
    {"nhead": 3},
    {"activation": "tanh"},
    {"label_length": L + 1},
    {"patch_stride": 99},
    {"moving_average": -1},
    {"loss": "huber"},
    {"n_epochs": 2.5},
    {"linear_skip": "no"},
    {"batch_size": 0},
]


@pytest.mark.every_architecture
def test_impossible_settings_are_refused_by_name(name):
    general = {"loss", "n_epochs", "batch_size", *tiny(name, linear_skip=True)}
    cases = [case for case in IMPOSSIBLE if set(case) <= config_fields(name) | general]
    cases += [{"nhead": 8}] if name == "RoPETransformer" else []
    for case in cases:
        with pytest.raises(ValueError, match=next(iter(case))):
            model(name, **case)
        unfitted = forecaster(name, **case)
        with pytest.raises(ValueError, match=next(iter(case))):
            unfitted.fit(frame())
        assert not unfitted.is_fitted
    with pytest.raises(ValueError, match="input_chunk_length"):
        model(name, 0)


@pytest.mark.every_architecture
def test_every_input_can_affect_the_forecast(fit):
    y, past = [frame(), frame(seed=1)], [frame(columns="p", seed=2)] * 2
    future = [frame(90, "u", seed=3) > 0] * 2
    static = [
        {"size": 1.0, "id": "north", "open": True},
        {"size": 2.0, "id": "south", "open": False},
    ]
    fitted = fit(y, past, future, static)
    flipped = future[0].copy()
    flipped.iloc[81] ^= True
    changes = [{"past": [-x for x in past]}, {"future": [flipped] * 2}]
    for change in ({"size": 1.5}, {"id": "never seen"}, {"open": False}):
        changes.append({"static": [static[0] | change, static[1]]})
    for change in changes:
        assert np.abs(fitted.predict(**change) - fitted.predict())[0].max() > 1e-6, change


def test_statics_can_be_left_out(name):
    table = pd.concat([frame(seed=i).assign(shop=f"s{i}") for i in range(2)]).reset_index()
    shops = TimeSeries.from_group_dataframe(table, "shop", time_col="index")
    bare = [s.with_static_covariates(None) for s in shops]
    ignoring, using = (model(name, use_static_covariates=use).fit(shops) for use in (False, True))
    close(
        ignoring.predict(H, shops[0]).values(), model(name).fit(bare).predict(H, bare[0]).values()
    )
    assert using.predict(H, shops[1]).static_covariates["shop"].item() == "s1"


def test_text_columns_of_x_are_encoded(name):
    X = frame(90, "u").assign(sky=np.resize(["sun", "rain", None, "sun", "fog"], 90))
    fitted = forecaster(name).fit(frame(), X)
    categorical = forecaster(name).fit(frame(), X.astype({"sky": "category"}))
    close(categorical.predict([1, 2]), fitted.predict([1, 2]))
    assert not np.allclose(
        fitted.predict([1, 2], X[80:].assign(sky="hail")), fitted.predict([1, 2])
    )


@pytest.mark.parametrize(("context", "horizon"), [(2, 5), (5, 2), (4, 4)])
@pytest.mark.parametrize("covariates", [False, True])
@pytest.mark.the_seven
def test_a_long_forecast_continues_a_ramp(name, context, horizon, covariates):
    ramp = linear_timeseries(0, 99, length=100)
    given = (
        {"past_covariates": ramp[: 73 - horizon], "future_covariates": ramp[:73]}
        if covariates
        else {}
    )
    fitted = at_linear_start(
        model(name, context, horizon, n_epochs=0, **STARTED).fit(ramp[:60], **given)
    )
    for roll_size in range(1, horizon + 1):
        close(fitted.predict(13, roll_size=roll_size).values(), ramp[60:73].values(), 1e-3)
        close(fitted.predict(1, roll_size=roll_size).values(), [[60]], 1e-3)


@pytest.mark.every_architecture
def test_each_chunk_of_a_long_forecast_gets_its_own_covariates_and_phase(name, monkeypatch):
    cycle = {"cycle_length": 5} if "cycle_length" in config_fields(name) else {}
    y, given = (
        series(),
        {"past_covariates": series(99, "p", 1), "future_covariates": series(99, "u", 2)},
    )
    fitted = model(name, **cycle).fit(y, **given)
    fitted.model.network.effects.set_extra_state({})  # Their unit would follow the longer history.
    # Later chunks would be pulled towards the series' mean, which a new forecast is not.
    monkeypatch.setattr(paths, "returning", paths.unchanged)
    forecast = fitted.predict(3 * H, roll_size=2, show_warnings=False)
    for done in (2, 2 * H):
        continued = fitted.predict(2, y.append(forecast[:done])[7:])
        close(continued.values(), forecast[done : done + 2].values())


@pytest.mark.parametrize("freq", ["s", "7min", "h", "D", "3D", "B", "W", "MS"])
@pytest.mark.parametrize("unit", ["s", "ns"])
def test_series_that_end_at_different_times_each_continue_their_own_axis(freq, unit):
    fitted, values = model("PatchTST", n_epochs=0).fit(series()), frame(L).to_numpy()
    starts = "1965-03-01", "1965-03-01 00:00:30", "2020-01-01"
    axes = [pd.date_range(start, periods=100, freq=freq, unit=unit) for start in starts]
    spans = [axis[i : i + L + H] for axis in axes for i in range(0, 80, 3)]
    forecasts = fitted.predict(H, [TimeSeries(span[:L], values) for span in spans])
    for forecast, span in zip(forecasts, spans, strict=True):
        assert forecast.time_index.equals(span[L:])
        assert forecast.freq == span.freq
