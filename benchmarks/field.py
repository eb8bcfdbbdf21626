"""Default settings on twelve everyday tasks, beside seasonal naive, Chronos-2 and NHITS."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from darts import TimeSeries
from joblib import Parallel, delayed
from neuralforecast import NeuralForecast
from neuralforecast.losses.pytorch import MQLoss
from neuralforecast.models import NHITS
from scipy.special import ndtri
from scipy.stats import gmean

from .common import Cells, Page, now
from .tasks import TASKS, Task
from .trials import (
    DECILES,
    coverage,
    label,
    new_chronos,
    new_forecaster,
    quantile_loss,
    trial_options,
)

# A fitted model: from the first row of a forecast to its deciles, (series, H, 9).
Forecaster = Callable[[int], np.ndarray]


def _seasonal_changes(task: Task, origin: int) -> pd.DataFrame:
    return task.y[:origin].diff(task.season)


def seasonal_naive(task: Task) -> Forecaster:
    """The last season again, with the normal intervals of a seasonal random walk."""
    steps = np.arange(task.horizon)
    seasons = 1 + steps // task.season

    def forecast(origin: int) -> np.ndarray:
        median = task.y.ffill().bfill().to_numpy()[origin + steps - task.season * seasons].T
        deviation = np.sqrt((_seasonal_changes(task, origin) ** 2).mean().to_numpy())
        return median[..., None] + np.outer(deviation, np.sqrt(seasons))[..., None] * ndtri(DECILES)

    return forecast


def _chronos_for(task: Task) -> Any:
    return new_chronos(min(task.chronos_context, task.origins[-1]), task.horizon)


def chronos(task: Task) -> Forecaster:
    """Darts' Chronos-2 with its default weights, which trains nothing."""
    known = None if task.X is None else TimeSeries.from_dataframe(task.X.astype(np.float32))
    series = [TimeSeries.from_series(y.astype(np.float32)) for _, y in task.y.items()]
    model = _chronos_for(task)
    model.fit(series[0][: task.origins[0]], future_covariates=known)

    def forecast(origin: int) -> np.ndarray:
        seen = [each[:origin] for each in series]
        forecasts = model.predict(task.horizon, seen, predict_likelihood_parameters=True)
        return np.stack([each.values() for each in forecasts])

    return forecast


def nhits(task: Task) -> Forecaster:
    """neuralforecast's default NHITS, with its robust scaler and a context of three horizons."""
    y = task.y.reset_index(drop=True)
    table = y.unstack()[y.notna().cummax().unstack()].rename_axis(["unique_id", "ds"])
    table = table.reset_index(name="y")
    table = table.assign(available_mask=table["y"].notna() * 1.0, y=table["y"].fillna(0))
    if task.X is not None:
        table = table.join(task.X.reset_index(drop=True).ffill(), on="ds")
    network = NHITS(
        task.horizon,
        3 * task.horizon,
        futr_exog_list=None if task.X is None else list(task.X),
        loss=MQLoss(quantiles=DECILES.tolist()),
        scaler_type="robust",
        start_padding_enabled=True,
        devices=1,
        logger=False,
        enable_progress_bar=False,
    )
    model = NeuralForecast([network], freq=1)
    model.fit(table[table["ds"] < task.origins[0]])

    def forecast(origin: int) -> np.ndarray:
        ahead = table[table["ds"].between(origin, origin + task.horizon - 1)]
        deciles = model.predict(table[table["ds"] < origin], futr_df=ahead)
        deciles = deciles.set_index(["unique_id", "ds"]).loc[task.y.columns].to_numpy()
        return np.sort(deciles).reshape(-1, task.horizon, len(DECILES))

    return forecast


def ours(name: str, arguments: dict[str, Any], task: Task) -> Forecaster:
    """One fit through sktime. Later origins move the cutoff and leave the weights."""
    y, X = task.y, task.X
    if y.shape[1] > 1:
        started = y.notna().cummax().unstack()
        y = y.unstack()[started].to_frame("y").rename_axis(["series", "time"])
    rows = task.y.index.get_indexer(y.index.get_level_values(-1))

    def between(first: int, stop: int) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        return y[(first <= rows) & (rows < stop)], None if X is None else X.iloc[first:stop]

    model = new_forecaster(name, arguments)
    model.fit(*between(0, task.origins[0]), fh=range(1, task.horizon + 1))

    def forecast(origin: int) -> np.ndarray:
        if origin > task.origins[0]:
            model.update(*between(origin - task.horizon, origin), update_params=False)
        deciles = model.predict_quantiles(
            X=between(origin, origin + task.horizon)[1], alpha=DECILES
        )
        deciles = deciles.loc[task.y.columns] if deciles.index.nlevels > 1 else deciles
        return deciles.to_numpy().reshape(-1, task.horizon, len(DECILES))

    return forecast


