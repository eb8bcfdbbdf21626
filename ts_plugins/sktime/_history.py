"""The data that a forecaster has seen, and where each member of it continues from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..columns import as_spelled_in, column_order, is_text
from ._calendars import infer_grid
from ._grid import Grid
from ._rows import Timeline, last_rows, member_numbers, times_of, with_times
from ._time_checks import refuse_jumps, refuse_strays


@dataclass
class History:
    """`y` and `X` in their fitted column order, with the role of each column of `X`.

    `cutoffs` has the index entry that each member continues from, in the order of the forecasts.
    `retired` has the last one of each member whose rows are no longer read.
    """

    grid: Grid
    y: pd.DataFrame
    X: pd.DataFrame | None
    roles: dict[str, list]
    text: list
    cutoffs: pd.Index
    retired: pd.Index | None = None
    record: pd.DataFrame | None = None  # see `_record.py`

    @classmethod
    def start(
        cls, y: pd.DataFrame, X: pd.DataFrame | None, past: Any, static: Any, freq: Any
    ) -> History:
        """The history of a fit. Columns neither `past` nor `static` are known in advance."""
        _check_rows(y, "`y`")
        X = None if X is None or X.columns.empty else X.copy()
        roles = _roles([] if X is None else list(X.columns), past, static)
        text = []
        if X is not None:
            text = [c for c in X if is_text(X[c], f"Column {c!r} of `X`", c in roles["static"])]
            X = _with_numbers(X, text)
            _check_rows(X, "`X`")
        return cls(infer_grid(y.index, freq), y.copy(), X, roles, text, last_rows(y.index))

    def merged(self, y: pd.DataFrame | None, X: pd.DataFrame | None) -> History:
        """This history with more rows. The members of `y` continue from their last row in it."""
        y, X = self.current(y), self.current(X)
        history = self if y is None or y.empty else self._with_y(y)
        return history if X is None or X.columns.empty else history._with_X(X)

    def _with_y(self, y: pd.DataFrame) -> History:
        _check_rows(y, "`y`")
        _check_same_targets(list(self.y.columns), list(y.columns))
        y = self._indexed_alike(_like(self.y, y, "`y`"))
        both = _merge(self.y, y)
        timeline = Timeline(both.index)
        refuse_jumps(self.grid, timeline)
        refuse_strays(self.grid, timeline, len(self.y))
        return replace(self, y=both).moved_to(y.index)

    def moved_to(self, rows: pd.Index) -> History:
        """This history, with the members of these rows continuing from their last one."""
        moved = last_rows(self._indexed_alike(pd.DataFrame(index=rows)).index)
        cutoffs = last_rows(self.cutoffs.append(moved))
        # As in sktime, rows that have all the members also set their order.
        return replace(self, cutoffs=moved if len(moved) == len(cutoffs) else cutoffs)

    def _with_X(self, X: pd.DataFrame) -> History:
        if self.X is None:
            raise ValueError("The forecaster is fitted without `X`. Leave it out, or fit with it.")
        X = X.set_axis(as_spelled_in(list(self.X.columns), list(X.columns)), axis=1)
        if not set(self.roles["future"]) <= set(X.columns) <= set(self.X.columns):
            X = _like(self.X, X, "`X`")
        X = _with_numbers(X, self.text)
        _check_rows(X, "`X`")
        return replace(self, X=_merge(self.X, self._indexed_alike(X)))

    def _indexed_alike(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`frame` with the fitted level names and time zone."""
        self.grid.clock(times_of(frame.index[:1]))
        levels = frame.index.nlevels
        if levels != self.y.index.nlevels:
            raise ValueError(
                f"The forecaster is fitted on {self.y.index.nlevels} index levels, but got "
                f"{levels}. Pass data of the same layout, or fit again."
            )
        if self.grid.zone is not None:
            frame = frame.tz_convert(self.grid.zone, level=levels - 1 or None)
        return frame.rename_axis(self.y.index.names)

    def current(self, frame: Any) -> Any:
        """A frame without the rows of retired members."""
        if frame is None or self.retired is None or frame.index.nlevels != self.retired.nlevels:
            return frame
        return frame[member_numbers(frame.index, self.retired) < 0]

    def without(self, leaving: np.ndarray) -> History:
        """This history, after the members that a mask marks among the cutoffs have retired."""
        earlier = [] if self.retired is None else [self.retired]
        history = replace(self, retired=self.cutoffs[leaving].append(earlier))
        y, X, record = map(history.current, (self.y, self.X, self.record))
        return replace(history, y=y, X=X, record=record, cutoffs=self.cutoffs[~leaving])

    def observed(self) -> History:
        """This history, with the cutoffs of only the members that have had a value."""
        if (rows := self.y.notna().to_numpy().any(1)).all():
            return self
        seen = np.isin(
            np.arange(len(self.cutoffs)), member_numbers(self.y.index[rows], self.cutoffs)
        )
        return replace(self, cutoffs=self.cutoffs[seen])

    def covered_by(self, X: pd.DataFrame | None) -> pd.Index:
        """The cutoffs of the members in `X`, and then a row of it for each that `y` has not had."""
        if X is None or X.columns.empty:
            return self.cutoffs
        given = last_rows(self._indexed_alike(self.current(X)).index)
        if given.empty:
            raise ValueError("`X` has rows of retired members only. Fit again to bring them back.")
        known = self.cutoffs[member_numbers(self.cutoffs, given) >= 0]
        new = given[member_numbers(given, self.cutoffs) < 0]
        return known.append(new) if len(new) else known

    def origins(self) -> np.ndarray:
        """(members, 1): the cutoffs on the grid's clock."""
        return self.grid.clock(times_of(self.cutoffs)).to_numpy()[:, None]


