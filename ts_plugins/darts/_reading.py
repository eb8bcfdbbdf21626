"""Checking, aligning and ordering series, and laying them out for the engine."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from darts import TimeSeries
from darts.models.forecasting.torch_forecasting_model import TorchForecastingModel

from ..columns import column_order
from ..engine import WindowStore
from ._schema import Schema, name_of
from ._seams import time_index

ARGUMENTS = {
    "target": "series",
    "past": "past_covariates",
    "future": "future_covariates",
    "weight": "sample_weight",
}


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


def check_lengths(series: Sequence[TimeSeries], needed: int, arguments: str) -> None:
    """List, in one error, every series that is too short."""
    short = [f"{name_of(s, i)} ({len(s)})" for i, s in enumerate(series) if len(s) < needed]
    if short:
        raise ValueError(
            f"These series are too short, with fewer than the {needed} steps of {arguments}: "
            f"{', '.join(short)}. Lower those arguments, or leave these series out."
        )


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

    def name(self, index: int) -> str:
        """How errors refer to one of the series."""
        return name_of(self.series[index], index)

    def _what(self, role: str, index: int) -> str:
        name = self.name(index)
        return name if role == "target" else f"`{ARGUMENTS[role]}` of {name}"

    def _piece(self, role: str, source: TimeSeries, index: int) -> Piece:
        L, H, shift, ahead = self.lengths
        first, last = int(self.origins[index][0]), int(self.origins[index][-1])
        start = first + shift if role == "weight" else first - L
        stop = last + shift + ahead
        if role == "past":
            stop = last + ahead - H
        elif role == "target" and not self.training:
            stop = last

        samples = source.all_values(copy=False)
        values = samples[..., 0] if samples.shape[2] == 1 else np.median(samples, 2)
        order = None
        if role == "weight" and source.width == 1:
            values = np.broadcast_to(values, (len(values), self.series[index].width))
            order = [0] * values.shape[1]
        else:
            fitted = self.schema.columns["target" if role == "weight" else role]
            order = column_order(fitted, list(source.components), self._what(role, index))
            values = values[:, order] if order else values
        zero = 0 if role == "target" else self._align(role, source, index, start, stop)
        return Piece(source, order, values, zero, start, stop)

    def _align(self, role: str, source: TimeSeries, index: int, start: int, stop: int) -> int:
        target, what = self.series[index], self._what(role, index)
        if source.freq != target.freq or source.has_range_index != target.has_range_index:
            raise ValueError(
                f"{what} have step {source.freq_str}, and the series has step {target.freq_str}. "
                "Put them on the same time axis."
            )
        times, first = time_index(source), time_index(target)[start]
        if first in times and (row := times.get_loc(first)) + stop - start <= len(source):
            return row - start
        filler = "0 leaves a step out" if role == "weight" else "NaN stands for an unknown value"
        remedy = f"Extend them; {filler}."
        if role == "past" and self.lengths.ahead > self.lengths.horizon:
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
                    f"Found {piece.read[row, column]} in {self._what(role, index)}, "
                    f"{piece.place(piece.start + row, column)}. {remedy}"
                )

    def rows(self) -> dict[str, torch.Tensor]:
        """(rows, columns) of each role, for the training statistics."""
        pieces = self.pieces
        rows = {r: np.concatenate([p.read for p in pieces[r]]) for r in pieces if r != "weight"}
        for role, values in rows.items():
            if (unseen := np.isnan(values).all(0)).any():
                raise ValueError(
                    f"Column {self.schema.columns[role][unseen.argmax()]!r} of "
                    f"`{ARGUMENTS[role]}` has no observation. Leave it out."
                )
        if self.statics is not None:
            rows["static"] = self.statics.reshape(-1, self.statics.shape[-1])
        return {role: torch.from_numpy(values) for role, values in rows.items()}

    def store(self) -> WindowStore:
        """Everything that the windows read, in one table."""
        L, H, shift, ahead = self.lengths
        edges = [0, *accumulate(each[0].values.shape[1] for each in self.pieces.values())]
        columns = {role: slice(*edges[i : i + 2]) for i, role in enumerate(self.pieces)}
        dtypes = {piece.values.dtype for each in self.pieces.values() for piece in each}
        dtype = np.result_type(np.float32, *dtypes)

        counts = np.array([len(origins) for origins in self.origins])
        firsts, lasts = np.array([(o[0], o[-1]) for o in self.origins]).T
        sizes = lasts - firsts + L + shift + ahead
        zeros = sizes.cumsum() - sizes - (firsts - L)  # each series' step 0, as a row of the table
        rows = np.zeros((sizes.sum(), edges[-1]), dtype)
        for role, each in self.pieces.items():
            for zero, piece in zip(zeros.tolist(), each, strict=True):
                rows[zero + piece.start : zero + piece.stop, columns[role]] = piece.read

        if "weight" in columns:
            unusable = "Weights must be finite and not negative."
            self.refuse("weight", lambda x: ~np.isfinite(x) | (x < 0), unusable)
        latest = None
        if not np.isfinite(rows).all():
            for role in self.pieces:
                self.refuse(role, np.isinf, "Replace it; NaN stands for an unknown value.")
            latest = np.hstack([self._latest(role) for role in self.pieces]).astype(dtype)

        steps, series = np.concatenate(self.origins), np.arange(len(counts)).repeat(counts)
        phase = None
        if self.schema.origin is not None:
            starts = [self.schema.position(s, self.name(i)) for i, s in enumerate(self.series)]
            phase = np.array(starts)[series] + steps + shift

        arrays = {
            "rows": rows,
            "offsets": np.concatenate([np.arange(-L, 0), shift + np.arange(ahead)]),
            "origins": zeros[series] + steps,
            "series": series,
            "span": self._spans().astype(dtype),
            "latest": latest,
            "phase": phase,
            "static": None if self.statics is None else self.statics.astype(dtype),
            "unit": self._units().astype(dtype) if self.training else None,
        }
        tensors: Any = {k: x if x is None else torch.from_numpy(x) for k, x in arrays.items()}
        return WindowStore(columns=columns, context=L, horizon=H, **tensors)

    def _spans(self) -> np.ndarray:
        """(N, C): the range of each window's series before its origin."""
        spans = []
        for piece, origins in zip(self.pieces["target"], self.origins, strict=True):
            history = piece.values[: origins[-1]]
            if len(origins) == 1:  # The usual forecast, which may be of very many series.
                spans.append((np.fmax.reduce(history) - np.fmin.reduce(history))[None])
                continue
            segments = np.append(0, origins[:-1])
            high, low = (f.accumulate(f.reduceat(history, segments)) for f in (np.fmax, np.fmin))
            spans.append(high - low)
        return np.nan_to_num(np.concatenate(spans))

    def _units(self) -> np.ndarray:
        """(series, 1, C): the deviations in which the loss is measured."""
        units = []
        for piece in self.pieces["target"]:
            observed = ~np.isnan(piece.read)
            change = np.where(observed, piece.read - np.fmax.reduce(piece.read), 0).astype(float)
            count = np.maximum(observed.sum(0), 1)
            units.append(
                np.sqrt((((change - change.sum(0) / count) * observed) ** 2).sum(0) / count)
            )
        return np.stack(units)[:, None]

    def _latest(self, role: str) -> np.ndarray:
        """(N, columns): the last observation before each origin. A forecast must have one."""
        tables = []
        for index, (piece, origins) in enumerate(zip(self.pieces[role], self.origins, strict=True)):
            if not np.isnan(piece.read).any():
                tables.append(np.zeros((len(origins), piece.values.shape[1])))
                continue
            history = piece.values[: piece.zero + origins[-1]]
            seen = np.where(np.isfinite(history), np.arange(len(history))[:, None], 0)
            rows = np.maximum.accumulate(seen)[piece.zero + origins - 1]
            latest = np.take_along_axis(history, rows, 0)
            tables.append(np.where(np.isfinite(latest), latest, np.nan))
            if not self.training and (unseen := np.isnan(tables[-1][0])).any():
                raise ValueError(
                    f"There is no observation in {self._what(role, index)}, "
                    f"{piece.place(origins[0] - 1, unseen.argmax())} or before. Start the "
                    "forecast later, or give that column a value."
                )
        return np.concatenate(tables)
