"""Plan a year of demand on a hierarchy, with forecasts that add up, and backtest the plan.

The data is the number of tourists in Australia, by purpose, state and kind of place: 56 series of
36 rows, which Darts downloads once. They repeat every four rows, and so are read as quarters.
"""

import warnings

import pandas as pd
from darts.datasets import AustralianTourismDataset
from sktime.forecasting.naive import NaiveForecaster
from sktime.forecasting.reconcile import ReconcilerForecaster
from sktime.performance_metrics.forecasting import MeanAbsoluteError

from ts_plugins.sktime import PretrainedTransformerForecaster

warnings.filterwarnings("ignore", "Found elements in the index")  # The reconciler's own totals.

table = AustralianTourismDataset().load().to_dataframe().filter(regex=" - .+ - ")
table.columns = table.columns.str.split(" - ", expand=True)
levels = ["state", "purpose", "place", "quarter"]
y = table.unstack().rename_axis(levels).sort_index().to_frame("tourists")
quarter, year = y.index.get_level_values("quarter"), range(1, 5)

network = PretrainedTransformerForecaster(seasons=[4], random_state=0, verbose=False)
planner = ReconcilerForecaster(network, method="wls_str")

errors = {}
for name, forecaster in (("planner", planner), ("last year", NaiveForecaster(sp=4))):
    for start in (28, 32):
        forecast = forecaster.fit(y[quarter < start], fh=year).predict()
        scored = y.index.intersection(forecast.index)
        errors[name, start] = MeanAbsoluteError()(y.loc[scored], forecast.loc[scored])
print(pd.Series(errors).unstack().rename_axis(columns="MAE from quarter").round(1))

plan = planner.fit(y, fh=year).predict()["tourists"]
print(plan.xs(("__total", "__total"), level=["purpose", "place"]).unstack().round())