def common_cutoffs(y: pd.DataFrame, cutoff: pd.Index) -> pd.Index:
    """`History.cutoffs` with one cutoff for all the members that have begun by then."""
    members = last_rows(y.index[times_of(y.index) <= cutoff[0]])
    return with_times(members, cutoff.repeat(len(members)))


def _roles(columns: list, past: Any, static: Any) -> dict[str, list]:
    roles = {}
    for role, given in {"past": past, "static": static}.items():
        roles[role] = as_spelled_in(columns, _as_list(given))
        if absent := [name for name in roles[role] if name not in columns]:
            raise ValueError(f"`{role}_columns` names {absent}, but `X` has {columns}.")
    if both := [name for name in roles["past"] if name in roles["static"]]:
        raise ValueError(f"{both} are in both `past_columns` and `static_columns`. Choose one.")
    return {**roles, "future": [c for c in columns if c not in roles["past"] + roles["static"]]}


def _as_list(names: Any) -> list:
    return [] if names is None else list(names) if pd.api.types.is_list_like(names) else [names]


def _check_rows(frame: pd.DataFrame, what: str) -> None:
    """Refuse, before they are kept, rows that would spoil every later forecast."""
    if not frame.index.is_unique:
        row = frame.index[frame.index.duplicated()][0]
        raise ValueError(f"{what} has duplicate rows for {row}. Drop or aggregate them.")
    numbers = frame.select_dtypes("floating")
    if (infinite := np.isinf(numbers.to_numpy(float, na_value=np.nan))).any():
        row, column = np.argwhere(infinite)[0]
        raise ValueError(
            f"Found inf in {what}, column {numbers.columns[column]!r} at {frame.index[row]}. "
            "Replace it; NaN stands for an unknown value."
        )


def _check_same_targets(fitted: list, given: list) -> None:
    """Other names are another quantity, which must not continue this one."""
    unnamed = list(range(len(fitted)))  # These are the columns of an array or a nameless Series.
    if unnamed not in (fitted, given) and set(as_spelled_in(fitted, given)) != set(fitted):
        raise ValueError(
            f"The columns of `y` are {given}, but the forecaster has a history of {fitted}. Rename "
            "them if they continue it, or fit again."
        )


def _with_numbers(X: pd.DataFrame, text: list) -> pd.DataFrame:
    """`X` with numbers in all the columns that do not hold levels."""
    for name, column in X.items():
        if name in text or pd.api.types.is_numeric_dtype(column):
            continue
        numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
        if (words := (numbers.isna() & column.notna()).to_numpy()).any():
            raise ValueError(
                f"Column {name!r} of `X` must hold numbers, as at fit, but has "
                f"{column.iloc[words.argmax()]!r} at {X.index[words.argmax()]}. Replace it; NaN "
                "stands for an unknown value."
            )
        X = X.copy(deep=False)
        X[name] = numbers.to_numpy()
    return X


def _like(fitted: pd.DataFrame, frame: pd.DataFrame, what: str) -> pd.DataFrame:
    """`frame` with the fitted columns, in their order."""
    order = column_order(list(fitted.columns), list(frame.columns), what)
    return (frame.iloc[:, order] if order else frame).set_axis(fitted.columns, axis=1)


def _merge(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Both frames by time. New values win, but a new gap erases nothing."""
    both = pd.concat([old, new])
    if both.index.is_unique:
        return both
    levels = list(range(both.index.nlevels))
    return both.groupby(level=levels if len(levels) > 1 else 0, sort=False, observed=True).last()
