"""What a diagnosis has found, and its report."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from . import _plots
from ._case import NOMINAL

WITHOUT_ARCHITECTURE = "without the architecture"
# The report lists this many of a panel's members.
_WORST = 5


@dataclass
class Diagnosis:
    """Findings for one column. Print it for a short report. Errors are MAEs in the data's units.

    Attributes
    ----------
    errors : pandas.Series
        Of the model, the last value and the seasonal-naive forecast. A model with the seasonal
        parts also has its linear start's, and its own without the architecture.
    by_step : pandas.DataFrame
        The same for each step of the horizon.
    by_hour, by_weekday : pandas.Series or None
        The model's, by the forecast's time, where the time axis has them.
    bias : float
        The mean of the forecast less the truth.
    coverage : float or None
        The share of the truths that the 80% interval covered.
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
    coverage: float | None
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
        if self.coverage is not None:
            lines.append(f"Coverage of the {NOMINAL:.0%} interval: {self.coverage:.0%}")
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
