"""What a forecaster would have said before each update, for `diagnose` to hold against what came.

A record has a row for each member and cutoff, with the (H, C, 1 or 3) points and bounds in it.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..darts.interface import Model, Query, predictor_of
from ._history import History
from ._rows import last_rows, member_numbers, times_of
from ._to_darts import to_darts

# Intervals are recorded, shown and checked between these quantiles.
TAILS = 0.1, 0.9
# A record keeps this many forecasts of each member, and takes at most this many within a chunk.
_KEPT, _IN_A_CHUNK = 64, 8


def _due(old: History, new: History, H: int) -> pd.Index:
    """The old cutoffs that the new rows follow, and that no recorded one is close to."""
    cutoffs = old.observed().cutoffs
    if new.X is not None and new.roles["static"]:  # No forecast can do without them.
        described = last_rows(new.X[new.roles["static"]].dropna().index)
        cutoffs = cutoffs[member_numbers(cutoffs, described) >= 0]
    cutoffs = cutoffs[cutoffs.isin(last_rows(old.y.index.sort_values()))]
    cutoffs = cutoffs[
        times_of(new.cutoffs)[member_numbers(cutoffs, new.cutoffs)] > times_of(cutoffs)
    ]
    if old.record is None or cutoffs.empty:
        return cutoffs
    recorded = last_rows(old.record.index)
    steps = old.grid.count(old.grid.clock(times_of(cutoffs.append(recorded))))[0]
    before = member_numbers(cutoffs, recorded)
    since = steps[: len(cutoffs)] - steps[len(cutoffs) + before]
    return cutoffs[(before < 0) | (since >= H / _IN_A_CHUNK)]


def _forecasts(model: Model, history: History) -> pd.DataFrame:
    """The record's rows at these cutoffs. A step whose covariates are still unknown has NaN."""
    H, predictor = model.output_chunk_length, predictor_of(model)
    data = to_darts(history, history.origins(), H)
    windows = predictor.windows(Query.of_ends(data.series, data.past, data.future), H)
    values = predictor.points(windows, H)[..., None]
    if model.likelihood is not None:
        values = np.concatenate([values, predictor.quantiles(windows, H, TAILS)], -1)
    for i, known in enumerate(data.known if data.future else ()):
        values[i, ~np.isin(data.cutoffs[i] + 1 + np.arange(H), known)] = np.nan
    return pd.DataFrame(values.reshape(len(values), -1), history.cutoffs)


def with_record(model: Model, old: History, new: History) -> History:
    """The `new` history, with what a model that has seen only the `old` one forecasts of it."""
    if (cutoffs := _due(old, new, model.output_chunk_length)).empty:
        return new
    rows = pd.concat([old.record, _forecasts(model, replace(new, y=old.y, cutoffs=cutoffs))])
    return replace(new, record=rows.groupby(member_numbers(rows.index, new.cutoffs)).tail(_KEPT))
