"""How a model does on held-out data, and what to change."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..darts.interface import NetworkModel, Predictor
from ..engine import Windows
from ..fitting.periods import find_periods
from ..networks.layers.ema import GatedEMA
from . import _plots
from ._case import Case, case_of, recording

# The backtest is of at most this many of the newest origins, and of this central interval.
_MOST_ORIGINS, _COVERAGE = 2000, 0.8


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
    coverage : tuple of float or None
        An interval's nominal coverage, and what it covered.
    trace : pandas.DataFrame
        The truth, and the forecast at a fixed `lead` in steps.
    lag, lag_saving : int, float
        The shift in steps that best aligns those two, positive if the forecast is late, and the
        share of the error that it would save.
    amplitude : float
        The size of the forecast's movements over that of the truth's.
    period : int or None
        The series' main period in steps.
    gate : float or None
        The mean of the EMA gate.
    advice : dict of str to str
        What to change, by topic. It is empty for a healthy model.
    """

    errors: pd.Series
    by_step: pd.DataFrame
    by_hour: pd.Series | None
    by_weekday: pd.Series | None
    coverage: tuple[float, float] | None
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
            f"Main period: {f'{self.period} steps' if self.period else 'none'}",
            f"Lag at step {self.lead}: {self.lag}, worth {self.lag_saving:.0%} of the error",
            f"Amplitude: {self.amplitude:.0%} of the truth's",
        ]
        if self.coverage:
            lines.append("Coverage of the {:.0%} interval: {:.0%}".format(*self.coverage))
        if self.gate is not None:
            lines.append(f"Mean EMA gate: {self.gate:.2f}")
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
) -> Diagnosis:
    """Backtest a fitted model on a held-out stretch, and look for faults.

    `series` may follow the training data directly or include it; only its unseen steps are scored.
    The other arguments are those of :func:`explain`.
    """
    case = case_of(model, series, past_covariates, future_covariates, X, column, member)
    model, values = case.model, case.series.values(copy=False)[:, case.column].astype(float)
    L, H, shift = model.input_chunk_length, model.output_chunk_length, model.output_chunk_shift
    origins = np.arange(max(case.unseen, L), len(values) - shift - H + 1)
    if len(origins) < 2:
        raise ValueError(
            f"`series` is too short: it needs {shift + H + 1} steps that the model did not train "
            f"on, after {L} steps of context."
        )
    origins = origins[-_MOST_ORIGINS:]
    leads = 1 + shift + np.arange(H)
    steps = origins[:, None] - 1 + leads
    truth, period = values[steps], next(iter(find_periods([values[:, None]])), None)

    filled = pd.Series(values).ffill().to_numpy()
    forecast, interval, others, gate = _backtest(case, origins)
    forecasts = {"model": forecast, "last value": filled[origins - 1, None]}
    if period and origins[0] >= period:
        forecasts["seasonal naive"] = filled[steps - period * np.ceil(leads / period).astype(int)]
    misses = {name: np.abs(each - truth) for name, each in {**forecasts, **others}.items()}

    by_time = pd.Series(misses["model"].ravel(), case.times(steps.ravel()), name="MAE")
    coverage = None
    if interval:
        nominal, low, high = interval
        coverage = nominal, float(((low <= truth) & (truth <= high))[~np.isnan(truth)].mean())
    at = H // 2
    lag, saving = _lag(forecast[:, at], steps[:, at], values, period // 2 if period else leads[at])
    level = pd.Series(filled).rolling(L, min_periods=1).mean().to_numpy()[origins - 1, None]
    moves, true_moves = (np.where(np.isnan(truth), 0, each - level) for each in (forecast, truth))
    diagnosis = Diagnosis(
        pd.Series({name: np.nanmean(miss) for name, miss in misses.items()}, name="MAE"),
        pd.DataFrame(
            {name: np.nanmean(miss, 0) for name, miss in misses.items()},
            pd.Index(leads, name="step"),
        ),
        _by(by_time, "hour", case.series, "1D"),
        _by(by_time, "dayofweek", case.series, "7D"),
        coverage,
        pd.DataFrame(
            {"truth": truth[:, at], "forecast": forecast[:, at]}, case.times(steps[:, at])
        ),
        int(leads[at]),
        lag,
        saving,
        float(np.linalg.norm(moves) / (np.linalg.norm(true_moves) or np.inf)),
        period,
        gate,
    )
    # The best forecast of noise is flat too, so flatness is a fault only if more would have helped.
    stretched = moves * (moves * true_moves).sum() / ((moves**2).sum() or 1)
    too_flat = np.abs(stretched - true_moves).sum() < 0.8 * np.abs(moves - true_moves).sum()
    diagnosis.advice = _advice(diagnosis, model, too_flat)
    return diagnosis


def _backtest(
    case: Case, origins: np.ndarray
) -> tuple[np.ndarray, tuple | None, dict, float | None]:
    """The point forecasts; (nominal, low, high); the linear start's forecasts; the mean gate."""
    model, windows = case.model, case.windows(origins)
    predictor = Predictor(model)
    network = predictor.network
    H, likelihood = model.output_chunk_length, model.likelihood
    interval: tuple | None = None
    with predictor.running(), recording(network, GatedEMA) as calls:
        points = predictor.points(windows, H)[..., case.column]
    if likelihood is not None:
        tails = (1 - _COVERAGE) / 2, (1 + _COVERAGE) / 2
        bounds = predictor.quantiles(windows, H, tails)[:, :, case.column]
        interval = _COVERAGE, bounds[..., 0], bounds[..., 1]

    def linear_start(w: Windows) -> torch.Tensor:
        assert network.linear_skip is not None
        x, shift, scale = network.normalise(**w.inputs())
        return shift + scale * network.linear_skip(x.past_target, trained=False)

    others = {}
    if network.linear_skip is not None:
        starts = predictor.map(windows, linear_start)
        others["linear start"] = starts[..., windows.channel(case.column)].numpy()
    gate = None
    with torch.inference_mode():
        for ema, ((tokens,), _) in calls.items():
            if ema.gate is not None:
                tokens = tokens.to(ema.gate.weight)
                gate = float(ema.gates(tokens, ema.averages(tokens)).mean())
    return points, interval, others, gate


def _by(misses: pd.Series, unit: str, series: Any, cycle: str) -> pd.Series | None:
    """The mean error for each value of a calendar unit, if the series steps through its cycle."""
    first, second = series.time_index[:2]
    if series.has_range_index or second - first >= pd.Timedelta(cycle):
        return None
    return misses.groupby(getattr(misses.index, unit)).mean().rename_axis(unit)


def _lag(
    forecast: np.ndarray, steps: np.ndarray, values: np.ndarray, reach: int
) -> tuple[int, float]:
    """The shift of at most `reach` steps with the least error, and the share that it saves."""
    padded = np.pad(values, reach, constant_values=np.nan)
    shifts = sorted(range(-reach, reach + 1), key=abs)
    errors = pd.DataFrame({s: np.abs(forecast - padded[steps + reach - s]) for s in shifts}).mean()
    return int(errors.idxmin()), float(1 - errors.min() / errors[0]) if errors[0] > 0 else 0.0


def _advice(d: Diagnosis, model: NetworkModel, too_flat: bool) -> dict[str, str]:
    advice, period = {}, d.period
    beaten = {name for name, error in d.errors.items() if d.errors["model"] > 1.1 * error}
    if naive := sorted(beaten - {"linear start"}):
        remedy = "Raise `input_chunk_length`" if model.linear_skip else "Set `linear_skip=True`"
        advice["naive"] = f"The {naive[-1]} forecast does better. {remedy}."
    if "linear start" in beaten:
        remedy = "Raise `dropout`, or give it more series or covariates"
        remedy = remedy if model.n_epochs is None else "Leave `n_epochs` unset"
        advice["network"] = f"The network does worse than its own linear start. {remedy}."
    # The best forecast of a random walk lags too. Lag is a fault where a season would foretell.
    if d.lag and d.lag_saving > 0.25 and "seasonal naive" in beaten:
        advice["lag"] = (
            f"The forecast is {abs(d.lag)} steps {'late' if d.lag > 0 else 'early'}. Give it the "
            "calendar through `add_encoders`, or a longer `input_chunk_length`."
        )
    if d.amplitude < 0.75 and (too_flat or "seasonal naive" in beaten):
        advice["smoothing"] = "The forecast is too flat. Raise `n_epochs`, or lower `dropout`."
    if period and model.input_chunk_length < period:
        advice["context"] = (
            f"The context is shorter than the period. Raise `input_chunk_length` to {2 * period}."
        )
    kernels = np.atleast_1d(getattr(model, "moving_average", []))
    leaky = period and [k < period - 1 or 1 < k % period < period - 1 for k in kernels]
    if leaky and all(leaky):
        advice["moving average"] = (
            f"The cycle leaks into the trend. Set `moving_average` to {period}, a whole period."
        )
    if d.coverage and abs(d.coverage[1] - d.coverage[0]) > 0.15:
        advice["coverage"] = (
            f"The intervals are too {'narrow' if d.coverage[1] < d.coverage[0] else 'wide'}. "
            "Calibrate them with `ConformalQRModel` in Darts, or `ConformalIntervals` in sktime."
        )
    if d.gate is not None and d.gate > 0.95:
        switch = "use_ema" if hasattr(model, "use_ema") else "ema_embedding"
        advice["gate"] = (
            f"The EMA gate is stuck near 1, so the average is unused. Set `{switch}=False`."
        )
    return advice
