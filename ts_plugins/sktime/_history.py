"""The data that a forecaster has seen, and its translation into Darts series."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from darts import TimeSeries

from ..arguments import plain
from ..darts._schema import NAME_KEY, TEXT_WIDTH, column_order, is_text, text_vector
from ._grid import Grid


def times_of(frame: pd.DataFrame) -> pd.Index:
    """The time of each row."""
    return frame.index.get_level_values(-1)


def _members(frame: pd.DataFrame) -> dict[Any, np.ndarray]:
    """The row numbers of each series."""
    levels = list(range(frame.index.nlevels - 1))
    if not levels:
        return {0: np.arange(len(frame))}
    by = levels if len(levels) > 1 else 0
    members = frame.groupby(level=by, sort=False, observed=True).indices
    return {plain(key): rows for key, rows in members.items()}


def _check_rows(frame: pd.DataFrame | None, what: str) -> None:
    """Refuse, before they are kept, rows that would spoil every later forecast."""
    if frame is None:
        return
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


def _merge(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Both frames by time. New values win, but a new gap erases nothing."""
    if old.index.nlevels != new.index.nlevels:
        raise ValueError(
            f"The forecaster is fitted on {old.index.nlevels} index levels, but got "
            f"{new.index.nlevels}. Pass data of the same layout, or fit again."
        )
    new = new.rename_axis(old.index.names)
    if getattr(times_of(old), "tz", None) and getattr(times_of(new), "tz", None):
        new = new.tz_convert(times_of(old).tz, level=new.index.nlevels - 1 or None)
    both = pd.concat([old, new])
    if both.index.is_unique:
        return both
    levels = list(range(both.index.nlevels))
    return both.groupby(level=levels if len(levels) > 1 else 0, sort=False, observed=True).last()


class DartsData(NamedTuple):
    """A history as Darts takes it. Each series is a stretch of one shared `axis`."""

    members: list[Any]
    axis: pd.Index
    starts: list[int]
    series: list[TimeSeries]
    past: list[TimeSeries] | None
    future: list[TimeSeries] | None
    known: list[np.ndarray]  # for each series, the steps of the axis that `X` has a row for


