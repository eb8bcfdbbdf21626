"""Running a fitted Darts model on a forecaster's history."""

import math
from typing import Any

import numpy as np
import pandas as pd

from ..darts.interface import Model, Query, predictor_of
from ._history import History
from ._rows import last_rows, member_numbers, times_of, whose
from ._to_darts import DartsData, to_darts


def steps_ahead(model: Model, history: History, steps: np.ndarray) -> int:
    """How far to forecast: whole chunks, so that no step depends on which others were asked for."""
    H = model.output_chunk_length
    if history.roles["past"] and steps.max() > H:
        raise ValueError(
            f"`fh` reaches step {steps.max()}{whose(history.cutoffs, steps.max(1).argmax())}, "
            "but `past_columns` end at the cutoff, so the forecast cannot go beyond "
            f"`output_chunk_length` ({H}). Raise it and fit again."
        )
    return H * max(math.ceil(steps.max() / H), 1)


def forecast_values(
    model: Model, history: History, origins: np.ndarray, steps: np.ndarray, alpha: Any = None
) -> tuple[DartsData, np.ndarray]:
    """(members, cutoffs, steps, C, ...): the forecasts from each member's own `origins`."""
    n = steps_ahead(model, history, steps)
    data = to_darts(history, origins, n, before=max(-int(steps.min()), 0))
    check_known(history, data, steps)

    # A step up to the cutoff is forecast from the row before it, and the first row from itself.
    ends = (data.cutoffs + 1 - data.starts[:, None])[..., None] + steps[:, None].clip(max=1) - 1
    if steps.min() < 1:
        begun = [np.isfinite(s.values(copy=False)).cumsum(0).all(1).argmax() for s in data.series]
        ends = np.maximum(ends, 1 + np.array(begun)[:, None, None])
    # The model takes each member's distinct origins in ascending order, so number them so.
    size, member = len(data.axis.times) + 1, np.arange(len(origins))[:, None, None]
    distinct, window = np.unique((member * size + ends).ravel(), return_inverse=True)
    each = np.split(distinct % size, np.flatnonzero(np.diff(distinct // size)) + 1)
    predictor = predictor_of(model)
    windows = predictor.windows(Query(data.series, data.past, data.future, each), n)
    values = (
        predictor.points(windows, n) if alpha is None else predictor.quantiles(windows, n, alpha)
    )
    return data, values[window.reshape(ends.shape), steps[:, None].clip(min=1) - 1]


def check_known(history: History, data: DartsData, steps: np.ndarray) -> None:
    """Refuse an `X` that lacks a step that is asked for."""
    for member, known in enumerate(data.known if data.future else ()):
        asked = (data.cutoffs[member, :, None] + steps[member, steps[member] > 0]).ravel()
        if len(absent := asked[~np.isin(asked, known)]):
            time = history.grid.labels(data.axis.times[absent]).min()
            raise ValueError(
                f"`X` has no row for {time}{whose(history.cutoffs, member)}. Pass "
                f"{history.roles['future']} for every step of `fh`."
            )


def labels_of(history: History, data: DartsData, places: np.ndarray) -> pd.Index:
    """The user's labels of (members, steps) places. One run of steps keeps its `freq`."""
    first, last = places[0, 0], places[0, -1]
    if len(places) == 1 and last - first + 1 == places.size:
        return history.grid.labels(data.axis.stretch(0, first, last + 1))
    return history.grid.labels(data.axis.times[places.ravel()])


def learn_from_new_rows(model: Model, old: History, new: History, data: DartsData) -> None:
    """Recalibrate the intervals on the rows of `data` that come after the `old` history."""
    seen = last_rows(old.y.sort_index().index)
    seen_until = new.grid.clock(times_of(seen))
    counts = {}
    for i, before in enumerate(member_numbers(new.cutoffs, seen)):
        series = data.series[i]
        # A new member's first row has nothing to be forecast from.
        rows = len(series) - (1 if before < 0 else (series.time_index <= seen_until[before]).sum())
        if rows > 0 and np.isfinite(series.values(copy=False)[-rows:]).any():
            counts[i] = int(rows)
    predictor = predictor_of(model)
    if counts and predictor.has_width:
        past, future = (each and [each[i] for i in counts] for each in (data.past, data.future))
        predictor.learn_from([data.series[i] for i in counts], past, future, list(counts.values()))
