"""One column of one series with a fitted model, whichever host they came from."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from darts import TimeSeries
from darts.utils.ts_utils import series2seq
from darts.utils.utils import generate_index
from torch import nn

from ..columns import as_spelled_in
from ..darts.interface import Member, Model, NetworkMember, Query, SingleModel, predictor_of
from ..fitting.fingerprints import rows_seen
from ..sktime.interface import TAILS, Record, TableForecaster, members_in

NOMINAL = round(TAILS[1] - TAILS[0], 2)


@dataclass
class Case:
    """`unseen` is the first step of `series` that the model did not train on."""

    model: Model
    series: TimeSeries
    past: TimeSeries | None
    future: TimeSeries | None
    unseen: int
    column: int
    labels: Callable[[pd.Index], pd.Index] = lambda times: times
    record: Record | None = None

    @property
    def name(self) -> str:
        """The column's name."""
        return self.series.components[self.column]

    def times(self, steps: np.ndarray) -> pd.Index:
        """The user's labels of steps of the series, or beyond either end."""
        first, freq = min(int(steps.min()), 0), self.series.freq
        start = self.series.start_time() + first * freq if first else self.series.start_time()
        axis = generate_index(start, length=int(steps.max()) + 1 - first, freq=freq)
        return self.labels(axis.rename(self.series.time_index.name)[steps - first])

    @property
    def values(self) -> np.ndarray:
        """The column."""
        return self.series.values(copy=False)[:, self.column].astype(float)


def members_of(model: Model) -> list[tuple[Member, float]]:
    """An ensemble's members with their weights, or a single model as the only member."""
    if isinstance(model, SingleModel):
        return [(NetworkMember("", model), 1.0)]
    assert model.blend_ is not None
    return list(zip(model.blend_.members, model.blend_.weights, strict=True))


def lead_of(model: Model) -> NetworkMember:
    """The network that reads the data for the whole model."""
    (lead, _), *_ = members_of(model)
    assert isinstance(lead, NetworkMember)
    return lead


def query_of(cases: Sequence[Case], origins: Sequence[np.ndarray]) -> Query:
    """The one-chunk forecasts from these steps, with any covariates that the model has stored."""
    model, series = cases[0].model, [case.series for case in cases]
    past = [model.past_covariate_series if c.past is None else c.past for c in cases]
    future = [model.future_covariate_series if c.future is None else c.future for c in cases]
    return Query(series, *(None if x[0] is None else x for x in (past, future)), origins)  # type: ignore[call-arg, arg-type]


def forecasts_of(cases: Sequence[Case], query: Query) -> tuple[np.ndarray, np.ndarray | None]:
    """(N, H): the point forecasts of the cases' column, and (N, H, 2) any interval around them."""
    model = cases[0].model
    predictor, H = predictor_of(model), model.output_chunk_length
    windows = predictor.windows(query, H)
    columns = np.repeat([case.column for case in cases], [len(each) for each in query.origins])
    at = np.arange(len(columns)), slice(None), columns
    points = predictor.points(windows, H)[at].astype(float)
    return points, None if model.likelihood is None else predictor.quantiles(windows, H, TAILS)[at]


def _place(names: list, name: Any, argument: str) -> int:
    if name is not None and name not in names:
        raise ValueError(f"`{argument}` must be one of {names[:20]}, not {name!r}.")
    return 0 if name is None else names.index(name)


def _column(names: list, name: Any) -> int:
    return _place(names, as_spelled_in(names, [name])[0], "column")


def cases_of(
    model: Any, series: Any, past: Any, future: Any, X: Any, column: Any, member: Any, every: bool
) -> dict[Any, Case]:
    """Check the arguments against the model's host, and give the `member` that they name.

    With `every`, and no member named, give all of them.
    """

    def choose(keys: list) -> list[int]:
        return (
            list(range(len(keys))) if every and member is None else [_place(keys, member, "member")]
        )

    if isinstance(model, TableForecaster):
        if past is not None or future is not None:
            raise ValueError("An sktime forecaster takes its covariates as `X`.")
        return {
            key: Case(
                model.model_,
                m.series,
                m.past,
                m.future,
                m.unseen,
                _column(m.columns, column),
                m.labels,
                m.record,
            )
            for key, m in members_in(model, series, X, choose).items()
        }
    if not isinstance(model, Model):
        raise TypeError(
            f"`model` must be a ts_plugins model or forecaster, not {type(model).__name__}."
        )
    if (model.model if isinstance(model, SingleModel) else model.blend_) is None:
        raise ValueError("The model is not fitted. Call `fit` first.")
    if X is not None:
        raise ValueError("A Darts model takes `series` and its covariates, and no `X`.")
    series = series2seq(model.training_series if series is None else series)
    if not series or not all(isinstance(each, TimeSeries) for each in series):
        raise ValueError("Pass a `TimeSeries`, or a list of them, as `series`.")
    past, future = ([None] * len(series) if x is None else series2seq(x) for x in (past, future))
    if not len(series) == len(past) == len(future):
        raise ValueError("Pass one series of each kind of covariates for each one in `series`.")
    keys = list(range(len(series)))
    return {i: _darts_case(model, series[i], past[i], future[i], column) for i in choose(keys)}


def _darts_case(model: Model, series: TimeSeries, past: Any, future: Any, column: Any) -> Case:
    trained, names = model.training_series, list(series.components)
    unseen = rows_seen(lead_of(model).model.trained_marks, series.time_index, series.values())
    if trained is not None and trained.freq == series.freq:
        own = as_spelled_in(list(trained.components), names)
        if set(own) == set(trained.components):
            if series.start_time() == trained.end_time() + trained.freq:
                earlier = trained[own].with_columns_renamed(own, names)
                series, unseen = series.prepend(earlier.astype(series.dtype)), unseen + len(earlier)
            unseen = max(unseen, int((series.time_index <= trained.end_time()).sum()))
    return Case(model, series, past, future, unseen, _column(names, column))


@contextmanager
def recording(network: nn.Module, *kinds: type) -> Iterator[dict[Any, tuple[tuple, dict]]]:
    """Collects the last call's arguments for each layer of these kinds, in calling order."""
    calls: dict[Any, tuple[tuple, dict]] = {}

    def note(layer: nn.Module, args: tuple, kwargs: dict) -> None:
        calls[layer] = (
            args,
            {key: copy.copy(x) if isinstance(x, list) else x for key, x in kwargs.items()},
        )

    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, kinds):
                hooks.enter_context(layer.register_forward_pre_hook(note, with_kwargs=True))
        yield calls
