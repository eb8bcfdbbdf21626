"""Checking, aligning and ordering series around the origins of their windows."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from darts import TimeSeries
from darts.models.forecasting.torch_forecasting_model import TorchForecastingModel

from ...columns import column_order
from .._seams import time_index
from .schema import Schema, name_of

ARGUMENTS = {
    "target": "series",
    "past": "past_covariates",
    "future": "future_covariates",
    "weight": "sample_weight",
}
# Where this share of a series' windows is whole, the others are not worth a mask in every step.
_MOSTLY_WHOLE = 0.8


class Lengths(NamedTuple):
    """The geometry of a window. `ahead` is the horizon, or more for a forecast beyond it."""

    context: int
    horizon: int
    shift: int
    ahead: int

    @classmethod
    def of(cls, model: TorchForecastingModel, n: int = 0) -> Self:
        """Those of a model's windows for a forecast of `n` steps."""
        H = model.output_chunk_length
        return cls(model.input_chunk_length, H, model.output_chunk_shift, max(n, H))


class Piece(NamedTuple):
    """The rows of one role of one series that its windows read."""

    source: TimeSeries
    order: list[int] | None
    values: np.ndarray  # all of the source, in the fitted column order
    zero: int  # the source's row at the target's first step
    start: int  # the steps that are read, counted from there
    stop: int

    @property
    def read(self) -> np.ndarray:
        return self.values[self.zero + self.start : self.zero + self.stop]

    def place(self, step: int, column: int) -> str:
        """A value's column and time, in the user's terms."""
        name = self.source.components[self.order[column] if self.order else column]
        return f"column {name!r} at {time_at(self.source, self.zero + step)}"


def time_at(series: TimeSeries, step: int) -> object:
    """The time of a step, which may lie outside the series."""
    return series.start_time() + int(step) * series.freq


def by_role(series: dict[str, Sequence[TimeSeries] | None]) -> dict[str, Sequence[TimeSeries]]:
    """The roles that are there, each with one series for every target series."""
    roles = {role: each for role, each in series.items() if each is not None}
    for role, each in roles.items():
        if len(each) != len(roles["target"]):
            raise ValueError(
                f"`{ARGUMENTS[role]}` has {len(each)} series and `series` has "
                f"{len(roles['target'])}. Pass one for each."
            )
    return roles


def schema_of(model: TorchForecastingModel, given: dict[str, Sequence[TimeSeries]]) -> Schema:
    """The layout that a model was fitted to, or else that of these series."""
    fitted = model.model and model.model.schema
    return fitted or Schema.of(
        given, model.uses_static_covariates, model.needs_phase, model.reads_calendar
    )


def training_origins(rows: int, lengths: Lengths, stride: int, most: int | None) -> np.ndarray:
    """Where the training windows of a series start their horizons, in ascending order.

    Windows that run past either end count too, unless they are a small share or only some windows
    are asked for. Whole windows are then the ones that Darts would take.
    """
    L, H, shift, _ = lengths
    whole = np.arange(rows - H - shift, L - 1, -stride)[:most][::-1]
    every = np.arange(max(rows - shift - 1, 1), 0, -stride)[:most][::-1]
    chosen = stride > 1 or most is not None
    return whole if len(whole) >= (1 if chosen else _MOSTLY_WHOLE * len(every)) else every


