"""All that `explain` uses of the sktime forecasters, beyond sktime's own API."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from darts import TimeSeries

from ._base import TableForecaster
from ._record import TAILS
from ._rows import member_numbers, members_of, times_of
from ._to_darts import to_darts

__all__ = ["TAILS", "Member", "Record", "TableForecaster", "members_in"]


class Record(NamedTuple):
    """What was forecast of one series before its updates."""

    origins: np.ndarray  # (N,), steps of the series
    values: np.ndarray  # (N, H, C, 1 or 3): the point, and any bounds


class Member(NamedTuple):
    """One series of a forecaster, as its Darts model reads it."""

    series: TimeSeries
    past: TimeSeries | None
    future: TimeSeries | None
    unseen: int  # the first step of `series` after the forecaster's own cutoff
    columns: list  # the user's names of the targets
    labels: Callable[[pd.Index], pd.Index]  # from the series' times to the user's
    record: Record | None  # None if there are new rows to score


def members_in(
    forecaster: TableForecaster, y: Any, X: Any, choose: Callable[[list], list[int]]
) -> dict[Any, Member]:
    """The members at the places that `choose` picks among the keys, continued with `y` and `X`."""
    forecaster.check_is_fitted()
    forecaster, trained = copy.copy(forecaster), forecaster._history
    forecaster._converter_store_y, forecaster._learns_from_updates = {}, False
    if y is not None:
        forecaster.update(y, X, update_params=False)
    history, model = forecaster._history_with(forecaster._check_X(X)[0]), forecaster.model_
    if history.y.index.nlevels > 1:
        history = history.observed()
    history = replace(history, cutoffs=history.cutoffs[choose(members_of(history.cutoffs))])
    data = to_darts(history, history.origins(), model.output_chunk_length)
    members, cutoffs, columns = {}, trained.origins(), list(history.y.columns)
    record = history.record if y is None else None
    if record is not None:
        owners = member_numbers(record.index, history.cutoffs)
        places = data.axis.times.get_indexer(history.grid.clock(times_of(record.index)))
        recorded = record.to_numpy().reshape(
            len(record), model.output_chunk_length, len(columns), -1
        )
    for i, before in enumerate(member_numbers(history.cutoffs, trained.cutoffs)):
        series, past, future = (x[i] if x else None for x in (data.series, data.past, data.future))
        assert series is not None
        if future is not None:  # Unlike `predict`, nothing here may run on made-up covariates.
            future = future[
                : int(data.known[i].max(initial=data.cutoffs[i, 0]) + 1 - data.starts[i])
            ]
        unseen = 0 if before < 0 else int((series.time_index <= cutoffs[before, 0]).sum())
        own = None
        if record is not None:
            own = Record(places[owners == i] + 1 - data.starts[i], recorded[owners == i])
        members[data.members[i]] = Member(
            series, past, future, unseen, columns, history.grid.labels, own
        )
    return members
