"""What to change, given a diagnosis."""

import numpy as np
import pandas as pd

from ..darts.interface import Model, NetworkModel, SingleModel
from ._backtest import Backtest
from ._case import NOMINAL
from ._findings import WITHOUT_ARCHITECTURE, Diagnosis

# Another forecast does better if the model's error is this many times its own.
_BEATEN = 1.1
# An architecture adds nothing if the error without it is below this many times the model's.
_NO_GAIN = 1.01
# A lag counts if undoing it saves this share of the error.
_LAG_SAVING = 0.25
# A forecast is flat below this amplitude, and stretching it helps if it leaves this share of error.
_FLAT, _STRETCHED = 0.75, 0.8
# A bias counts above this share of the MAE, and coverage that is off by this much.
_BIAS, _MISSED_COVERAGE = 0.5, 0.15
# Both must also exceed this many standard errors, or chance would often raise them.
_STANDARD_ERRORS = 3
# A covariate is strange if this share of its values is far outside its training range.
_STRANGE = 0.05
_STUCK_GATE = 0.95


def advice_for(
    d: Diagnosis, b: Backtest, moves: np.ndarray, true_moves: np.ndarray
) -> dict[str, str]:
    """By topic. The moves are those of the forecast and of the truth, from the context's level."""
    model = b.case.model
    advice = _on_accuracy(d, model, _stretching_helps(moves, true_moves))
    advice |= _on_bias(d, b) | _on_coverage(d, b) | _on_covariates(d)
    return advice | _on_settings(d, model) if isinstance(model, SingleModel) else advice


def _stretching_helps(moves: np.ndarray, true_moves: np.ndarray) -> bool:
    """The best forecast of noise is flat too, so flatness is a fault only if more would help."""
    stretched = moves * (moves * true_moves).sum() / ((moves**2).sum() or 1)
    return np.abs(stretched - true_moves).sum() < _STRETCHED * np.abs(moves - true_moves).sum()


def _on_accuracy(d: Diagnosis, model: Model, too_flat: bool) -> dict[str, str]:
    advice = {}
    beaten = {name for name, error in d.errors.items() if d.errors["model"] > _BEATEN * error}
    if naive := sorted(beaten - {"linear start", WITHOUT_ARCHITECTURE}):
        linear = not isinstance(model, NetworkModel) or model.linear_skip
        remedy = "Raise `input_chunk_length`" if linear else "Set `linear_skip=True`"
        advice["naive"] = f"The {naive[-1]} forecast does better. {remedy}."
    if "linear start" in beaten:
        remedy = "Raise `dropout`, or give it more series or covariates"
        remedy = remedy if model.n_epochs is None else "Leave `n_epochs` unset"
        advice["network"] = f"The network does worse than its own linear start. {remedy}."
    if d.errors.get(WITHOUT_ARCHITECTURE, np.inf) < _NO_GAIN * d.errors["model"]:
        advice["architecture"] = (
            "The architecture adds nothing to the seasonal parts. `SeasonalAttention` has those "
            "alone, and is faster."
        )
    # The best forecast of a random walk lags too. Lag is a fault where a season would foretell.
    if d.lag and d.lag_saving > _LAG_SAVING and "seasonal naive" in beaten:
        advice["lag"] = (
            f"The forecast is {abs(d.lag)} steps {'late' if d.lag > 0 else 'early'}. Give it the "
            "calendar through `add_encoders`, or a longer `input_chunk_length`."
        )
    if d.amplitude < _FLAT and (too_flat or "seasonal naive" in beaten):
        advice["smoothing"] = "The forecast is too flat. Train it for longer."
    return advice


def _on_bias(d: Diagnosis, b: Backtest) -> dict[str, str]:
    # Forecasts whose horizons overlap make much the same error, and so count as one.
    apart = np.unique(b.origins // b.leads[-1], return_index=True)[1]
    errors = pd.DataFrame(b.forecast - b.truth).mean(axis=1)[apart]
    if abs(d.bias) > _BIAS * d.errors["model"] and abs(d.bias) > _STANDARD_ERRORS * errors.sem():
        return {
            "bias": f"The forecast is too {'high' if d.bias > 0 else 'low'}, by {abs(d.bias):.3g} "
            "on average. Fit again on the newest data, or add the covariate that has changed."
        }
    return {}


def _on_coverage(d: Diagnosis, b: Backtest) -> dict[str, str]:
    if d.coverage is None or d.coverage_by_step is None:
        return {}
    nominal, overall = NOMINAL, d.coverage
    rows = len(b.origins)
    # Each place has its coverage, and about that many independent tries at it.
    places = {"": (overall, rows / np.sqrt(b.leads.mean()))}
    places |= {f" at step {k}": (x, rows / np.sqrt(k)) for k, x in d.coverage_by_step.items()}
    if (by_hour := d.coverage_by_hour) is not None:
        places |= {f" at hour {k}": (x, rows / len(by_hour)) for k, x in by_hour.items()}
    misses = {
        place: share
        for place, (share, tries) in places.items()
        if abs(share - nominal) > _MISSED_COVERAGE
        and abs(share - nominal) > _STANDARD_ERRORS * np.sqrt(nominal * (1 - nominal) / tries)
        # A truth that is often exactly zero lies on the edge of an interval that is not too wide.
        and not (share > nominal and np.mean(b.truth == 0) > 1 - nominal)
    }
    if not misses:
        return {}
    place = "" if "" in misses else max(misses, key=lambda key: abs(misses[key] - nominal))
    fault = "narrow" if misses[place] < nominal else "wide"
    return {
        "coverage": f"The intervals are too {fault}{place}: they cover {misses[place]:.0%}, not "
        f"{nominal:.0%}. Fit again on the newest data, or in sktime `update` with it."
    }


def _on_covariates(d: Diagnosis) -> dict[str, str]:
    findings = [
        f"Covariate {name!r} runs from {row['from']:.4g} to {row['to']:.4g}, and in training ran "
        f"from {row['trained from']:.4g} to {row['trained to']:.4g}."
        for name, row in d.covariates[d.covariates["far outside"] > _STRANGE].iterrows()
    ]
    return (
        {"covariates": " ".join([*findings, "Check the units, or fit again."])} if findings else {}
    )


def _on_settings(d: Diagnosis, model: SingleModel) -> dict[str, str]:
    advice, period = {}, d.period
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
    if d.gate is not None and d.gate > _STUCK_GATE:
        switch = "use_ema" if hasattr(model, "use_ema") else "ema_embedding"
        advice["gate"] = (
            f"The EMA gate is stuck near 1, so the average is unused. Set `{switch}=False`."
        )
    return advice
