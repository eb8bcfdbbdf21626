"""A job that runs each night: load, update, forecast, explain and save.

The data is six days of Great Britain's half-hourly solar generation, from Sheffield Solar.
"""

from pathlib import Path

import pandas as pd
from sktime.base import load
from sktime.datasets import load_solar

from ts_plugins.explain import explain
from ts_plugins.sktime import AutoEnsembleForecaster

FILE = Path("solar.zip")


def nightly(today: pd.Series) -> None:
    forecaster = load(FILE)
    forecaster.update(today)  # The intervals learn from today's errors, and the networks its rows.
    tomorrow = forecaster.predict()
    peak = tomorrow.idxmax()
    low, high = forecaster.predict_interval(coverage=0.8).loc[peak]
    print(f"Peak at {peak:%d %b %H:%M}: {tomorrow[peak]:.2f}, between {low:.2f} and {high:.2f}")
    explanation = explain(forecaster)
    print(explanation.effects.loc[[peak]].round(3), end="\n\n")
    explanation.plot().savefig(f"solar {peak:%Y-%m-%d}.png")
    forecaster.save(FILE.stem)


y = load_solar(api_version=None)
forecaster = AutoEnsembleForecaster(
    n_members=2,
    quantiles=(0.1, 0.9),
    add_encoders={"cyclic": {"future": ["hour"]}},
    random_state=0,
    verbose=False,
)
forecaster.fit(y[:"2021-05-04"], fh=range(1, 49)).save(FILE.stem)
print(forecaster.leaderboard_[["validation_error", "weight"]].round(2), end="\n\n")

for day in ("2021-05-05", "2021-05-06"):
    nightly(y[day])
