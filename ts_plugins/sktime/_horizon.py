"""sktime's forecasting horizons as steps of the grid."""

import numpy as np
import pandas as pd
from sktime.forecasting.base import ForecastingHorizon

from ..arguments import LONGEST
from ._grid import OFF_CALENDAR
from ._history import History
from ._rows import whose


def counts_steps(fh: ForecastingHorizon) -> bool:
    """Whether a horizon holds numbers of steps, and not times or durations."""
    return fh.is_relative and pd.api.types.is_integer_dtype(fh.to_pandas())


def steps_of(fh: ForecastingHorizon, history: History) -> np.ndarray:
    """(members, len(fh)): the horizon as steps after each member's cutoff."""
    steps = _counted(fh, history)
    if (furthest := np.abs(steps).max()) > LONGEST:
        raise ValueError(
            f"`fh` reaches {furthest:,} steps from the cutoff. The limit is {LONGEST:,}."
        )
    return steps


def _counted(fh: ForecastingHorizon, history: History) -> np.ndarray:
    grid, origins = history.grid, history.origins()
    shape = len(origins), len(fh)
    if counts_steps(fh):
        return np.broadcast_to(fh.to_numpy().astype(int), shape)
    if fh.is_relative:
        times = origins + pd.to_timedelta(fh.to_pandas()).to_numpy()
    else:
        times = np.broadcast_to(grid.clock(fh.to_pandas()).to_numpy(), shape)
    readings = np.hstack([origins, times])
    numbers, phases = (x.reshape(readings.shape) for x in grid.count(pd.Index(readings.ravel())))
    steps = numbers[:, 1:] - numbers[:, :1]

    def first(marked: np.ndarray) -> tuple[object, str]:
        member, step = np.argwhere(marked)[0]
        return grid.labels(pd.Index(times[member]))[step], whose(history.cutoffs, member)

    if (off := (phases[:, 1:] != phases[:, :1]) | (phases[:, 1:] == OFF_CALENDAR)).any():
        time, member = first(off)
        raise ValueError(
            f"`fh` has {time}, which is off the fitted grid{member}, of step {grid.step}. Ask for "
            "times on that grid or for numbers of steps, or fit with another `freq`."
        )
    return steps
