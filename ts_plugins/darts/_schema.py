"""What a model remembers of its data's layout, and how other data is fitted to it."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from darts import TimeSeries

# The metadata entry under which a series can carry its name for error messages.
NAME_KEY = "ts_plugins.name"
TEXT_WIDTH = 8


def name_of(series: TimeSeries, index: int) -> str:
    """How errors refer to a series."""
    return f"series {(series.metadata or {}).get(NAME_KEY, index)}"


def column_order(fitted: Sequence, given: Sequence, what: str) -> list[int] | None:
    """Where each fitted column is among the given ones; None if they go by position."""
    if list(given) == list(fitted):
        return None
    if len(given) == len(fitted):
        if set(given) == set(fitted):
            return [list(given).index(name) for name in fitted]
        if not any(name in fitted and name != own for name, own in zip(given, fitted, strict=True)):
            return None
    raise ValueError(
        f"The columns of {what} are {list(given)}, but the model is fitted on {list(fitted)}. "
        "Pass those columns in any order, or as many columns with other names."
    )


def is_text(column: pd.Series) -> bool:
    """Whether a column holds levels and not quantities."""
    numeric = ("boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float")
    return pd.api.types.infer_dtype(column) not in numeric


@lru_cache(maxsize=4096, typed=True)
def text_vector(level: Any) -> tuple[float, ...]:
    """A fixed vector for any level, so that none is unknown: its CRC32's hexadecimal digits."""
    if pd.isna(level):
        return (np.nan,) * TEXT_WIDTH
    if isinstance(level, float | np.floating) and level.is_integer():
        level = int(level)  # One missing value turns a column of codes into floats.
    checksum = zlib.crc32(str(level).encode(errors="surrogatepass"))
    return tuple(float(checksum >> 4 * digit & 15) for digit in range(TEXT_WIDTH))


@dataclass
class Schema:
    """Column names by role and, for a model with a cycle, the time axis. All is plain data."""

    columns: dict[str, list[str]]
    text_statics: list[str]
    origin: int | str | None
    step: int | str | None

    @classmethod
    def of_first(
        cls, given: dict[str, Sequence[TimeSeries]], use_statics: bool, cyclic: bool
    ) -> "Schema":
        """The layout of the first series and its covariates."""
        roles = {role: each[0] for role, each in given.items() if role != "weight"}
        target = roles["target"]
        columns = {role: series.components.tolist() for role, series in roles.items()}
        text = []
        if use_statics:
            statics = target.static_covariates
            columns["static"] = [str(name) for name in statics.columns]
            text = [str(name) for name, column in statics.items() if is_text(column)]
        if not cyclic:
            return cls(columns, text, None, None)
        if target.has_range_index:
            return cls(columns, text, int(target.start_time()), int(target.freq))
        return cls(columns, text, target.start_time().isoformat(), target.freq_str)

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

    def statics(self, series: TimeSeries, target_order: list[int] | None, name: str) -> np.ndarray:
        """(1 or C, S): the static covariates as numbers, in the fitted order."""
        order, fitted = self.static_order(series, name), self.columns["static"]
        cells = series.static_covariates.to_numpy()
        if target_order and len(cells) > 1:
            cells = cells[target_order]
        encoded = []
        for column, levels in zip(fitted, cells.T[order] if order else cells.T, strict=True):
            try:
                text = column in self.text_statics
                values = np.array([text_vector(v) if text else [float(v)] for v in levels])
            except (TypeError, ValueError):
                values = np.array([[np.nan]])
            if not np.isfinite(values).all():
                raise ValueError(
                    f"Static covariate {column!r} of {name} is {levels.tolist()}. Give it a "
                    f"{'level' if text else 'finite number'}, or leave the column out."
                )
            encoded.append(values)
        return np.hstack(encoded)
