"""Laying checked series out as the engine's one table."""

from collections import defaultdict
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...engine import WindowStore
from ...networks.layers.normalisation import running_change
from .._seams import time_index
from .reading import Reading

# Differences and sums of larger values would overflow float32, in which statistics are kept.
_LARGEST = 1e33


def store_of(reading: Reading) -> WindowStore:
    """Everything that the windows read. Those for training get their units when a fit starts."""
    L, H, shift, ahead = reading.lengths
    pieces = reading.pieces
    edges = [0, *accumulate(each[0].values.shape[1] for each in pieces.values())]
    columns = {role: slice(*edges[i : i + 2]) for i, role in enumerate(pieces)}
    dtype = np.result_type(np.float32, *{p.values.dtype for each in pieces.values() for p in each})

    firsts, lasts = np.array([(origins[0], origins[-1]) for origins in reading.origins]).T
    starts, stops = np.maximum(firsts - L, 0), lasts + shift + ahead
    partial = (firsts < L).any()
    if reading.training:
        partial |= (stops > (ends := np.array([len(s) for s in reading.series]))).any()
        stops = np.minimum(stops, ends)
    zeros = (stops - starts).cumsum() - stops  # These are the rows of each series' step 0.
    rows = np.full((zeros[-1] + stops[-1] + 1, edges[-1]), np.nan, dtype)
    if "weight" in columns:
        rows[:, columns["weight"]] = 0
    for role, each in pieces.items():
        for zero, piece in zip(zeros.tolist(), each, strict=True):
            rows[zero + piece.start : zero + piece.stop, columns[role]] = piece.read
    _check_values(reading, rows)

    latest = None
    read = sum(piece.read.size for role in pieces if role != "weight" for piece in pieces[role])
    if np.isfinite(rows[:, : columns.get("weight", slice(edges[-1], None)).start]).sum() < read:
        latest = np.hstack([_latest(reading, role) for role in pieces])
    change, lowest, mean = _so_far(reading)
    steps = np.concatenate(reading.origins)
    series = np.arange(len(zeros)).repeat([len(origins) for origins in reading.origins])
    floats = {
        "rows": rows,
        "change": change,
        "lowest": lowest,
        "mean": mean,
        "latest": latest,
        "static": reading.statics,
        "unit": np.ones((len(zeros), 1, change.shape[1])) if reading.training else None,
    }
    arrays = {k: x if x is None else x.astype(dtype, copy=False) for k, x in floats.items()} | {
        "extents": np.stack([zeros + starts, zeros + stops], 1),
        "offsets": np.concatenate([np.arange(-L, 0), shift + np.arange(ahead)]),
        "origins": zeros[series] + steps,
        "series": series,
        "dates": _dates(reading, starts, stops),
        "phase": None if (first := _phases(reading)) is None else first[series] + steps + shift,
    }
    tensors: Any = {k: x if x is None else torch.from_numpy(x) for k, x in arrays.items()}
    complete = not partial and latest is None
    return WindowStore(
        columns=columns, context=L, horizon=H, partial=bool(partial), complete=complete, **tensors
    )


def _check_values(reading: Reading, rows: np.ndarray) -> None:
    if "weight" in reading.pieces:
        unusable = "Weights must be finite and not negative."
        reading.refuse("weight", lambda x: ~np.isfinite(x) | (x < 0), unusable)
    if (np.abs(rows) > _LARGEST).any():
        for role in reading.pieces:
            reading.refuse(role, np.isinf, "Replace it; NaN stands for an unknown value.")
            remedy = f"Values beyond {_LARGEST} overflow. Change the unit, or put NaN for a gap."
            reading.refuse(role, lambda x: np.abs(x) > _LARGEST, remedy)


def _phases(reading: Reading) -> np.ndarray | None:
    """(series,): the steps from the fitted origin of time to the start of each series."""
    if reading.schema.origin is None:
        return None
    position = reading.schema.position
    return np.array([position(s, reading.name(i)) for i, s in enumerate(reading.series)])


@lru_cache(maxsize=256)
def _days(start: pd.Timestamp, freq: pd.DateOffset, count: int) -> np.ndarray:
    return pd.date_range(start, periods=count, freq=freq).to_numpy().astype("M8[D]").astype(int)


def _dates(reading: Reading, starts: np.ndarray, stops: np.ndarray) -> np.ndarray | None:
    """(rows,): days since 1970, if the series have the step whose calendar the network reads."""
    step = reading.schema.calendar_step
    if step is None or any(series.freq_str != step for series in reading.series):
        return None
    spans = zip(reading.series, starts.tolist(), stops.tolist(), strict=True)
    days = [_days(time_index(s)[start], s.freq, stop - start) for s, start, stop in spans]
    return np.concatenate([*days, [0]])


def _so_far(reading: Reading) -> np.ndarray:
    """(3, N, C): the running change, the lowest value and the mean of a series at each origin."""
    alike = defaultdict(list)  # Series with the same origins are handled as the columns of one.
    for index, origins in enumerate(reading.origins):
        alike[origins.tobytes()].append(index)
    targets, counts = reading.pieces["target"], np.array([len(o) for o in reading.origins])
    firsts = counts.cumsum() - counts
    tables = np.empty((3, counts.sum(), targets[0].values.shape[1]))
    for numbers in alike.values():
        origins = reading.origins[numbers[0]]
        values = np.hstack([targets[i].values[: origins[-1]] for i in numbers], dtype=float)
        values[np.isinf(values)] = np.nan  # One that a window reads has been refused.
        windows = firsts[numbers] + np.arange(len(origins))[:, None]
        mean = np.nancumsum(values, 0) / np.isfinite(values).cumsum(0).clip(1)
        running = running_change(torch.from_numpy(values)).numpy(), np.fmin.accumulate(values), mean
        for table, each in zip(tables, running, strict=True):
            table[windows] = each[origins - 1].reshape(*windows.shape, -1)
    return tables


def _latest(reading: Reading, role: str) -> np.ndarray:
    """(N, columns): the last observation before each origin. A forecast must have one."""
    tables = []
    for index, (piece, origins) in enumerate(
        zip(reading.pieces[role], reading.origins, strict=True)
    ):
        if not np.isnan(piece.read).any():
            tables.append(np.zeros((len(origins), piece.values.shape[1])))
            continue
        history = piece.values[: piece.zero + origins[-1]]
        seen = np.where(np.isfinite(history), np.arange(len(history))[:, None], 0)
        rows = np.maximum.accumulate(seen)[np.minimum(piece.zero + origins, len(history)) - 1]
        latest = np.take_along_axis(history, rows, 0)
        tables.append(np.where(np.isfinite(latest), latest, np.nan))
        if not reading.training and (unseen := np.isnan(tables[-1][0])).any():
            raise ValueError(
                f"There is no observation in {reading.what(role, index)}, "
                f"{piece.place(origins[0] - 1, unseen.argmax())} or before. Start the "
                "forecast later, or give that column a value."
            )
    return np.concatenate(tables)
