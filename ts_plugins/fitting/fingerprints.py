"""Recognising the series that a model trained on, without keeping them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

# A fingerprint is a checksum of this many rows with their times, taken once in so many rows.
_ROWS, _EVERY = 8, 32
# Multiplying by a large odd number spreads each bit over the whole checksum.
_FACTORS = np.random.default_rng(0).integers(2**62, size=_ROWS + 1) * 2 + 1
NO_FINGERPRINTS = np.zeros((0, 2), np.int64)


def _clock(times: pd.Index) -> np.ndarray:
    return times.as_unit("us").asi8 if isinstance(times, pd.DatetimeIndex) else times.to_numpy()


def _checksums(clock: np.ndarray, values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Those of the stretches that end at these rows. No order of columns or dtype changes them."""
    stretches = values[(ends[:, None] - np.arange(_ROWS)).clip(0)].astype(np.float32)
    bits = np.where(np.isnan(stretches), 0, stretches.view(np.int32)).sum(-1, np.int64)
    return np.column_stack([bits, clock[ends]]) @ _FACTORS


def with_fingerprints(
    fingerprints: np.ndarray, series: Iterable[tuple[pd.Index, np.ndarray]]
) -> np.ndarray:
    """(n, 2): the `fingerprints` so far and these series', each beside its series' end."""
    tables = [fingerprints]
    for times, values in series:
        clock, ends = _clock(times), np.arange(len(times) - 1, -1, -_EVERY)
        tables.append(
            np.column_stack([_checksums(clock, values, ends), clock[ends[:1]].repeat(len(ends))])
        )
    return np.unique(np.vstack(tables), axis=0)


def rows_seen(fingerprints: np.ndarray, times: pd.Index, values: np.ndarray) -> int:
    """How many of a series' first rows lie within a known series that it shares a stretch with."""
    clock = _clock(times)
    ends = fingerprints[
        np.isin(fingerprints[:, 0], _checksums(clock, values, np.arange(len(clock)))), 1
    ]
    return int((clock <= ends.max()).sum()) if len(ends) else 0
