"""From arrays of forecasts back to the caller's columns and time axes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from darts import TimeSeries
from darts.utils.utils import generate_index

from ._datasets import InferenceWindows


class Lazy(Sequence):
    """A sequence that works out only the items that are asked for."""

    def __init__(self, item: Callable[[int], Any], length: int) -> None:
        self.item, self.length = item, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self.length)[index]
        return [self.item(i) for i in chosen] if isinstance(chosen, range) else self.item(chosen)


def in_callers_order(values: np.ndarray, dataset: InferenceWindows) -> np.ndarray:
    """Check (N, n, C or C P, samples) forecasts, and give each series its own column order back."""
    reading = dataset.reading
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


def as_series(values: np.ndarray, dataset: InferenceWindows, likelihood: Any) -> list[TimeSeries]:
    """One series for each window; with a `likelihood`, of its parameters.

    The constructor's checks take far longer than the forecast, so each result is a shallow copy of
    its checked input with other times and values, and each time axis is generated once.
    """
    reading, n = dataset.reading, values.shape[1]
    axes: dict[tuple, Any] = {}
    forecasts: list[TimeSeries] = []
    for series, origins in zip(reading.series, reading.origins, strict=True):
        index, first = series._time_index, int(origins[0])
        lead = 1 + reading.lengths.shift  # The axis starts at the step before the first origin.
        length = int(origins[-1]) - first + lead + n
        last_seen = series.end_time() if first == len(series) else index[first - 1]
        key = (last_seen, series.freq, length, index.name, index.dtype)
        if (axis := axes.get(key)) is None:
            axis = generate_index(start=last_seen, length=length, freq=series.freq, name=index.name)
            axes[key] = axis
        template = series
        if likelihood is not None:
            names = likelihood.component_names(series)
            template = TimeSeries(
                axis[:n], values[len(forecasts)], components=names, metadata=series.metadata
            )
        for step in (origins - first + lead).tolist():
            forecast = object.__new__(TimeSeries)
            vars(forecast).update(
                vars(template),
                _time_index=axis[step : step + n],
                _values=values[len(forecasts)].astype(series.dtype, copy=False),
                _attrs=dict(template._attrs),
                _start_time=None,
                _end_time=None,
            )
            forecasts.append(forecast)
    return forecasts
