"""Finding a series' main period."""

import numpy as np
from scipy.signal import find_peaks

_MOST_STEPS = 20_000


def main_period(values: np.ndarray) -> int | None:
    """The lag of the strongest clear peak in the auto-correlation of (steps, columns), if any.

    The values are detrended first, and may have gaps. A period must fit in them three times.
    """
    values = np.asarray(values[-_MOST_STEPS:], float)
    n, correlations = len(values), []
    steps = np.arange(n)
    for column in values.T:
        seen = np.isfinite(column)
        if seen.sum() < 6 or np.ptp(column[seen]) == 0:
            continue
        column = (column - column[seen].mean()) / column[seen].std()
        rest = np.where(
            seen, column - np.polyval(np.polyfit(steps[seen], column[seen], 1), steps), 0
        )
        if rest.std() > 1e-6:
            covariance = np.fft.irfft(np.abs(np.fft.rfft(rest, 2 * n)) ** 2)[: n // 3 + 2]
            correlations.append(covariance / covariance[0])
    if not correlations:
        return None
    # Noise alone moves an auto-correlation by about 1 / sqrt(n).
    least = max(0.2, 3 / np.sqrt(n))
    correlation = np.mean(correlations, 0)
    lags, _ = find_peaks(correlation, height=least, prominence=0.05)
    if not len(lags):
        return None
    # A wandering level lifts all the short lags, so a peak counts by its rise from the lowest dip.
    rises = (correlation - np.minimum.accumulate(correlation))[lags]
    return int(lags[rises >= 0.85 * rises.max()][0])  # A period's multiples rise about as much.
