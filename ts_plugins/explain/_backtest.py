"""A model's forecasts of the rows that it did not train on, beside the naive ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..fitting.periods import naive_offsets
from ._case import Case, forecasts_of, query_of

# A backtest has at most this many of the newest origins in all, but this many for each member.
_MOST_ORIGINS, _FEWEST_ORIGINS = 2000, 24


@dataclass
class Backtest:
    """One member's forecasts. The arrays are (origins, H)."""

    case: Case
    origins: np.ndarray
    forecast: np.ndarray
    bounds: np.ndarray | None  # (origins, H, 2)

    def __post_init__(self) -> None:
        self.leads = 1 + self.case.model.output_chunk_shift + np.arange(self.forecast.shape[1])
        self.steps = self.origins[:, None] - 1 + self.leads
        self.truth = np.where(np.isnan(self.forecast), np.nan, self.case.values[self.steps])
        self.filled = pd.Series(self.case.values).ffill().bfill().to_numpy()

    def naive(self, season: int) -> np.ndarray:
        """The value a whole number of seasons before, or the last one in a shorter history."""
        earlier = self.origins[:, None] + naive_offsets(self.leads - 1, season)
        return self.filled[np.where(earlier >= 0, earlier, self.origins[:, None] - 1)]

    def error(self, forecast: np.ndarray) -> float:
        """Some forecasts' MAE."""
        return float(np.nanmean(np.abs(forecast - self.truth)))

    def seasonal_naive(self, seasons: Sequence[int]) -> np.ndarray:
        """That of the season which does best, so that the model is not flattered."""
        return min(map(self.naive, seasons or [1]), key=self.error)

    @property
    def bias(self) -> float:
        """The mean of the forecast less the truth."""
        return float(np.nanmean(self.forecast - self.truth))

    @property
    def covered(self) -> np.ndarray | None:
        """1 where the truth lies in the interval, 0 where it does not, and NaN for a gap."""
        if self.bounds is None:
            return None
        inside = (self.bounds[..., 0] <= self.truth) & (self.truth <= self.bounds[..., 1])
        return np.where(np.isnan(self.truth), np.nan, inside)


def _origins(case: Case, most: int) -> np.ndarray:
    model, values = case.model, case.values
    begun = np.isfinite(case.series.values(copy=False)).cumsum(0).all(1).argmax()
    # A series that the model does not know first gives it some context.
    first = max(case.unseen or min(-model.extreme_lags[0], len(values) // 2), begun + 1)
    ahead = model.output_chunk_shift + model.output_chunk_length
    origins = np.arange(first, len(values) - ahead + 1)[-most:]
    scored = len(origins) and np.isfinite(values[origins[0] + model.output_chunk_shift :]).any()
    return origins if scored else origins[:0]


def _recorded(case: Case) -> Backtest | None:
    """The recorded forecasts whose whole chunk has passed, up to the last step that any has."""
    if case.record is None:
        return None
    origins, values = case.record
    passed = origins + values.shape[1] <= len(case.series)
    values = values[passed, :, case.column].astype(float)
    values = values[:, : np.flatnonzero(np.isfinite(values).any((0, 2))).max(initial=-1) + 1]
    bounds = values[..., 1:] if values.shape[-1] > 1 else None
    backtest = Backtest(case, origins[passed], values[..., 0], bounds)
    return backtest if np.isfinite(backtest.truth).any() else None


def backtests(cases: dict[Any, Case]) -> dict[Any, Backtest]:
    """Those of the members that have an unseen chunk: from their record, or else in one batch."""
    if recorded := {key: b for key, case in cases.items() if (b := _recorded(case))}:
        return recorded
    most = max(_MOST_ORIGINS // len(cases), _FEWEST_ORIGINS)
    origins = {key: at for key, case in cases.items() if len(at := _origins(case, most))}
    if not origins:
        model = next(iter(cases.values())).model
        ahead = model.output_chunk_shift + model.output_chunk_length
        raise ValueError(
            f"`series` is too short: it needs {ahead} steps that the model did not train on, "
            "after some context. An sktime forecaster may also get them through `update`."
        )
    kept = [cases[key] for key in origins]
    points, bounds = forecasts_of(kept, query_of(kept, list(origins.values())))
    results, stop = {}, 0
    for key, at in origins.items():
        part = slice(stop, stop := stop + len(at))
        results[key] = Backtest(
            cases[key], at, points[part], None if bounds is None else bounds[part]
        )
    return results


def members_table(results: dict[Any, Backtest], keys: list, seasons: Sequence[int]) -> pd.DataFrame:
    """A row for each member, worst first. One with no unseen chunk has NaN, and comes last."""

    def row(b: Backtest) -> dict[str, float]:
        scores = {"MAE": b.error(b.forecast), "naive MAE": b.error(b.seasonal_naive(seasons))}
        coverage = {} if b.covered is None else {"coverage": np.nanmean(b.covered)}
        return {**scores, "bias": b.bias, **coverage, "origins": len(b.origins)}

    rows = [row(results[key]) if key in results else {"origins": 0} for key in keys]
    table = pd.DataFrame(rows, pd.Index(keys))[list(max(rows, key=len))]
    table.insert(0, "over naive", (table["MAE"] / table["naive MAE"]).mask(table["MAE"] == 0, 0))
    return table.sort_values("over naive", ascending=False, kind="stable")
