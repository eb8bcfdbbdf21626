"""From arrays of forecasts back to the caller's columns and time axes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from darts import TimeSeries
from darts.utils.likelihood_models.base import Likelihood
from darts.utils.utils import generate_index
from pandas.tseries.offsets import Day, Tick

from .._seams import series_like, time_index
from ..data.datasets import InferenceWindows

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DAY = Day().nanos
# Series with steps of up to a day share an axis if they end in the same block of this many steps.
_BLOCK = 64


class Lazy(Sequence):
    """A sequence that works out only the items that are asked for."""

    def __init__(self, item: Callable[[int], Any], length: int) -> None:
        self.item, self.length = item, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self.length)[index]
        return [self.item(i) for i in chosen] if isinstance(chosen, range) else self.item(chosen)


def in_callers_order(batches: list[torch.Tensor], dataset: InferenceWindows) -> np.ndarray:
    """Batches of (B, n, columns, paths), joined, checked, and in each series' order of columns."""
    reading, values = dataset.reading, torch.cat(batches).numpy()
    if not np.isfinite(values).all():
        window = np.argwhere(~np.isfinite(values))[0, 0]
        raise FloatingPointError(
            f"The forecast of {reading.name(dataset.series_of[window])} from "
            f"{dataset.start_time(window)} is not finite. Check its inputs for extreme values, "
            "or fit again with a lower learning rate."
        )
    stop = 0
    for piece, origins in zip(reading.pieces["target"], reading.origins, strict=True):
        start, stop = stop, stop + len(origins)
        if piece.order:
            columns = np.arange(values.shape[2]).reshape(len(piece.order), -1)
            values[start:stop] = values[start:stop, :, columns[np.argsort(piece.order)].ravel()]
    dtypes = {series.dtype for series in reading.series}
    return np.ascontiguousarray(values, np.result_type(*dtypes))


class _Axes:
    """Time axes. Generating one costs more than a small forecast, so series share them."""

    def __init__(self) -> None:
        self.made: dict[tuple, pd.Index] = {}
        self.parts: dict[tuple, pd.Index] = {}

    def part(self, axis: pd.Index, start: int, length: int) -> pd.Index:
        """Some steps of an axis that `around` gave."""
        if (part := self.parts.get(key := (id(axis), start, length))) is None:
            part = self.parts[key] = axis[start : start + length]
        return part

    def around(self, series: TimeSeries, row: int, length: int) -> tuple[pd.Index, int]:
        """An axis with `length` steps from the time of a row, and that time's place on it."""
        index, freq, place, spare = time_index(series), series.freq, 0, 0
        time: Any = index[row] if series.has_range_index else index.asi8[row].item()
        if isinstance(freq, Tick | Day) and freq.nanos <= _DAY:
            step = freq.nanos // _NANOSECONDS[index.unit]
            place, spare = time // step % _BLOCK, _BLOCK
            time -= place * step
        key = (time, freq, length, index.name, index.dtype)
        if (axis := self.made.get(key)) is None:
            start = index[row] - place * freq if place else index[row]
            axis = generate_index(start=start, length=length + spare, freq=freq, name=index.name)
            self.made[key] = axis
        return axis, place


def as_series(
    values: np.ndarray, dataset: InferenceWindows, likelihood: Likelihood | None
) -> list[TimeSeries]:
    """One series for each window; with a `likelihood`, of its parameters."""
    reading, n = dataset.reading, values.shape[1]
    axes = _Axes()
    forecasts: list[TimeSeries] = []
    for series, origins in zip(reading.series, reading.origins, strict=True):
        first, lead = int(origins[0]), 1 + reading.lengths.shift
        axis, place = axes.around(series, first - 1, int(origins[-1]) - first + lead + n)
        template = series
        if likelihood is not None:
            names = likelihood.component_names(series)
            template = TimeSeries(
                axis[:n], values[len(forecasts)], components=names, metadata=series.metadata
            )
        for step in (origins + (place + lead - first)).tolist():
            rows = values[len(forecasts)].astype(series.dtype, copy=False)
            forecasts.append(series_like(template, axes.part(axis, step, n), rows))
    return forecasts
