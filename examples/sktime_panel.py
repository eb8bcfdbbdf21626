"""Tune an sktime pipeline on a panel of quarterly US series, with one network for all of them."""

import pandas as pd
from sktime.forecasting.model_selection import ForecastingGridSearchCV
from sktime.performance_metrics.forecasting import MeanAbsolutePercentageError
from sktime.split import SingleWindowSplitter
from sktime.transformations.boxcox import LogTransformer
from statsmodels.datasets import macrodata

from ts_plugins.sktime import PatchTSTForecaster

table = macrodata.load_pandas().data[["realgdp", "realcons", "realinv", "realgovt", "realdpi"]]
table.index = pd.period_range("1959Q1", periods=len(table), freq="Q")
y = table.unstack().rename_axis(["account", "quarter"]).to_frame("dollars")

forecaster = PatchTSTForecaster(patch_length=4, patch_stride=2, random_state=0, verbose=False)
search = ForecastingGridSearchCV(
    LogTransformer() * forecaster,
    SingleWindowSplitter(fh=[1, 2, 3, 4]),
    {"input_chunk_length": [8, 24], "loss": ["mae", "mse"]},
    scoring=MeanAbsolutePercentageError(),
    backend=None,
).fit(y, fh=[1, 2, 3, 4])

print(f"Best: {search.best_params_}, with a MAPE of {search.best_score_:.1%}")
print(search.predict()["dollars"].unstack("account").round())
