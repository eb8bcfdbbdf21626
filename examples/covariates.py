"""Calendar, lagged, planned and static covariates together, on generated shop sales with gaps."""

import numpy as np
import pandas as pd
from darts import TimeSeries
from darts.metrics import mae

from ts_plugins.darts import ITransformerModel

rng, days = np.random.default_rng(0), pd.date_range("2022-01-01", periods=730)
sales, searches, promotions = [], [], []
for shop, size, lift in (("centre", 900, 0.6), ("harbour", 40, 0.2), ("airport", 5000, 0.4)):
    searched, promoted = rng.normal(size=len(days)), rng.random(len(days)) < 0.1
    demand = 1 + 0.3 * (days.dayofweek >= 5) + 0.1 * np.roll(searched, 7) + lift * promoted
    sold = size * (demand + 0.03 * rng.normal(size=len(days)))
    sold[rng.random(len(days)) < 0.05] = np.nan
    sales.append(TimeSeries(days, sold, static_covariates=pd.Series({"shop": shop})))
    searches.append(TimeSeries(days, searched))
    promotions.append(TimeSeries(days, promoted))

calendar = {"cyclic": {"future": ["dayofweek"]}}
for label, covariates, encoders in (
    ("sales alone", {}, None),
    ("with covariates", {"past_covariates": searches, "future_covariates": promotions}, calendar),
):
    model = ITransformerModel(28, 7, add_encoders=encoders, random_state=0)
    model.fit([shop[:600] for shop in sales], verbose=False, **covariates)
    errors = model.backtest(
        sales, start=600, forecast_horizon=7, retrain=False, metric=mae, **covariates
    )
    print(f"{label:16} MAE by shop: {np.round(errors, 1)}")
