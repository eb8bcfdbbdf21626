"""What a network learns before its first step, in the order in which it learns it."""

import pandas as pd
import torch

from ..engine import WindowStore
from ..networks import Surround
from . import statistics
from .intervals import ErrorModel, carry_of
from .linear_start import linear_map, linear_sample
from .periods import find_seasons
from .windows import Sample, WindowSet


@torch.no_grad()
def read_series(
    network: Surround, store: WindowStore, freq: pd.DateOffset | int, new: bool
) -> None:
    """Learn the covariates' statistics and, for a `new` network, the seasons."""
    rows = statistics.rows_of(store)
    statistics.set_covariate_statistics(network, rows)
    if new and not network.options.seasons:
        series = [rows["target"][first:stop].numpy() for first, stop in store.extents.tolist()]
        network.set_seasons(find_seasons(series, freq, network.shapes.context))


@torch.no_grad()
def prepare(network: Surround, store: WindowStore, most_outliers: int, by_change: bool) -> None:
    """Mask the outliers of a store's series, and give each series the unit of its loss."""
    statistics.mask_outliers(network, store, most_outliers)
    statistics.set_units(store, network.period if by_change else None)


@torch.no_grad()
def read_windows(network: Surround, windows: WindowSet, pooled: bool) -> Sample:
    """Learn the targets' statistics, and return the sample that showed those of windows."""
    sample, store = windows.sample(network.shapes, statistics.WINDOWS), windows.store
    rows = statistics.rows_of(store)["target"]
    statistics.set_target_statistics(network, rows, store, sample, pooled)
    statistics.note_gaps(network, sample)
    return sample


@torch.no_grad()
def read_sample(network: Surround, sample: Sample, new: bool, pooled: bool) -> None:
    """All of the above for windows whose series are unknown."""
    rows = statistics.rows_in(sample, network.shapes.context)
    statistics.set_covariate_statistics(network, rows)
    if new and not network.options.seasons:
        windows = list(sample.joined(network.shapes.context).numpy())
        network.set_seasons(find_seasons(windows, 1, network.shapes.context))
    statistics.set_target_statistics(network, rows["target"], None, sample, pooled)
    statistics.note_gaps(network, sample)


@torch.no_grad()
def solve(network: Surround, errors: ErrorModel | None, windows: WindowSet | Sample) -> bool:
    """Solve the linear map that starts the skip and carries errors. Return whether it was."""
    if network.linear_skip is None and errors is None:
        return False
    sample = windows if isinstance(windows, Sample) else linear_sample(network, windows)
    if (weight := linear_map(network, sample)) is None:
        return False
    if network.linear_skip is not None:
        network.linear_skip.start.copy_(weight)
    if errors is not None:
        errors.carry.copy_(
            carry_of(weight, network, windows) if isinstance(windows, WindowSet) else weight
        )
    return True
