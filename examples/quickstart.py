"""Forecast weekly CO2 at Mauna Loa, raw and with its gaps, through Darts and through sktime."""

import matplotlib.pyplot as plt
import numpy as np
from darts import TimeSeries
from darts.metrics import mae
from sktime.forecasting.model_evaluation import evaluate
from sktime.forecasting.naive import NaiveForecaster
from sktime.performance_metrics.forecasting import MeanAbsoluteError
from sktime.split import ExpandingWindowSplitter
from statsmodels.datasets import co2

from ts_plugins.darts import PretrainedTransformerModel
from ts_plugins.sktime import PretrainedTransformerForecaster

y = co2.load_pandas().data["co2"]
split = len(y) - 10 * 26
print(f"{len(y)} weeks, {y.isna().sum()} of them missing. MAE in ppm of ten half-year forecasts:")

series = TimeSeries.from_series(y)
model = PretrainedTransformerModel(output_chunk_length=26, n_epochs=0)  # It trains nothing.
model.fit(series[:split], verbose=False)
error = model.backtest(
    series, start=split, forecast_horizon=26, stride=26, retrain=False, metric=mae
)
print(f"  untrained, in Darts   {error:.2f}")

folds = ExpandingWindowSplitter(fh=np.arange(1, 27), initial_window=split, step_length=26)
ours = PretrainedTransformerForecaster(quantiles=(0.1, 0.9), random_state=0, verbose=False)
forecasters = {"trained, in sktime": ours, "same week last year": NaiveForecaster(sp=52)}
for name, forecaster in forecasters.items():
    strategy = "no-update_params" if forecaster is ours else "refit"
    scores = evaluate(forecaster, folds, y, strategy=strategy, scoring=MeanAbsoluteError())
    print(f"  {name:21} {scores['test_MeanAbsoluteError'].mean():.2f}")

ours.fit(y[:-52], fh=range(1, 53))
bounds = ours.predict_interval(coverage=0.8)
shown = y[-208:].plot(label="CO2 in ppm", figsize=(8, 4))
ours.predict().plot(label="forecast")
shown.fill_between(bounds.index, *bounds.to_numpy().T, alpha=0.3, color="C1", label="80% interval")
shown.legend()
plt.savefig("quickstart.png")
print("The last year's forecast is in quickstart.png.")
