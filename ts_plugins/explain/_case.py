"""One column of one series with a fitted model, whichever host they came from."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from darts import TimeSeries
from darts.utils.utils import generate_index
from torch import nn

from ..columns import as_spelled_in
from ..darts.interface import InferenceWindows, NetworkModel, Predictor
from ..sktime.interface import NetworkForecaster, member_of


@dataclass
class Case:
    """`unseen` is the first step of `series` that the model did not train on."""

    model: NetworkModel
    series: TimeSeries
    past: TimeSeries | None
    future: TimeSeries | None
    unseen: int
    column: int
    labels: Callable[[pd.Index], pd.Index] = lambda times: times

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

    def windows(self, origins: np.ndarray) -> InferenceWindows:
        """The one-chunk windows at these steps."""
        past, future = (None if s is None else [s] for s in (self.past, self.future))
        return Predictor(self.model).windows(
            self.model.output_chunk_length, [self.series], past, future, [origins]
        )


def _place(names: list, name: Any, argument: str) -> int:
    if name is not None and name not in names:
        raise ValueError(f"`{argument}` must be one of {names[:20]}, not {name!r}.")
    return 0 if name is None else names.index(name)


def _column(names: list, name: Any) -> int:
    return _place(names, as_spelled_in(names, [name])[0], "column")


def case_of(
    model: Any, series: Any, past: Any, future: Any, X: Any, column: Any, member: Any
) -> Case:
    """Check the arguments of `explain` or `diagnose` against the model's host."""
    if isinstance(model, NetworkForecaster):
        if past is not None or future is not None:
            raise ValueError("An sktime forecaster takes its covariates as `X`.")
        m = member_of(model, series, X, lambda keys: _place(keys, member, "member"))
        position = _column(m.columns, column)
        return Case(model.model_, m.series, m.past, m.future, m.unseen, position, m.labels)
    if not isinstance(model, NetworkModel):
        raise TypeError(
            f"`model` must be a ts_plugins model or forecaster, not {type(model).__name__}."
        )
    if model.model is None:
        raise ValueError("The model is not fitted. Call `fit` first.")
    if X is not None or member is not None:
        raise ValueError("A Darts model takes `series` and its covariates, and no `X` or `member`.")
    trained = model.training_series
    series = trained if series is None else series
    if not isinstance(series, TimeSeries):
        raise ValueError("Pass one `TimeSeries` as `series`.")
    unseen = 0
    names = list(series.components)
    if trained is not None and trained.freq == series.freq:
        own = as_spelled_in(list(trained.components), names)
        if set(own) == set(trained.components):
            if series.start_time() == trained.end_time() + trained.freq:
                earlier = trained[own].with_columns_renamed(own, names)
                series = series.prepend(earlier.astype(series.dtype))
            unseen = int((series.time_index <= trained.end_time()).sum())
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
