"""A history as Darts series."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from darts import TimeSeries

from ..columns import TEXT_WIDTH, text_vector
from ..darts.interface import NAME_KEY
from ._grid import Axis
from ._history import History
from ._rows import member_numbers, members_of, times_of


class DartsData(NamedTuple):
    """One series for each member, in the order of the history's cutoffs.

    Each is a stretch of `axis`, and the integers here are places on that axis.
    """

    members: list[Any]
    axis: Axis
    starts: np.ndarray  # (members,)
    cutoffs: np.ndarray  # (members, cutoffs)
    series: list[TimeSeries]
    past: list[TimeSeries] | None
    future: list[TimeSeries] | None
    known: list[np.ndarray]  # for each member, the places that `X` has a row for


def to_darts(history: History, origins: np.ndarray, ahead: int = 0, before: int = 0) -> DartsData:
    """Each member up to the last of its `origins`, which are (members, cutoffs) clock readings.

    To forecast, give the steps `ahead` that known covariates must cover. The axis also has
    at least `before` steps before each origin.
    """
    grid, y, X, members = history.grid, history.y, history.X, members_of(history.cutoffs)
    y_rows, y_clock = _rows_by_member(y, history), grid.clock(times_of(y.index))
    readings = y_clock.to_numpy()
    firsts = pd.Index(np.minimum([readings[rows].min() for rows in y_rows], origins.min(1)))
    axis = Axis(grid, firsts, pd.Index(origins.max(1)), before, ahead)

    y_places = axis.times.get_indexer(y_clock)
    cutoffs = axis.times.get_indexer(origins.ravel()).reshape(origins.shape)
    starts = axis.times.get_indexer(firsts)
    stretches = list(enumerate(zip(starts.tolist(), (cutoffs.max(1) + 1).tolist(), strict=True)))

    targets, columns, statics = _floats(y), [str(name) for name in y.columns], _statics(history)
    series = [
        TimeSeries(
            axis.stretch(i, start, stop),
            _laid(targets[y_rows[i]], y_places[y_rows[i]], start, stop),
            components=columns,
            static_covariates=statics.get(i),
            metadata={NAME_KEY: repr(members[i])} if y.index.nlevels > 1 else None,
            copy=False,
        )
        for i, (start, stop) in stretches
    ]
    if X is None:
        return DartsData(members, axis, starts, cutoffs, series, None, None, [])

    # Rows outside a member's stretch, or between its steps, are never read.
    x_rows = _rows_by_member(X, history)
    x_places = axis.times.get_indexer(grid.clock(times_of(X.index)))
    known = [x_places[rows] for rows in x_rows]

    def covariates(role: str, beyond: int) -> list[TimeSeries] | None:
        if not history.roles[role]:
            return None
        values, names = _encoded(X[history.roles[role]], history.text)
        return [
            TimeSeries(
                axis.stretch(i, start, stop + beyond),
                _laid(values[x_rows[i]], known[i], start, stop + beyond, extend=beyond > 0),
                components=names,
                copy=False,
            )
            for i, (start, stop) in stretches
        ]

    past, future = covariates("past", 0), covariates("future", ahead)
    return DartsData(members, axis, starts, cutoffs, series, past, future, known)


def _rows_by_member(frame: pd.DataFrame, history: History) -> list[np.ndarray]:
    """The row numbers of each member of the history."""
    numbers = member_numbers(frame.index, history.cutoffs)
    order = np.argsort(numbers, kind="stable")
    # The first part holds the rows of unknown members.
    return np.split(order, np.searchsorted(numbers[order], np.arange(len(history.cutoffs))))[1:]


def _laid(
    values: np.ndarray, places: np.ndarray, start: int, stop: int, extend: bool = False
) -> np.ndarray:
    """Rows at their places, with gaps between them. `extend` repeats the last one to the end."""
    laid = np.full((stop - start, values.shape[1]), np.nan, values.dtype)
    inside = (places >= start) & (places < stop)
    steps = places[inside] - start
    laid[steps] = values[inside]
    if extend and len(steps):
        last = steps.max()
        laid[last:] = laid[last]
    return laid


def _floats(frame: pd.DataFrame) -> np.ndarray:
    single = all(dtype == np.float32 for dtype in frame.dtypes)
    return frame.to_numpy(np.float32 if single else float, na_value=np.nan)


def _encoded(X: pd.DataFrame, text: list) -> tuple[np.ndarray, list[str]]:
    """The columns as floats, with a vector for each level of the `text` ones, and their names."""
    blocks, names = [], []
    for name, column in X.items():
        if name in text:
            codes, levels = pd.factorize(column, use_na_sentinel=False)
            blocks.append(np.array([text_vector(level) for level in levels])[codes])
            names += [f"{name}#{digit}" for digit in range(TEXT_WIDTH)]
        else:
            blocks.append(_floats(column.to_frame()))
            names.append(str(name))
    return np.hstack(blocks), names


def _statics(history: History) -> dict[int, pd.DataFrame]:
    """One row for each member that `X` has, by its number."""
    if history.X is None or not history.roles["static"]:
        return {}
    frame = history.X[history.roles["static"]]
    numbers = member_numbers(frame.index, history.cutoffs)
    groups = frame[numbers >= 0].groupby(numbers[numbers >= 0])
    first = groups.first()
    if (varies := groups.nunique().to_numpy() > 1).any():
        row, column = np.argwhere(varies)[0]
        raise ValueError(
            f"Column {frame.columns[column]!r} changes within series "
            f"{members_of(history.cutoffs)[first.index[row]]}. Take it out of `static_columns`."
        )
    # As categories, levels stay levels in Darts even if they look like numbers.
    first = first.astype({c: "category" if c in history.text else float for c in first})
    first = first.rename(columns=str)
    return {number: first.iloc[row : row + 1] for row, number in enumerate(first.index)}
