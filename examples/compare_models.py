"""Backtest all seven models, with default settings, on monthly sea surface temperatures."""

import time

from darts import TimeSeries
from darts.metrics import mae
from darts.models import NaiveSeasonal
from statsmodels.datasets import elnino

from ts_plugins import darts

series = TimeSeries.from_values(elnino.load_pandas().data.iloc[:, 1:].to_numpy().ravel())
split = len(series) * 4 // 5
backtest = {"start": split, "forecast_horizon": 12, "metric": mae}
print(f"{'seasonal naive':22} MAE {NaiveSeasonal(12).backtest(series, **backtest):.3f}")

for model_class in darts.NetworkModel.__subclasses__():
    start = time.perf_counter()
    model = model_class(36, 12, random_state=0).fit(series[:split], verbose=False)
    error = model.backtest(series, retrain=False, **backtest)
    print(f"{model_class.__name__:22} MAE {error:.3f} in {time.perf_counter() - start:.0f} s")
