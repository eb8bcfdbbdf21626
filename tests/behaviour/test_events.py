"""Events, rare orders and long horizons, at the default sizes and with the default training."""

import numpy as np
import pandas as pd
import pytest

import ts_plugins.sktime
from tests.helpers import OTHERS

pytestmark = pytest.mark.slow


@pytest.fixture(params=[*OTHERS, "PatchTST"])
def default(request):
    cls = getattr(ts_plugins.sktime, f"{request.param}Forecaster")
    return cls(quantiles=(0.1, 0.9), random_state=0, verbose=False)


def daily(values):
    return pd.Series(np.asarray(values, float), pd.date_range("2020", periods=len(values)))


def shop(rows):
    week = np.resize([100.0, 100, 100, 100, 110, 130, 120], rows)
    return daily(week + np.random.default_rng(0).normal(0, 3, rows))


def test_a_promotion_that_has_ended_is_not_forecast_again(default):
    y = shop(745)
    y.iloc[730:735] = 300
    default.fit(y[:730], fh=range(1, 8)).update(y[730:738])
    assert (default.predict() - y[738:]).abs().mean() < 20


def test_the_interval_of_a_young_event_spans_its_end_and_its_lasting(default):
    y = shop(367) * np.where(np.arange(367) < 364, 1, 3)
    low, high = default.fit(y, fh=range(1, 15)).predict_interval(coverage=0.8).to_numpy().T
    assert low[-1] < 200 < 250 < high[0]


def test_rare_orders_are_demand(default):
    y = np.zeros(730)
    y[[100, 350, 600]] = 40, 55, 50
    assert 1 < default.fit(daily(y), fh=range(1, 31)).predict().sum() < 30  # Their mean gives 6.


def test_a_steady_season_stays_in_its_range_for_200_chunks(default):
    y = daily(50 + 10 * np.sin(np.arange(300) * 2 * np.pi / 7) + shop(300).diff(7).fillna(0) / 2)
    assert default.fit(y, fh=range(1, 8)).predict(range(1, 1401)).between(35, 65).all()


def test_spikes_are_hardly_followed_where_none_has_lasted():
    rng = np.random.default_rng(0)
    y = daily(100 * rng.lognormal(0, 0.3, 730) * np.where(rng.random(730) < 0.05, 4, 1))
    forecaster = ts_plugins.sktime.SeasonalAttentionForecaster(loss="mae", random_state=0)
    y.iloc[-2:] = 500
    forecaster.fit(y[:-2], fh=range(1, 5)).update(y[-2:], update_params=False)
    assert forecaster.predict().mean() < 225
