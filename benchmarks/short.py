"""Short histories: one fit on a few seasons of a real series, and one forecast."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from darts import TimeSeries
from scipy.stats import gmean

from . import trials
from .trials import CHRONOS, DECILES


class Task(NamedTuple):
    rows: int
    horizon: int
    season: int  # that of the score


TASKS = {
    "m4_hourly": Task(7 * 24, 24, 24),
    "utility": Task(15 * 24, 24, 24),
    "births": Task(5 * 7, 14, 7),
    "livestock": Task(30, 12, 12),
    "m4_weekly": Task(26, 13, 1),
}


def stretches(table: pd.DataFrame, length: int, count: int, seed: int) -> Iterator[pd.Series]:
    """Random stretches of single columns that have no gap, and are mostly positive."""
    rng = np.random.default_rng(seed)
    while count:
        first = rng.integers(len(table) - length)
        y = table.iloc[first : first + length, rng.integers(table.shape[1])]
        if y.notna().all() and (y > 0).mean() > 0.8:
            count -= 1
            yield y.rename("y")


def deciles(name: str, arguments: dict[str, Any], y: pd.Series, horizon: int) -> np.ndarray:
    """(horizon, 9)."""
    if name == CHRONOS:
        model = trials.new_chronos(len(y), horizon).fit(TimeSeries.from_series(y.astype("float32")))
        return model.predict(horizon, predict_likelihood_parameters=True).values()
    forecaster = trials.new_forecaster(name, arguments).fit(y, fh=range(1, horizon + 1))
    return forecaster.predict_quantiles(alpha=DECILES).to_numpy()


def scores(
    name: str, arguments: dict[str, Any], folder: Path, seed: int, count: int = 12
) -> dict[str, float]:
    """Each task's loss in seasonal changes, their geometric mean, and the mean coverage."""
    losses, covered = {}, []
    for key, (rows, horizon, season) in TASKS.items():
        errors = [
            (y.to_numpy()[rows:, None] - deciles(name, arguments, y[:rows], horizon))
            / y[:rows].diff(season).abs().mean()
            for y in stretches(trials.read(folder, key), rows + horizon, count, seed)
        ]
        losses[key] = trials.quantile_loss(np.stack(errors))
        covered.append(trials.coverage(np.stack(errors)))
    return {**losses, "all": gmean(list(losses.values())), "coverage": np.mean(covered)}


if __name__ == "__main__":
    options = trials.trial_options(__doc__, CHRONOS).parse_args()
    given = {"arguments": options.set, "folder": options.folder, "seed": options.seed}
    trials.run_trial("short", options, partial(scores, **given))
