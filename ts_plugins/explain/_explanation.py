"""One forecast, taken apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..darts.interface import Predictor, Query, SingleModel
from . import _plots
from ._case import TAILS, Case, cases_of, forecasts_of, lead_of, members_of, query_of, recording
from ._effects import effects
from ._internals import RECORDED, Internals, array


@dataclass
class Explanation:
    """One column's forecast of one chunk, on the series' own time axis.

    Attributes
    ----------
    context, forecast : pandas.Series
        What the architecture read, and the point forecast.
    interval : pandas.DataFrame or None
        The 0.1 and 0.9 quantiles, if the model has any.
    effects : pandas.DataFrame
        What each covariate adds to the forecast, against its usual value and in the data's units.
        "history" is the forecast with all of them at that value. Each row adds up to the forecast.
    contributions : pandas.DataFrame
        The window's level, and what the architecture and each other part add to it, or in an
        ensemble each member. "effects" are those of covariates and the calendar that the fit solved
        for. "skew and floor" leads from their median to the mean, and up to zero.
        Each row adds up to the forecast, or with a bounded likelihood to the first raw output.
    details : dict of str to pandas.DataFrame
        What the architecture's own layers did. An ensemble has none.
    """

    context: pd.Series
    forecast: pd.Series
    interval: pd.DataFrame | None
    effects: pd.DataFrame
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
    model : Darts model or sktime forecaster
        A fitted model or ensemble of this package. It is not changed.
    series : TimeSeries, or sktime's `y`
        The series to continue. None is the one that the model was fitted on.
    past_covariates, future_covariates : TimeSeries, optional
        For a Darts model, as in `predict`.
    X : pandas.DataFrame, optional
        For an sktime forecaster: rows for the whole output chunk.
    column : optional
        The target column. None is the first.
    member : optional
        The series' key in an sktime panel, or its place in a list. None is the first.
    """
    data = series, past_covariates, future_covariates, X
    (case,) = cases_of(model, *data, column, member, every=False).values()
    model, end = case.model, len(case.series)
    query = query_of([case], [np.array([end])])
    horizon = case.times(end + model.output_chunk_shift + np.arange(model.output_chunk_length))
    points, bounds = forecasts_of([case], query)
    forecast = pd.Series(points[0], horizon, name=case.name)
    interval = None if bounds is None else pd.DataFrame(bounds[0], horizon, TAILS)

    recent = Predictor(lead_of(model).model).network.recent
    observed = np.pad(case.values, (recent, 0), constant_values=np.nan)[-recent:]
    context = pd.Series(observed, case.times(np.arange(end - recent, end)), name=case.name)
    parts = _parts if isinstance(model, SingleModel) else _shares_of_members
    table = effects(case, query, forecast)
    return Explanation(context, forecast, interval, table, *parts(case, query, context, forecast))


Parts = tuple[pd.DataFrame, dict[str, pd.DataFrame]]


def _shares_of_members(case: Case, query: Query, context: pd.Series, forecast: pd.Series) -> Parts:
    """How far each member of an ensemble moves the forecast from the context's mean."""
    H, level = len(forecast), np.nan_to_num(context.mean())
    channel = lead_of(case.model).windows(query, H).reading.channel(case.column)
    terms = {
        member.name: weight * (array(member.forecast(query, H, False)[0, :, channel, 0]) - level)
        for member, weight in members_of(case.model)
    }
    table = pd.DataFrame({"level": level, **terms}, forecast.index).fillna(0)
    return table.assign(floor=forecast - table.sum(axis=1)), {}


def _parts(case: Case, query: Query, context: pd.Series, forecast: pd.Series) -> Parts:
    """What each part of a single network adds, and what its architecture's layers did."""
    lead = lead_of(case.model)
    predictor, windows = Predictor(lead.model), lead.windows(query, len(forecast))
    network, objective = predictor.network, predictor.objective
    channel = windows.reading.channel(case.column)

    with predictor.running():
        w = windows.select([0]).gather(predictor.device)
        with recording(network, *RECORDED) as calls:
            f = network(**w.inputs())
        level, size = float(f.shift[0, 0, channel]), float(f.scale[0, 0, channel])
        internals = Internals(
            network.architecture,
            calls,
            f.inputs.newest(network.recent),
            channel,
            level,
            size,
            1.0 if network.gain is None else float(network.gain),
            context.index,
            forecast.index,
            windows.columns,
        )
        details = internals.tables() if calls else {}

    if objective.units == "none":  # The parts add up to a logit, which has no units.
        level, size = 0.0, 1.0
    median = network.inner.locations // 2
    terms = {name: size * array(term[0, :, channel, median]) for name, term in f.terms.items()}
    contributions = pd.DataFrame({"level": level, **terms}, forecast.index)
    if f.effect is not None:
        factor, offset = (array(x[0, :, channel]) for x in f.effect)
        contributions["effects"] = (factor - 1) * contributions.sum(axis=1) + offset
    if objective.units != "none":
        contributions["skew and floor"] = forecast - contributions.sum(axis=1)
    return contributions, details
