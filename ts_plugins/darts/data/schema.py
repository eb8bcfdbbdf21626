"""What a model remembers of its data's layout, and how other data is fitted to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from darts import TimeSeries

from ...columns import column_order, is_text, text_vector

# The metadata entry under which a series can carry its name for error messages.
NAME_KEY = "ts_plugins.name"
# Longer steps hold too many days for one of them to stand out.
_LONGEST_DATED = pd.Timedelta(days=7)


def name_of(series: TimeSeries, index: int) -> str:
    """How errors refer to a series."""
    return f"series {(series.metadata or {}).get(NAME_KEY, index)}"


@dataclass
class Schema:
    """Column names by role and, for a model with a cycle, the time axis. All is plain data."""

    columns: dict[str, list[str]]
    text_statics: list[str]
    origin: int | str | None
    step: int | str | None
    calendar_step: str | None = None  # that of the series in which a network reads the calendar

    @classmethod
    def of(
        cls, given: dict[str, Sequence[TimeSeries]], use_statics: bool, cyclic: bool, dated: bool
    ) -> Schema:
        """The layout of the first series and its covariates. All show which statics are text."""
        roles = {role: each[0] for role, each in given.items() if role != "weight"}
        target = roles["target"]
        columns = {role: series.components.tolist() for role, series in roles.items()}
        text = []
        if use_statics:
            columns["static"] = [str(name) for name in target.static_covariates.columns]
            text = cls(columns, [], None, None)._text_among(given["target"])
        if not cyclic:
            short = (
                not target.has_range_index
                and (target.start_time() + target.freq - target.start_time()) <= _LONGEST_DATED
            )
            return cls(columns, text, None, None, target.freq_str if dated and short else None)
        if target.has_range_index:
            return cls(columns, text, int(target.start_time()), int(target.freq))
        return cls(columns, text, target.start_time().isoformat(), target.freq_str)

    def _text_among(self, targets: Sequence[TimeSeries]) -> list[str]:
        """The static covariates that hold levels in these series."""
        cells = np.vstack([self._static_cells(s, name_of(s, i)) for i, s in enumerate(targets)])
        dtypes = targets[0].static_covariates.dtypes
        return [
            name
            for name, dtype, column in zip(self.columns["static"], dtypes, cells.T, strict=True)
            if isinstance(dtype, pd.CategoricalDtype)
            or is_text(pd.Series(column), f"Static covariate {name!r}", static=True)
        ]

    def position(self, series: TimeSeries, name: str) -> int:
        """Steps from the stored origin to the start of `series`."""
        step = series.freq if series.has_range_index else series.freq_str
        if step != self.step:
            raise ValueError(
                f"{name} has step {step!r}, but `cycle_length` counts the training data's steps "
                f"of {self.step!r}. Resample the series, or fit a model without `cycle_length`."
            )
        start = series.start_time()
        if series.has_range_index:
            return (start - self.origin) // step
        origin = pd.Timestamp(self.origin)
        if isinstance(series.freq, pd.offsets.Tick | pd.offsets.Day):
            return (start - origin) // pd.Timedelta(series.freq.nanos)
        steps = len(pd.date_range(min(start, origin), max(start, origin), freq=series.freq)) - 1
        return steps if start >= origin else -steps

    def static_order(self, series: TimeSeries, name: str) -> list[int] | None:
        """`column_order` for the static covariates."""
        frame, fitted = series.static_covariates, self.columns["static"]
        if frame is None:
            raise ValueError(
                f"{name} has no static covariates, but the model uses {fitted}. Attach them, or "
                "set `use_static_covariates=False`."
            )
        given = [str(column) for column in frame.columns.tolist()]
        return column_order(fitted, given, f"the static covariates of {name}")

    def _static_cells(self, series: TimeSeries, name: str) -> np.ndarray:
        """(1 or C, S): the static covariates as they are, in the fitted order."""
        order = self.static_order(series, name)
        cells = series.static_covariates.to_numpy()
        return cells[:, order] if order else cells

    def statics(self, series: TimeSeries, target_order: list[int] | None, name: str) -> np.ndarray:
        """(1 or C, S): the static covariates as numbers, in the fitted order."""
        cells = self._static_cells(series, name)
        if target_order and len(cells) > 1:
            cells = cells[target_order]
        encoded = []
        for column, levels in zip(self.columns["static"], cells.T, strict=True):
            try:
                text = column in self.text_statics
                values = np.array([text_vector(v) if text else [float(v)] for v in levels])
            except TypeError, ValueError:
                values = np.array([[np.nan]])
            if not np.isfinite(values).all():
                raise ValueError(
                    f"Static covariate {column!r} of {name} is {levels.tolist()}. Give it a "
                    f"{'level' if text else 'finite number'}, or leave the column out."
                )
            encoded.append(values)
        return np.hstack(encoded)
