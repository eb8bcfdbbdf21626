"""How a forecast moves with an event's length and size, and with the history's length.

A rule with a threshold would show as a step in one of the curves.
"""

from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from darts import TimeSeries

from .common import command_line
from .trials import new_forecaster

WEEK, NOISE, HORIZON = [100.0, 100, 100, 100, 110, 130, 120], 3, 7
# Each curve's event ended this many days before the origin.
ENDS = {"up to the origin": 0, "ended two days ago": 2}


class Case(NamedTuple):
    length: int = 3
    factor: float = 3
    rows: int = 365


SWEEPS = {
    "length": np.arange(1, 29),
    "factor": np.geomspace(0.05, 20, 61),
    "rows": np.array([35, 70, 140, 280, 360, 365, 370, 560, 725, 735, 1100]),
}


def shop(rows: int) -> pd.Series:
    """Daily sales, whose newest rows are the same for any number of them."""
    values = np.resize(WEEK, rows) + np.random.default_rng(0).normal(0, NOISE, rows)
    return pd.Series(values[::-1], pd.date_range(end="2024-06-30", periods=rows), name="y")


def deciles(model: Any, case: Case, end: int) -> np.ndarray:
    """(9,): the means over the horizon, as multiples of the usual level."""
    y = shop(case.rows)
    y.iloc[case.rows - end - case.length : case.rows - end] *= case.factor
    forecast = model.predict(HORIZON, TimeSeries.from_series(y), predict_likelihood_parameters=True)
    return forecast.values().mean(0) / np.mean(WEEK)


def draw(name: str, axes: np.ndarray) -> None:
    """The median and the 80% interval. A model is fitted on each length of clean history."""
    models = {
        rows: new_forecaster(name, {}).fit(shop(rows), fh=range(1, HORIZON + 1)).model_
        for rows in SWEEPS["rows"].tolist()
    }
    for ax, (swept, values) in zip(axes, SWEEPS.items(), strict=True):
        cases = [Case(**{swept: value}) for value in values.tolist()]
        for label, end in ENDS.items():
            q = np.stack([deciles(models[case.rows], case, end) for case in cases])
            ax.plot(values, q[:, 4], ".-", label=label)
            ax.fill_between(values, q[:, 0], q[:, -1], alpha=0.2)
        ax.set(title=name, xlabel=swept, xscale="linear" if swept == "length" else "log")
    axes[1].set_yscale("symlog", linthresh=2)
    axes[0].set_ylabel("next week over the usual level")
    axes[0].legend()


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    rows, columns = len(options.models), len(SWEEPS)
    figure, grid = plt.subplots(
        rows, columns, figsize=(4 * columns, 3 * rows), squeeze=False, layout="constrained"
    )
    for name, axes in zip(options.models, grid, strict=True):
        draw(name, axes)
    figure.suptitle("Unless swept: sales tripled for three days, in a year of history")
    figure.savefig(options.results / "cliffs.png", dpi=80)
