"""One forecast, taken apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..darts.interface import Predictor
from ..networks import Forecast
from . import _plots
from ._case import case_of, recording
from ._internals import RECORDED, Internals, array


@dataclass
class Explanation:
    """One column's forecast of one chunk, on the series' own time axis.

    Attributes
    ----------
    context, forecast : pandas.Series
        What the architecture read, and what it forecasts; with a distribution, its level.
    contributions : pandas.DataFrame
        The window's level, and what the architecture and each shared part add to it,
        in the data's units. "skew and floor" leads from their median to the mean, and up to
        zero. Each row adds up to the forecast.
    details : dict of str to pandas.DataFrame
        What the architecture's own layers did.
    """

    context: pd.Series
    forecast: pd.Series
    contributions: pd.DataFrame
    details: dict[str, pd.DataFrame]

    @property
    def shares(self) -> pd.Series:
        """Each part's share of the forecast's movement away from the level."""
        sizes = self.contributions.drop(columns="level").abs().sum()
        return sizes / (sizes.sum() or 1)

    def plot(self) -> Any:
        """A Matplotlib figure with a panel for each table."""
        return _plots.explanation(self)


def explain(
    model: Any,
    series: Any = None,
    past_covariates: Any = None,
    future_covariates: Any = None,
    *,
    X: Any = None,
    column: Any = None,
    member: Any = None,
) -> Explanation:
    """Explain the forecast that follows a series.

    Parameters
    ----------
    model : NetworkModel or NetworkForecaster
        A fitted model of either host. It is not changed.
    series : TimeSeries, or sktime's `y`
        The series to continue. None is the one that the model was fitted on.
    past_covariates, future_covariates : TimeSeries, optional
        For a Darts model, as in `predict`.
    X : pandas.DataFrame, optional
        For an sktime forecaster: rows for the whole output chunk.
    column : optional
        The target column. None is the first.
    member : optional
        For an sktime panel, the series' key. None is the first.
    """
    case = case_of(model, series, past_covariates, future_covariates, X, column, member)
    predictor, end = Predictor(case.model), len(case.series)
    network, windows = predictor.network, case.windows(np.array([end]))
    objective = predictor.objective
    shapes, channel = network.shapes, windows.channel(case.column)
    context = case.times(np.arange(end - network.recent, end))
    horizon = case.times(end + shapes.shift + np.arange(shapes.horizon))

    with predictor.running():
        w = windows.select([0]).gather(predictor.device)
        x, shift, scale = network.normalise(**w.inputs())
        with recording(network.architecture, *RECORDED) as calls:
            whole = network.parts(x, scale)
        parts = {name: network.smooth(part) for name, part in whole.terms.items()}
        offsets = objective.quantile_offsets(Forecast(whole.total(), shift, scale, whole.width))
        parts["architecture"] = parts["architecture"] + offsets
        parts = {name: part[0, :, channel] for name, part in parts.items()}
        point = array(predictor.module.describe(w)[0, :, channel, 0])
        # Sorting decides which output is the median at each step.
        locations = torch.stack(list(parts.values())).sum(0)[:, : shapes.locations]
        middle = locations.argsort(-1)[:, shapes.locations // 2, None]
        level, size = float(shift[0, 0, channel]), float(scale[0, 0, channel])
        gain = 1.0 if network.gain is None else float(network.gain)
        columns = windows.columns
        internals = Internals(
            network.architecture,
            calls,
            x.newest(network.recent),
            channel,
            level,
            size,
            gain,
            context,
            horizon,
            columns,
        )
        details = internals.tables()

    if objective.units == "none":  # The parts add up to a logit, which has no units.
        level, size = 0.0, 1.0
    terms = {name: size * array(part.gather(1, middle)[:, 0]) for name, part in parts.items()}
    contributions = pd.DataFrame({"level": level, **terms}, horizon)
    if objective.measures_errors:
        contributions["skew and floor"] = point - contributions.sum(axis=1)
    observed = case.series.values(copy=False)[-network.recent :, case.column]
    observed = np.pad(observed, (network.recent - len(observed), 0), constant_values=np.nan)
    return Explanation(
        pd.Series(observed, context, name=case.name),
        contributions.sum(axis=1).rename(case.name),
        contributions,
        details,
    )
