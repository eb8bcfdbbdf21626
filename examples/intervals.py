"""Prediction intervals in both hosts. Draws intervals.png."""

import matplotlib.pyplot as plt
from darts import TimeSeries
from darts.utils.likelihood_models.torch import GaussianLikelihood
from statsmodels.datasets import co2

from ts_plugins.darts import PatchTSTModel
from ts_plugins.sktime import PatchTSTForecaster

y = co2.load_pandas().data["co2"]
train, test = y[:-104], y[-104:]

model = PatchTSTModel(156, 104, likelihood=GaussianLikelihood(), random_state=0)
paths = model.fit(TimeSeries.from_series(train), verbose=False).predict(104, num_samples=500)
low, high = paths.quantile([0.1, 0.9]).values().T
print(f"Darts: the 80% interval covers {test.between(low, high).mean():.0%} of two years")

forecaster = PatchTSTForecaster(156, quantiles=(0.1, 0.5, 0.9), random_state=0, verbose=False)
forecaster.fit(train, fh=range(1, 105))
low, high = forecaster.predict_interval(coverage=0.8).to_numpy().T
print(f"sktime: the 80% interval covers {test.between(low, high).mean():.0%} of two years")

figure, ax = plt.subplots(figsize=(9, 3), layout="constrained")
ax.plot(y[-260:], color="0.3", linewidth=1, label="observed")
ax.plot(forecaster.predict(), color="C1", label="forecast")
ax.fill_between(test.index, low, high, color="C1", alpha=0.25, linewidth=0, label="80% interval")
ax.set(title="Weekly CO2 at Mauna Loa, forecast two years ahead by PatchTST", ylabel="ppm")
ax.legend(frameon=False, loc="upper left", ncols=3)
figure.savefig("intervals.png")
