"""Default settings on raw series of many kinds: rolling-origin MAE over the ridge's."""

from typing import Any

import numpy as np
import pandas as pd
from darts import models
from darts.utils.likelihood_models.torch import QuantileRegression
from darts.utils.missing_values import fill_missing_values

from .common import (
    add_settings,
    backtest,
    build,
    command_line,
    linear_start,
    machine,
    ridge,
    seconds,
    show,
    truth,
)
from .series import Task, for_tuning, long, short, varied

SERIES = {"varied": varied, "short": short, "long": long}
PEERS = ["DLinear", "TiDE", "NHiTS", "neuralforecast PatchTST"]


def mae(task: Task, forecasts: np.ndarray) -> float:
    """Over the observed values at every origin of the last fifth."""
    return float(np.nanmean(np.abs(forecasts - truth(task.series, task.start, task.H))))


def score(task: Task, model: Any) -> float:
    """The error of a fitted model."""
    return mae(task, backtest(model, task.series, task.start, task.H))


def seasonal_naive(task: Task) -> float:
    """The error of repeating the last season."""
    lag = task.season * (1 + np.arange(task.H) // task.season)
    return mae(task, truth(task.series, task.start, task.H, lag=lag))


def peer(task: Task, name: str) -> float:
    """The error of a peer at its defaults, on standardised data with the gaps filled."""
    rows = task.series.values()[: task.start]
    mean, deviation = np.nanmean(rows), np.nanstd(rows)
    series = fill_missing_values((task.series - mean) / deviation).astype(np.float32)
    shared = {"random_state": 0, "pl_trainer_kwargs": {"devices": 1, "enable_progress_bar": False}}
    if name == "neuralforecast PatchTST":
        model = models.NeuralForecastModel(task.L, task.H, model="PatchTST", **shared)
    else:
        model = getattr(models, f"{name}Model")(task.L, task.H, **shared)
    model.fit(series[: task.start], verbose=False)
    return mae(task, mean + deviation * backtest(model, series, task.start, task.H))


def coverage(task: Task, name: str, arguments: dict[str, Any]) -> float:
    """The share of observations inside the nominal 80% interval."""
    model = build(name, task.L, task.H, likelihood=QuantileRegression([0.1, 0.5, 0.9]), **arguments)
    model.fit(task.series[: task.start])
    bounds = backtest(model, task.series, task.start, task.H, predict_likelihood_parameters=True)
    actual = truth(task.series, task.start, task.H)[..., 0]
    inside = (bounds[..., 0] <= actual) & (actual <= bounds[..., 2])
    return float(inside[~np.isnan(actual)].mean())


def main() -> None:
    parser = command_line(__doc__)
    add_settings(parser)
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--series", default="varied", choices=list(SERIES))
    parser.add_argument("--coverage", action="store_true", help="score 80%% intervals instead")
    options = parser.parse_args()
    print(machine())
    tasks = for_tuning() if options.validation else SERIES[options.series]()
    if options.coverage:
        table = pd.DataFrame(
            {
                label: {name: coverage(task, name, options.set) for name in options.models}
                for label, task in tasks.items()
            }
        )
        return show(
            "Coverage of 80% intervals",
            table.assign(mean=table.mean(axis=1)).rename_axis("model"),
            2,
        )

    errors, times = {}, {}
    for label, task in tasks.items():
        train, row = task.series[: task.start], {}
        for name in options.models:
            model = build(name, task.L, task.H, **options.set)
            times[name] = max(times.get(name, 0), seconds(lambda: model.fit(train)))  # noqa: B023
            row[name] = score(task, model)
        row["linear start"] = score(task, linear_start(task.L, task.H, train))
        row |= {name: peer(task, name) for name in options.peers}
        row["seasonal naive"] = seasonal_naive(task)
        errors[label] = pd.Series(row) / mae(task, ridge(task.series, task.start, task.L, task.H))
    table = pd.DataFrame(errors).rename_axis("model")
    table["geometric mean"] = np.exp(np.log(table).mean(axis=1))
    show(
        "MAE over the ridge's",
        table.assign(**{"longest fit, s": pd.Series(times).round().astype("Int64")}),
    )


if __name__ == "__main__":
    main()
