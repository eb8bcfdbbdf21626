"""Finding what known covariates and the calendar do to the targets, in closed form."""

from dataclasses import replace

import torch

from ...networks import Surround
from .. import statistics
from ..linear_start import linear_sample
from ..windows import WindowSet, draw
from .calendar import find_calendar
from .closures import find_closures
from .slopes import find_slopes

# The calendar's effects are sought in a sample of the series that has this many columns.
_MOST_COLUMNS = 128


def find_effects(network: Surround, windows: WindowSet) -> None:
    """Closures, then the covariates' slopes, then the calendar, each on what the others leave."""
    store, effects = windows.store, network.effects
    rows = statistics.rows_of(store)
    if "future" not in rows and store.dates is None:
        return
    effects.set(usual_change=statistics.typical(store.change).float())
    if "future" in rows:
        find_closures(effects, rows["target"], rows["future"])
        # What looks wild here may yet be a holiday, so only a copy is masked.
        statistics.mask_wild_values(network, tame := replace(store, rows=store.rows.clone()))
        find_slopes(network, linear_sample(network, replace(windows, store=tame)).of_base(network))
    if store.dates is not None:
        chosen = draw(len(store.extents), max(_MOST_COLUMNS // network.shapes.targets, 1))
        some = replace(store, extents=store.extents[torch.from_numpy(chosen)])
        series = [
            (y / effects.unit(change), store.dates[index])
            for index, y, change in statistics.bases(network, some)
        ]
        find_calendar(effects, series, network.seasons)
