"""All that `explain` uses of the sktime forecasters, beyond sktime's own API."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
from darts import TimeSeries

from ._base import NetworkForecaster
from ._rows import member_numbers, members_of
from ._to_darts import to_darts

__all__ = ["Member", "NetworkForecaster", "member_of"]


class Member(NamedTuple):
    """One series of a forecaster, as its Darts model reads it."""

    series: TimeSeries
    past: TimeSeries | None
    future: TimeSeries | None
    unseen: int  # the first step of `series` after the forecaster's own cutoff
    columns: list  # the user's names of the targets
    labels: Callable[[pd.Index], pd.Index]  # from the series' times to the user's


def member_of(
    forecaster: NetworkForecaster, y: Any, X: Any, choose: Callable[[list], int]
) -> Member:
    """The member at the place that `choose` picks among the keys, continued with `y` and `X`."""
    forecaster.check_is_fitted()
    forecaster, trained = copy.copy(forecaster), forecaster._history
    forecaster._converter_store_y = {}
    if y is not None:
        forecaster.update(y, X, update_params=False)
    history, model = forecaster._history_with(forecaster._check_X(X)[0]), forecaster.model_
    history = replace(history, cutoffs=history.cutoffs[[choose(members_of(history.cutoffs))]])
    data = to_darts(history, history.origins(), model.output_chunk_length)
    (series,) = data.series
    past, future = (each[0] if each else None for each in (data.past, data.future))
    if future is not None:  # Unlike `predict`, nothing here may run on made-up covariates.
        future = future[: int(data.known[0].max(initial=data.cutoffs.item()) + 1 - data.starts[0])]
    (before,) = member_numbers(history.cutoffs, trained.cutoffs)
    unseen = 0 if before < 0 else int((series.time_index <= trained.origins()[before, 0]).sum())
    return Member(series, past, future, unseen, list(history.y.columns), history.grid.labels)
