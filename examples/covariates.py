"""Calendar, lagged, planned and static covariates together, on generated shop sales with gaps.

Draws effects.png.
"""

import numpy as np
import pandas as pd
from darts import TimeSeries
from darts.metrics import mae
from darts.utils.likelihood_models.torch import QuantileRegression

from ts_plugins.darts import ITransformerModel
from ts_plugins.explain import explain

rng, days = np.random.default_rng(0), pd.date_range("2022-01-01", periods=730)
sales, searches, promotions = [], [], []
for shop, size, lift in (("centre", 900, 0.6), ("harbour", 40, 0.2), ("airport", 5000, 0.4)):
    searched, promoted = rng.normal(size=len(days)), rng.random(len(days)) < 0.1
    demand = 1 + 0.3 * (days.dayofweek >= 5) + 0.1 * np.roll(searched, 7) + lift * promoted
    sold = size * (demand + 0.03 * rng.normal(size=len(days)))
    sold[rng.random(len(days)) < 0.05] = np.nan
    sales.append(
        TimeSeries(days, sold, components=["sales"], static_covariates=pd.Series({"shop": shop}))
    )
    searches.append(TimeSeries(days, searched, components=["searches"]))
    promotions.append(TimeSeries(days, promoted, components=["promotion"]))

calendar, quantiles = {"cyclic": {"future": ["dayofweek"]}}, QuantileRegression([0.1, 0.5, 0.9])
for label, covariates, encoders in (
    ("sales alone", {}, None),
    ("with covariates", {"past_covariates": searches, "future_covariates": promotions}, calendar),
):
    model = ITransformerModel(28, 7, add_encoders=encoders, likelihood=quantiles, random_state=0)
    model.fit([shop[:600] for shop in sales], verbose=False, **covariates)
    errors = model.backtest(
        sales,
        start=600,
        forecast_horizon=7,
        retrain=False,
        num_samples=100,
        metric=mae,
        **covariates,
    )
    print(f"{label:16} MAE by shop: {np.round(errors, 1)}")

# The week ahead has a promotion on its third day.
today = np.flatnonzero(promotions[0].values()[:-7])[-1] - 2
explanation = explain(model, sales[0][:today], searches[0], promotions[0])
print(explanation.effects.round())
explanation.plot().savefig("effects.png")