@dataclass
class History:
    """`y` and `X` in their fitted column order, with the role of each column of `X`."""

    grid: Grid
    y: pd.DataFrame
    X: pd.DataFrame | None
    roles: dict[str, list]
    text: list

    @classmethod
    def start(cls, y: pd.DataFrame, X: pd.DataFrame | None, past: Any, static: Any) -> "History":
        """The history of a fit. Columns neither `past` nor `static` are known in advance."""
        _check_rows(y, "`y`")
        _check_rows(X, "`X`")
        X = None if X is None or X.columns.empty else X.copy()
        columns = [] if X is None else list(X.columns)
        roles = {"past": _as_list(past), "static": _as_list(static)}
        for role, names in roles.items():
            if absent := [name for name in names if name not in columns]:
                raise ValueError(f"`{role}_columns` names {absent}, but `X` has {columns}.")
        if both := [name for name in roles["past"] if name in roles["static"]]:
            raise ValueError(f"{both} are in both `past_columns` and `static_columns`. Choose one.")
        roles["future"] = [c for c in columns if c not in roles["past"] + roles["static"]]
        text = [] if X is None else [name for name, column in X.items() if is_text(column)]
        return cls(Grid.infer(times_of(y)), y.copy(), X, roles, text)

    def merged(self, y: pd.DataFrame | None, X: pd.DataFrame | None) -> "History":
        """This history with more rows."""
        _check_rows(y, "`y`")
        _check_rows(X, "`X`")
        history = self
        if y is not None:
            self.grid.clock(times_of(y)[:1])
            history = replace(history, y=_merge(self.y, _like(self.y, y, "`y`")))
        if X is not None and not X.columns.empty:
            if self.X is None:
                raise ValueError(
                    "The forecaster is fitted without `X`. Leave it out, or fit with it."
                )
            self.grid.clock(times_of(X)[:1])
            if not set(self.roles["future"]) <= set(X.columns) <= set(self.X.columns):
                X = _like(self.X, X, "`X`")
            history = replace(history, X=_merge(self.X, X))
        return history

    def _numbers(self, role: str) -> tuple[np.ndarray, list[str]]:
        """The columns of `X` that have this role, as floats."""
        assert self.X is not None
        blocks, names = [], []
        for name in self.roles[role]:
            column = self.X[name]
            if name in self.text:
                codes, levels = pd.factorize(column, use_na_sentinel=False)
                blocks.append(np.array([text_vector(level) for level in levels])[codes])
                names += [f"{name}#{digit}" for digit in range(TEXT_WIDTH)]
            else:
                blocks.append(_floats(column.to_frame(), "`X`"))
                names.append(str(name))
        return np.hstack(blocks), names

    def _statics(self) -> dict[Any, pd.DataFrame]:
        """One row for each series."""
        if self.X is None or not self.roles["static"]:
            return {}
        frame, members = self.X[self.roles["static"]], _members(self.X)
        member = np.empty(len(frame), int)
        for number, rows in enumerate(members.values()):
            member[rows] = number
        groups = frame.groupby(member)
        if (varies := groups.nunique().to_numpy() > 1).any():
            number, column = np.argwhere(varies)[0]
            raise ValueError(
                f"Column {frame.columns[column]!r} changes within series {list(members)[number]}. "
                "Take it out of `static_columns`."
            )
        first = groups.first()
        first = first.astype({c: object if c in self.text else float for c in first}).rename(
            columns=str
        )
        return {key: first.iloc[[number]] for number, key in enumerate(members)}

    def to_darts(
        self, cutoff: Any, ahead: int = 0, reach_back: Any = None, context: int = 0
    ) -> DartsData:
        """The series up to the clock reading `cutoff`.

        To forecast, give the steps `ahead`: every series then runs to the cutoff, and starts at
        least `context` steps before the earliest cutoff, `reach_back`, with gaps where it must.
        """
        grid, clock = self.grid, self.grid.clock(times_of(self.y))
        first = min(clock.min(), cutoff if reach_back is None else reach_back)
        last = max(clock.max(), cutoff + ahead * grid.step)
        axis = grid.axis(clock[0], first - context * grid.step, last)
        steps, end = grid.steps(axis, times_of(self.y), "`y`"), axis.get_loc(cutoff) + 1
        latest_start = axis.get_loc(reach_back) + 1 - context if ahead else end

        targets = _floats(self.y, "`y`"), [str(name) for name in self.y.columns]
        covariates = {role: self._numbers(role) for role in ("past", "future") if self.roles[role]}
        x_members, x_steps = {}, np.zeros(0, int)
        if self.X is not None:
            # Rows outside the axis, or between its steps, are never read.
            x_members, x_steps = _members(self.X), axis.get_indexer(grid.clock(times_of(self.X)))
        statics = self._statics()

        lists: dict[str, list] = {role: [] for role in covariates}
        data = DartsData([], axis, [], [], lists.get("past"), lists.get("future"), [])
        for key, rows in _members(self.y).items():
            if (start := steps[rows].min()) >= end:
                continue
            start = min(start, latest_start)
            stop = end if ahead else min(steps[rows].max() + 1, end)
            x_rows = x_members.get(key, np.zeros(0, int))
            at = x_steps[x_rows]
            for role, (values, names) in covariates.items():
                until = stop + ahead if role == "future" else stop
                laid = _laid(values[x_rows], at, start, until)
                if until > stop and len(at) and at.max() >= start:  # Extend it with its last row.
                    laid[at.max() - start + 1 :] = values[x_rows[at.argmax()]]
                lists[role].append(
                    TimeSeries(axis[start:until], laid, components=names, copy=False)
                )
            data.members.append(key)
            data.starts.append(start)
            data.known.append(at)
            data.series.append(
                TimeSeries(
                    axis[start:stop],
                    _laid(targets[0][rows], steps[rows], start, stop),
                    components=targets[1],
                    static_covariates=statics.get(key),
                    metadata={NAME_KEY: repr(key)} if self.y.index.nlevels > 1 else None,
                    copy=False,
                )
            )
        return data


def _laid(values: np.ndarray, steps: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Rows at their steps of a stretch of the axis, with gaps between them."""
    laid = np.full((stop - start, values.shape[1]), np.nan, values.dtype)
    inside = (steps >= start) & (steps < stop)
    laid[steps[inside] - start] = values[inside]
    return laid


def _as_list(names: Any) -> list:
    return [] if names is None else list(names) if pd.api.types.is_list_like(names) else [names]


def _like(fitted: pd.DataFrame, frame: pd.DataFrame, what: str) -> pd.DataFrame:
    """`frame` with the fitted columns, in their order."""
    order = column_order(list(fitted.columns), list(frame.columns), what)
    return (frame.iloc[:, order] if order else frame).set_axis(fitted.columns, axis=1)


def _floats(frame: pd.DataFrame, what: str) -> np.ndarray:
    single = all(dtype == np.float32 for dtype in frame.dtypes)
    try:
        return frame.to_numpy(np.float32 if single else float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{what} must hold numbers in {list(frame.columns)}, as at fit: {error}"
        ) from None
