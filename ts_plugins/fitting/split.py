"""The one split in time: a cutoff for each series, from which on its rows are held out.

It depends on the series alone, so the ridge, the validation, the calibration and every member of an
ensemble hold out the same rows, whatever their lengths.
"""

import numpy as np

HELD_OUT_SHARE = 0.2


def cutoff(values: np.ndarray) -> int:
    """The first held-out row of (rows, C) targets with gaps, or their length if there is none."""
    observed = np.flatnonzero(~np.isnan(values).all(1))
    held_out = int(HELD_OUT_SHARE * len(observed))
    return int(observed[-held_out]) if held_out else len(values)
