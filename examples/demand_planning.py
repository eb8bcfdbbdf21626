"""Plan a year of demand on a hierarchy, with forecasts that add up, and backtest the plan.

The catalogue is four real monthly series that the dependencies ship, aligned at their ends. The
prescriptions are intermittent, and the shampoo is new: the first fold sees one year of it.
"""

import warnings

import pandas as pd
from sktime.datasets import load_airline, load_PBS_dataset, load_shampoo_sales
from sktime.forecasting.naive import NaiveForecaster
from sktime.forecasting.reconcile import ReconcilerForecaster
from sktime.performance_metrics.forecasting import MeanAbsoluteError
from statsmodels.datasets import elec_equip

from ts_plugins.sktime import PatchTSTForecaster

warnings.filterwarnings("ignore", "Found elements in the index")  # The reconciler's own totals.

items = {
    ("pharmacy", "prescriptions"): load_PBS_dataset(),
    ("pharmacy", "shampoo"): load_shampoo_sales(),
    ("travel", "tickets"): load_airline(),
    ("travel", "equipment"): elec_equip.load_pandas().data.iloc[:, 0],
}
months = pd.period_range(end="2025-12", periods=144, freq="M")
sales = {key: y[-144:].set_axis(months[-len(y) :]).astype(float) for key, y in items.items()}
y = pd.concat(sales, names=["department", "item", "month"]).to_frame("sales").sort_index()

year = range(1, 13)
network = PatchTSTForecaster(patch_length=4, patch_stride=2, random_state=0, verbose=False)
planner = ReconcilerForecaster(network, method="wls_var")

month = y.index.get_level_values("month")
for name, forecaster in (("planner", planner), ("last year", NaiveForecaster(sp=12))):
    # The members differ in length, so the folds are cut by date and not by position.
    for cutoff in months[[-25, -13]]:
        forecast = forecaster.fit(y[month <= cutoff], fh=year).predict()
        scored = y.index.intersection(forecast.index)
        error = MeanAbsoluteError()(y.loc[scored], forecast.loc[scored])
        print(f"{name}, from {cutoff}: MAE {error:.1f}")

plan = planner.fit(y, fh=year).predict()
print(plan.groupby(["department", "item"]).sum().round())
