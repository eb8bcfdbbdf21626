"""How a model does on held-out data, and what to change."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from ..arguments import Positive, check
from ..darts.interface import Predictor, SingleModel
from ..engine import Windows
from ..fitting.lengths import seasons_of
from ..networks.layers.ema import GatedEMA
from ._advice import advice_for
from ._backtest import Backtest, backtests, members_table
from ._case import Case, cases_of, lead_of, query_of, recording
from ._findings import WITHOUT_ARCHITECTURE, Diagnosis
from ._inputs import covariate_ranges, discounted_outliers


def diagnose(
    model: Any,
    series: Any = None,
    past_covariates: Any = None,
    future_covariates: Any = None,
    *,
    X: Any = None,
    column: Any = None,
    member: Any = None,
    season: int | None = None,
) -> Diagnosis:
    """Backtest a fitted model on a held-out stretch, and look for faults.

    `series` may follow the training data directly or include it; only its unseen steps are scored.
    Without it, an sktime forecaster is scored on what it forecast before each of its last updates.
    `season` names that of the seasonal-naive forecast, which is otherwise the best of those that
    fitting finds. The other arguments are those of :func:`explain`. Without a `member`, every
    member of a panel or a list gets a row in `members`, and the first is looked at closely.
    """
    check("season", season, Positive | None)
    cases = cases_of(
        model, series, past_covariates, future_covariates, X, column, member, every=True
    )
    results, seasons = backtests(cases), [season] if season else _seasons(list(cases.values()))
    members = members_table(results, list(cases), seasons)
    covariates = covariate_ranges(list(results.values()))
    member, b = next(iter(results.items()))
    if len(cases) > 1:  # It gets all the origins that it would have alone.
        b = backtests({member: b.case})[member]
    case, period, at = b.case, next(iter(seasons), None), len(b.leads) // 2

    forecasts = {"model": b.forecast, "last value": b.naive(1)}
    forecasts |= {"seasonal naive": b.seasonal_naive(seasons)} if seasons else {}
    unseen = isinstance(case.model, SingleModel) and case.record is None
    linear, gate = _inside(b) if unseen else ({}, None)
    misses = {name: np.abs(each - b.truth) for name, each in (forecasts | linear).items()}
    steps, times = pd.Index(b.leads, name="step"), case.times(b.steps.ravel())
    by_time, covered = pd.Series(misses["model"].ravel(), times, name="MAE"), b.covered
    coverage = by_step = by_hour = None
    if covered is not None:
        coverage = float(np.nanmean(covered))
        by_step = pd.DataFrame(covered, columns=steps).mean().rename("coverage")
        by_hour = _by(pd.Series(covered.ravel(), times, name="coverage"), "hour", case.series, "1D")

    reach = period // 2 if period else b.leads[at]
    lag, saving = _lag(b.forecast[:, at], b.steps[:, at], case.values, reach)
    L = lead_of(case.model).model.input_chunk_length
    level = pd.Series(b.filled).rolling(L, min_periods=1).mean().to_numpy()[b.origins - 1, None]
    moves, true_moves = (np.where(np.isnan(b.truth), 0, x - level) for x in (b.forecast, b.truth))
    trace = {"truth": b.truth[:, at], "forecast": b.forecast[:, at]}
    diagnosis = Diagnosis(
        errors=pd.Series({name: np.nanmean(miss) for name, miss in misses.items()}, name="MAE"),
        by_step=pd.DataFrame({k: pd.DataFrame(x, columns=steps).mean() for k, x in misses.items()}),
        by_hour=_by(by_time, "hour", case.series, "1D"),
        by_weekday=_by(by_time, "dayofweek", case.series, "7D"),
        bias=b.bias,
        coverage=coverage,
        coverage_by_step=by_step,
        coverage_by_hour=by_hour,
        outliers=discounted_outliers(case),
        covariates=covariates,
        members=members,
        member=member,
        trace=pd.DataFrame(trace, case.times(b.steps[:, at])),
        lead=int(b.leads[at]),
        lag=lag,
        lag_saving=saving,
        amplitude=float(np.linalg.norm(moves) / (np.linalg.norm(true_moves) or np.inf)),
        period=period,
        gate=gate,
    )
    diagnosis.advice = advice_for(diagnosis, b, moves, true_moves)
    return diagnosis


def _seasons(cases: list[Case]) -> list[int]:
    """Those that the user set, or else all that fitting finds where the context is no limit."""
    tables = [case.series.values(copy=False) for case in cases]
    found = cases[0].model.seasons or seasons_of(tables, cases[0].series.freq)
    return [round(season) for season in found]


def _inside(b: Backtest) -> tuple[dict[str, np.ndarray], float | None]:
    """What a single network forecasts without some of its parts, and the mean of any EMA gate."""
    lead = lead_of(b.case.model)
    predictor = Predictor(lead.model)
    windows = lead.windows(query_of([b.case], [b.origins]), len(b.leads))
    network, channel, gate = predictor.network, windows.reading.channel(b.case.column), None

    def changes(w: Windows) -> torch.Tensor:
        """(B, H, C, 2): the linear start, and what the architecture adds to the median."""
        f, skip = network(**w.inputs()).of_series(), network.linear_skip
        start = skip(f.inputs.past_target, trained=False) if skip else f.scale * torch.nan
        own = (
            f.terms["architecture"][..., network.inner.locations // 2]
            if network.architecture
            else 0
        )
        return torch.stack(torch.broadcast_tensors(f.shift + f.scale * start, f.scale * own), -1)

    others: dict[str, np.ndarray] = {}
    if network.linear_skip or network.refiner:
        start, own = np.moveaxis(predictor.map(windows, changes)[:, :, channel].numpy(), -1, 0)
        others |= {"linear start": start} if network.linear_skip else {}
        others |= {WITHOUT_ARCHITECTURE: b.forecast - own} if network.architecture else {}
    with predictor.running(), recording(network, GatedEMA) as calls:
        newest = windows.select(slice(-predictor.capacity, None))
        network(**newest.gather(predictor.device).inputs())
        for ema, ((tokens,), _) in calls.items():
            if ema.gate is not None:
                gate = float(ema.gates(tokens, ema.averages(tokens)).mean())
    return others, gate


def _by(values: pd.Series, unit: str, series: Any, cycle: str) -> pd.Series | None:
    """The mean for each value of a calendar unit, if the series steps through its cycle."""
    first, second = series.time_index[:2]
    if series.has_range_index or second - first >= pd.Timedelta(cycle):
        return None
    return values.groupby(getattr(values.index, unit)).mean().rename_axis(unit)


def _lag(
    forecast: np.ndarray, steps: np.ndarray, values: np.ndarray, reach: int
) -> tuple[int, float]:
    """The shift of at most `reach` steps with the least error, and the share that it saves."""
    padded = np.pad(values, reach, constant_values=np.nan)
    shifts = sorted(range(-reach, reach + 1), key=abs)
    errors = pd.DataFrame({s: np.abs(forecast - padded[steps + reach - s]) for s in shifts}).mean()
    return int(errors.idxmin()), float(1 - errors.min() / errors[0]) if errors[0] > 0 else 0.0
