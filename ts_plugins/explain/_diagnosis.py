"""How a model does on held-out data, and what to change."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..arguments import Positive, check
from ..darts.interface import NetworkModel, Predictor
from ..engine import Windows
from ..fitting.lengths import longest_season
from ..fitting.periods import find_seasons
from ..networks.layers.ema import GatedEMA
from . import _plots
from ._advice import advice_for
from ._backtest import Backtest, backtests, members_table
from ._case import TAILS, Case, cases_of, lead_of, query_of, recording
from ._inputs import covariate_ranges, discounted_outliers

# The report lists this many of a panel's members.
_WORST = 5


@dataclass
class Diagnosis:
    """Findings for one column. Print it for a short report. Errors are MAEs in the data's units.

    Attributes
    ----------
    errors : pandas.Series
        Of the model, the last value, the seasonal-naive forecast and the linear start.
    by_step : pandas.DataFrame
        The same for each step of the horizon.
    by_hour, by_weekday : pandas.Series or None
        The model's, by the forecast's time, where the time axis has them.
    bias : float
        The mean of the forecast less the truth.
    coverage : tuple of float or None
        An interval's nominal coverage, and what it covered.
    coverage_by_step, coverage_by_hour : pandas.Series or None
        What it covered at each step of the horizon, and at each hour of the day.
    outliers : pandas.Series
        The values that the model reads as gaps.
    covariates : pandas.DataFrame
        Each numeric covariate's range in training and now, and the share of it that is far outside.
    members : pandas.DataFrame
        Each member's MAE over the seasonal-naive one, its bias and its coverage, worst first.
    member : object
        The one that the other attributes describe.
    trace : pandas.DataFrame
        The truth, and the forecast at a fixed `lead` in steps.
    lag, lag_saving : int, float
        The shift in steps that best aligns those two, positive if the forecast is late, and the
        share of the error that it would save.
    amplitude : float
        The size of the forecast's movements over that of the truth's.
    period : int or None
        The main season in steps.
    gate : float or None
        The mean of the EMA gate.
    advice : dict of str to str
        What to change, by topic. It is empty for a healthy model.
    """

    errors: pd.Series
    by_step: pd.DataFrame
    by_hour: pd.Series | None
    by_weekday: pd.Series | None
    bias: float
    coverage: tuple[float, float] | None
    coverage_by_step: pd.Series | None
    coverage_by_hour: pd.Series | None
    outliers: pd.Series
    covariates: pd.DataFrame
    members: pd.DataFrame
    member: Any
    trace: pd.DataFrame
    lead: int
    lag: int
    lag_saving: float
    amplitude: float
    period: int | None
    gate: float | None
    advice: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [
            "MAE: " + ", ".join(f"{name} {error:.4g}" for name, error in self.errors.items()),
            f"Bias: {self.bias:+.4g}",
            f"Main period: {f'{self.period} steps' if self.period else 'none'}",
            f"Lag at step {self.lead}: {self.lag}, worth {self.lag_saving:.0%} of the error",
            f"Amplitude: {self.amplitude:.0%} of the truth's",
        ]
        if self.coverage:
            lines.append("Coverage of the {:.0%} interval: {:.0%}".format(*self.coverage))
        if self.gate is not None:
            lines.append(f"Mean EMA gate: {self.gate:.2f}")
        if len(self.outliers):
            last = f"{self.outliers.iloc[-1]:.6g} at {self.outliers.index[-1]}"
            lines.append(f"Outliers read as gaps: {len(self.outliers)}, the last {last}")
        if len(self.members) > 1:
            worst = self.members.head(_WORST).to_string(float_format="{:.3g}".format)
            lines[:0] = [
                f"The worst of {len(self.members)} members:",
                worst,
                f"Member {self.member}:",
            ]
        advice = [f"- {text}" for text in self.advice.values()]
        return "\n".join(lines + (advice or ["No fault found."]))

    def plot(self) -> Any:
        """A Matplotlib figure of the trace and the errors."""
        return _plots.diagnosis(self)


def diagnose(
    model: Any,
    series: Any,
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
    linear, gate = _inside(b) if isinstance(case.model, NetworkModel) else ({}, None)
    misses = {name: np.abs(each - b.truth) for name, each in (forecasts | linear).items()}
    steps, times = pd.Index(b.leads, name="step"), case.times(b.steps.ravel())
    by_time, covered = pd.Series(misses["model"].ravel(), times, name="MAE"), b.covered
    coverage = by_step = by_hour = None
    if covered is not None:
        coverage = round(TAILS[1] - TAILS[0], 2), float(np.nanmean(covered))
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
    found = cases[0].model.seasons or find_seasons(
        tables, cases[0].series.freq, longest_season(tables)
    )
    return [round(season) for season in found]


def _inside(b: Backtest) -> tuple[dict[str, np.ndarray], float | None]:
    """A single network's linear start, if it has one, and the mean of any EMA gate."""
    lead = lead_of(b.case.model)
    predictor, windows = (
        Predictor(lead.model),
        lead.windows(query_of([b.case], [b.origins]), len(b.leads)),
    )
    network, linear, gate = predictor.network, {}, None

    def linear_start(w: Windows) -> torch.Tensor:
        assert network.linear_skip is not None
        x, shift, scale = network.normalise(**w.inputs())
        return shift + scale * network.linear_skip(x.past_target, trained=False)

    if network.linear_skip is not None:
        starts = predictor.map(windows, linear_start)
        linear["linear start"] = starts[..., windows.channel(b.case.column)].numpy()
    with predictor.running(), recording(network, GatedEMA) as calls:
        network(
            **windows.select(slice(-predictor.capacity, None)).gather(predictor.device).inputs()
        )
        for ema, ((tokens,), _) in calls.items():
            if ema.gate is not None:
                gate = float(ema.gates(tokens, ema.averages(tokens)).mean())
    return linear, gate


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