class Reading:
    """Series and covariates, checked and aligned around ascending forecast origins."""

    def __init__(
        self,
        schema: Schema,
        roles: dict[str, Sequence[TimeSeries]],
        origins: Sequence[np.ndarray],
        lengths: Lengths,
        training: bool,
    ) -> None:
        self.schema, self.origins, self.lengths, self.training = schema, origins, lengths, training
        self.roles, self.series = roles, roles["target"]
        for role in ("past", "future"):
            if (role in roles) != (role in schema.columns):
                had, remedy = (
                    ("without", "Leave them out") if role in roles else ("with", "Pass them")
                )
                raise ValueError(f"The model is fitted {had} `{ARGUMENTS[role]}`. {remedy}.")
        self.pieces = {
            role: [self._piece(role, source, i) for i, source in enumerate(each)]
            for role, each in roles.items()
        }
        self.statics = None
        if "static" in schema.columns:
            statics = [
                schema.statics(piece.source, piece.order, self.name(i))
                for i, piece in enumerate(self.pieces["target"])
            ]
            rows = max(map(len, statics))
            self.statics = np.stack([x.repeat(rows // len(x), 0) for x in statics])

    @cached_property
    def reordered(self) -> bool:
        """Whether any columns came in another order than the fitted one."""
        if any(piece.order for each in self.pieces.values() for piece in each):
            return True
        return self.statics is not None and any(
            self.schema.static_order(series, self.name(i)) for i, series in enumerate(self.series)
        )

    def channel(self, column: int) -> int:
        """The place among the model's targets of a column of the first series."""
        order = self.pieces["target"][0].order
        return order.index(column) if order else column

    def before(self, role: str, index: int, step: int) -> np.ndarray:
        """A role's rows of one series before a step of its targets, in the fitted column order."""
        piece = self.pieces[role][index]
        return piece.values[: piece.zero + step]

    def since(self, role: str, index: int, step: int) -> np.ndarray:
        """Likewise from a step on, as far as the windows read them."""
        piece = self.pieces[role][index]
        return piece.values[piece.zero + step : piece.zero + piece.stop]

    def name(self, index: int) -> str:
        """How errors refer to one of the series."""
        return name_of(self.series[index], index)

    def what(self, role: str, index: int) -> str:
        """How errors refer to a role of one of the series."""
        name = self.name(index)
        return name if role == "target" else f"`{ARGUMENTS[role]}` of {name}"

    def _piece(self, role: str, source: TimeSeries, index: int) -> Piece:
        samples = source.all_values(copy=False)
        values = samples[..., 0] if samples.shape[2] == 1 else np.median(samples, 2)
        order = None
        if role == "weight" and source.width == 1:
            values = np.broadcast_to(values, (len(values), self.series[index].width))
            order = [0] * values.shape[1]
        else:
            fitted = self.schema.columns["target" if role == "weight" else role]
            order = column_order(fitted, list(source.components), self.what(role, index))
            values = values[:, order] if order else values
        start, stop = self._steps(role, index)
        if role == "target":
            return Piece(source, order, values, 0, start, stop)
        zero = self._align(role, source, index)
        start = max(start, -zero)
        return Piece(source, order, values, zero, start, max(min(stop, len(source) - zero), start))

    def _steps(self, role: str, index: int) -> tuple[int, int]:
        """The steps of a role that a series' windows read, if they are there."""
        L, H, shift, ahead = self.lengths
        first, last = int(self.origins[index][0]), int(self.origins[index][-1])
        start = first + shift if role == "weight" else max(first - L, 0)
        stop = last + shift + ahead
        if role == "past":
            stop = last + ahead - H
        elif role == "target" and not self.training:
            stop = last
        if self.training:
            stop = min(stop, len(self.series[index]))
        return min(start, stop), stop

    def _align(self, role: str, source: TimeSeries, index: int) -> int:
        """The source's row at the target's first step."""
        target, what = self.series[index], self.what(role, index)
        if source.freq != target.freq or source.has_range_index != target.has_range_index:
            raise ValueError(
                f"{what} have step {source.freq_str}, and the series has step {target.freq_str}. "
                "Put them on the same time axis."
            )
        L, H, shift, ahead = self.lengths
        start, stop = self._steps(role, index)
        # As in Darts, training needs only what the whole windows read.
        if self.training and role == "past":
            stop = max(min(stop, len(target) - H - shift), start + 1)
        elif role == "weight":
            start = min(max(start, L + shift), stop - 1)
        times, first = time_index(source), time_index(target)[start]
        if first in times and (row := times.get_loc(first)) + stop - start <= len(source):
            return row - start
        filler = "0 leaves a step out" if role == "weight" else "NaN stands for an unknown value"
        remedy = f"Extend them; {filler}."
        if role == "past" and ahead > H:
            remedy = "Extend them, or raise `output_chunk_length` to cover the whole forecast."
        raise ValueError(
            f"{what} must cover {first} to {time_at(target, stop - 1)}, but run from "
            f"{source.start_time()} to {source.end_time()}. {remedy}"
        )

    def refuse(self, role: str, wrong: Callable[[np.ndarray], np.ndarray], remedy: str) -> None:
        """Raise for the first value of a role that the predicate `wrong` marks."""
        for index, piece in enumerate(self.pieces[role]):
            if (marked := wrong(piece.read)).any():
                row, column = np.argwhere(marked)[0]
                raise ValueError(
                    f"Found {piece.read[row, column]} in {self.what(role, index)}, "
                    f"{piece.place(piece.start + row, column)}. {remedy}"
                )

    def refuse_empty_columns(self) -> None:
        """Raise for a column that has no observation in any series."""
        for role, each in self.pieces.items():
            empty = np.isnan(np.concatenate([piece.read for piece in each])).all(0)
            if role != "weight" and empty.any():
                raise ValueError(
                    f"Column {self.schema.columns[role][empty.argmax()]!r} of "
                    f"`{ARGUMENTS[role]}` has no observation. Leave it out."
                )