def with_chronos(task: Task) -> Forecaster:
    """The default ensemble, with Chronos-2 as an extra member."""
    return ours("AutoEnsemble", {"extra_members": [_chronos_for(task)]}, task)


def score(task: Task, forecasts: np.ndarray) -> dict[str, float]:
    """The scores of (origins, series, H, 9) deciles, over the truths that are there."""
    truth = np.stack([task.y[origin : origin + task.horizon].T for origin in task.origins])
    scale = np.stack([_seasonal_changes(task, origin).abs().mean() for origin in task.origins])
    errors = (truth[..., None] - forecasts) / np.where(scale > 0, scale, np.nan)[..., None, None]
    errors = errors[~np.isnan(truth) & (scale > 0)[..., None]]
    return {
        "MASE": np.abs(errors[:, len(DECILES) // 2]).mean(),
        "SQL": quantile_loss(errors),
        "coverage": coverage(errors),
    }


def run(task: Task, fit: Callable[[Task], Forecaster]) -> dict[str, float]:
    """One cell: its scores and its times."""
    start, forecast, fitted = now(), fit(task), now()
    forecasts = np.stack([forecast(origin) for origin in task.origins])
    times = {"fit seconds": fitted - start, "forecast seconds": now() - fitted}
    return score(task, forecasts) | times


def _cell(task: Task, fit: Callable[[Task], Forecaster], /, **keys: Any) -> dict[str, Any]:
    return keys | run(task, fit)


def summary(cells: pd.DataFrame) -> pd.DataFrame:
    """A row for each model, over the tasks that it ran on. Ratios and times are geometric means."""
    names = ["MASE", "SQL", "coverage", "fit seconds", "forecast seconds"]
    table = cells.pivot_table(names, "model", "task", sort=False)
    mase, sql, covered, fit, forecast = (table[name] for name in names)
    mase, sql = mase / mase.loc["Chronos-2"], sql / sql.loc["Chronos-2"]
    mean = partial(gmean, axis=1, nan_policy="omit")
    columns = {
        "tasks": mase.count(axis=1),
        "MASE": mean(mase),
        "SQL": mean(sql),
        "worst MASE": mase.max(axis=1),
        "coverage miss": (covered - 0.8).abs().mean(axis=1),
        "lowest coverage": covered.min(axis=1),
        "fit seconds": mean(fit),
        "longest fit": fit.max(axis=1),
        "forecast seconds": mean(forecast),
    }
    return pd.DataFrame(columns, table.index)


def report(cells: pd.DataFrame, page: Page) -> None:
    """The summary, and each score by task."""
    if "Chronos-2" in set(cells["model"]):
        page.show("Errors over Chronos-2's, and times", summary(cells))
    for name in ("MASE", "SQL", "coverage", "fit seconds"):
        table = cells.pivot_table(name, "model", "task", sort=False)
        page.show(name, table, 0 if "seconds" in name else 3)


PEERS = {"seasonal naive": seasonal_naive, "Chronos-2": chronos, "NHITS": nhits}
ON_REQUEST = {"AutoEnsemble with Chronos-2": with_chronos}


def main() -> None:
    parser = trial_options(__doc__)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=[*PEERS | ON_REQUEST])
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--validation", action="store_true", help="cut the test rows off")
    parser.add_argument("--jobs", type=int, default=1, help="cells at a time, which share a GPU")
    options = parser.parse_args()
    stem = "field_validation" if options.validation else "field"
    cells = Cells(options.results / f"{stem}.csv", ["model", "seed", "task"])

    arguments, runs = {"random_state": options.seed, **options.set}, []
    for key in options.tasks:
        task = TASKS[key](options.folder)
        task = task.without_test_rows() if options.validation else task
        missing = (name for name in options.peers if not cells.has(model=name, task=key))
        fits = {name: (PEERS | ON_REQUEST)[name] for name in missing}
        fits |= {
            label(name, options.set): partial(ours, name, arguments) for name in options.models
        }
        for name, fit in fits.items():
            runs.append(delayed(_cell)(task, fit, model=name, seed=options.seed, task=key))
    for cell in Parallel(options.jobs, return_as="generator", batch_size=1)(runs):
        cells.add(cell)
    report(cells.read(), Page(stem, options.results))


if __name__ == "__main__":
    main()
