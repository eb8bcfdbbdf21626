"""Events in the context: a model is fitted on clean rows, and each context then gets one event."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from darts import TimeSeries
from scipy.stats import gmean

from . import trials
from .trials import CHRONOS

KINDS = "clean", "glitch", "sentinels", "ended outage", "ended promotion", "shift", "ongoing"
CASES, MOST_SERIES = 48, 40
Forecaster = Callable[[list[TimeSeries]], np.ndarray]


class Base(NamedTuple):
    """The newest `rows` of some real series, of which the last `spare` are not trained on."""

    season: int
    horizon: int
    spare: int
    rows: int


BASES = {
    "births": Base(7, 14, 500, 2500),
    "m4_hourly": Base(24, 24, 240, 740),
    "livestock": Base(12, 12, 120, 400),
}


def positive_series(table: pd.DataFrame) -> pd.DataFrame:
    """The first few columns that are nearly always positive, with their gaps filled."""
    positive = table.loc[:, (table > 0).mean() > 0.9]
    return positive.iloc[:, :MOST_SERIES].interpolate(limit_direction="both")


def with_event(
    kind: str, clean: np.ndarray, origin: int, season: int, rng: np.random.Generator
) -> np.ndarray:
    """A shift lasts beyond the origin, and so does half of what is ongoing."""
    y, level = clean.copy(), np.median(clean[:origin])
    factor = np.exp(rng.choice([-1, 1]) * rng.uniform(0.5, 1.2))
    end = origin - rng.integers(3, 2 * season)
    start = end - rng.integers(3, season + 1)
    match kind:
        case "glitch":
            wild = rng.choice([-1, 1]) * level * 10 ** rng.uniform(1, 3)
            y[origin - rng.integers(2, 2 * season)] = wild
        case "sentinels":
            y[origin - rng.integers(2, 12 * season, rng.integers(5, 10))] = -20 * level
        case "ended outage":
            y[start:end] = 0
        case "ended promotion":
            y[start:end] *= rng.uniform(1.6, 3.3)
        case "shift":
            y[origin - rng.integers(2 * season, 4 * season) :] *= factor
        case "ongoing":
            y[origin - rng.integers(2, 6) : None if rng.random() < 0.5 else origin] *= factor
    return y


def fitted(name: str, arguments: dict[str, Any], table: pd.DataFrame, horizon: int) -> Forecaster:
    """From contexts to their (contexts, horizon, 9) deciles."""
    if name == CHRONOS:
        first = TimeSeries.from_series(table.iloc[:, 0].astype("float32"))
        model, dtype = trials.new_chronos(min(len(table), 1024), horizon).fit(first), "float32"
    else:
        forecaster = trials.new_forecaster(name, arguments)
        forecaster.fit(table.unstack().to_frame("y"), fh=range(1, horizon + 1))
        model, dtype = forecaster.model_, "float64"

    def forecast(contexts: list[TimeSeries]) -> np.ndarray:
        contexts = [each.astype(dtype) for each in contexts]
        forecasts = model.predict(horizon, contexts, predict_likelihood_parameters=True)
        return np.stack([each.values() for each in forecasts])

    return forecast


def losses(table: pd.DataFrame, base: Base, forecast: Forecaster, seed: int) -> dict[str, float]:
    """Each kind's quantile loss, in the clean series' seasonal changes."""
    rng, (season, H, spare, _), result = np.random.default_rng(seed), base, {}
    columns = rng.integers(table.shape[1], size=CASES)
    origins = len(table) - rng.integers(H, spare - 4 * season, size=CASES)
    cases = [(table.iloc[:, column], at) for column, at in zip(columns, origins, strict=True)]
    scales = np.array([y[:at].diff(season).abs().mean() for y, at in cases])
    for kind in KINDS:
        contexts, truths = [], []
        for clean, at in cases:
            y = pd.Series(with_event(kind, clean.to_numpy(), at, season, rng), table.index)
            contexts.append(TimeSeries.from_series(y[:at].rename("y")))
            truths.append(y[at : at + H])
        errors = np.array(truths)[..., None] - forecast(contexts)
        result[kind] = trials.quantile_loss(errors / scales[:, None, None])
    return result


def scores(name: str, arguments: dict[str, Any], folder: Path, seed: int) -> dict[str, float]:
    """The geometric mean over the bases, for each kind of event."""
    rows = []
    for key, base in BASES.items():
        table = positive_series(trials.read(folder, key)[-base.rows :])
        forecast = fitted(name, arguments, table[: -base.spare], base.horizon)
        rows.append(losses(table, base, forecast, seed))
    return pd.DataFrame(rows).apply(gmean).to_dict()


if __name__ == "__main__":
    options = trials.trial_options(__doc__, CHRONOS).parse_args()
    given = {"arguments": options.set, "folder": options.folder, "seed": options.seed}
    trials.run_trial("events", options, partial(scores, **given))
