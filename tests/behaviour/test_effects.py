"""The effects of known covariates and of the calendar, which a fit solves before it trains."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from darts import TimeSeries
from darts.utils.likelihood_models.torch import QuantileRegression

from tests.helpers import H, close, forecaster, model, panel

DAYS = pd.date_range("2021-01-01", periods=1200)
FH = list(range(1, H + 1))


def solved(y, X=None, **arguments):
    return forecaster("PretrainedTransformer", 28, n_epochs=0, **arguments).fit(y, X, fh=FH)


def noise(seed=0, rows=400):
    return pd.Series(np.random.default_rng(seed).normal(size=rows), DAYS[:rows])


def test_a_price_cut_means_the_same_on_cheap_dear_and_new_items():
    rng, items = np.random.default_rng(0), []
    for usual, first in ((1, 0), (5, 0), (30, 0), (8, 297)):
        price = np.r_[rng.choice([0.7, 1, 1, 1.1], 297), np.ones(3 + H)]
        sales = rng.poisson(2000 / usual**0.5 * price**-2)
        items.append(pd.DataFrame({"y": sales, "price": usual * price}, DAYS[: 300 + H])[first:])
    table = panel(items)
    past = table.index.get_level_values("time") < DAYS[300]
    fitted, plan = solved(table[past][["y"]], table[past][["price"]]), table[~past][["price"]]
    close(fitted.predict(X=0.75 * plan) / fitted.predict(X=plan), 0.75**-2, 0.1)


def test_a_rare_campaign_has_its_effect():
    X = (100 + 5 * noise()).mask(np.isin(np.arange(400), [90, 200, 310, 398]), 1000)
    y = 50 + 0.5 * X + 2 * noise(1)
    close(solved(y[:396], X[:396]).predict(X=X[396:]) / y[396:], 1, 0.1)


def test_beyond_its_range_an_effect_holds_and_the_interval_widens():
    X = (10 + 0.1 * noise().clip(-2, 2)).to_frame("price")
    X.iloc[-H:, 0] = [10, 9.6, 9, 5]
    fitted = solved((300 - 20 * X["price"] + noise(1))[:-H], X[:-H], quantiles=(0.1, 0.9))
    close(fitted.predict(X=X[-H:]), [100, 108, 108, 108], 1)
    widths = fitted.predict_interval(X=X[-H:]).diff(axis=1).iloc[:, 1].to_numpy()
    assert widths[3] > widths[2] > 3 * widths[0]


def test_a_closed_day_sells_nothing():
    X = (noise() > -1.5).to_frame("open")
    X.iloc[-H - 2 :, 0] = [False, False, True, False, True, True]
    y = X["open"] * (500 + 20 * noise(1))
    fitted = solved(y[:-H], X[:-H], quantiles=(0.1, 0.9))
    close(fitted.predict(X=X[-H:]), [500, 0, 500, 500], 15)
    close(fitted.predict_interval(X=X[-H:]).iloc[1], 0, 1e-6)


@pytest.mark.parametrize(
    ("days", "peak"),
    [(DAYS.day == 1, "2024-03-01"), (DAYS.strftime("%m%d") == "0214", "2024-02-14")],
)
def test_a_day_of_the_month_or_year_comes_on_its_date(days, peak):
    y = 100 + 80 * days + 3 * noise(rows=1200)
    forecast = solved(y[: pd.Timestamp(peak) - pd.Timedelta(days=3)]).predict()
    close(forecast, [100, 100, 180, 100], 8)


@pytest.mark.parametrize("skewed", [False, True])
def test_noise_has_no_calendar(skewed):
    for seed in range(6):
        y = noise(seed, 600) ** 2 if skewed else noise(seed, 1200)
        assert solved(y).model_.model.network.effects.kinds is None


@pytest.mark.slow
def test_an_onnx_file_has_the_effects_and_the_mean():
    X = 1.0 * (noise(1, 1200) > 1)
    y = (100 + 80 * (DAYS.day == 1) + 3 * noise(rows=1200)) * (1 + X)
    y, likelihood = y[:"2024-02-27"], QuantileRegression([0.1, 0.5, 0.9])
    fitted = model("SeasonalAttention", likelihood=likelihood, n_epochs=0)
    fitted.fit(TimeSeries.from_series(y), future_covariates=TimeSeries.from_series(X))
    fitted.to_onnx("m.onnx")
    columns, end = X.to_numpy()[None, :, None], len(y)
    inputs = {
        "past_target": y.to_numpy()[None, :, None],
        "historic_future_covariates": columns[:, :end],
        "future_covariates": columns[:, end : end + H],
        "dates": DAYS.to_numpy()[None, end - fitted.input_chunk_length : end + H]
        .astype("M8[D]")
        .astype(int),
    }
    quantiles, mean = onnxruntime.InferenceSession("m.onnx").run(["prediction", "point"], inputs)
    close(quantiles[0, :, 0], fitted.predict(H, predict_likelihood_parameters=True).values(), 0.01)
    close(mean.ravel() / (1 + X[end : end + H]), [100, 100, 180, 100], 10)
