"""The training statistics, which take raw values to the network's units."""

import numpy as np
import torch
from torch import Tensor

from ..engine import WindowStore
from ..networks import Surround
from ..networks.layers.doubt import DEVIATIONS_A_RANGE
from ..networks.layers.normalisation import WILD_RANGES, observed_moments, reciprocal
from .outliers import outliers_among, usual_values
from .windows import Sample

# The statistics of windows are taken from this many.
WINDOWS = 2048
# This share of a covariate's rows may be outliers, if that is more than in one series.
_OUTLIER_SHARE = 0.002
# A covariate whose values lie within this many rounding errors is constant.
_ROUNDING_ERRORS = 8
# A series that hardly ever changes must not outweigh the others by more than this.
_MOST_REWEIGHTING = 10


def _tamed(rows: Tensor) -> Tensor:
    """(rows, K) covariates with NaN for a wild value, and without their rounding errors."""
    ordered, count = rows.sort(0).values, (~rows.isnan()).sum(0, keepdim=True)
    skipped = torch.maximum(torch.from_numpy(outliers_among(count.numpy())), _OUTLIER_SHARE * count)
    low, high = (
        ordered.gather(0, i.long().clamp(min=0)) for i in (skipped, count - 1 - skipped.long())
    )
    rounding = _ROUNDING_ERRORS * torch.finfo(rows.dtype).eps * high.abs()
    # A flag that is seldom set has no usual range, and is no outlier.
    margin = torch.where(high - low > rounding, WILD_RANGES * (high - low), torch.inf)
    rows = rows.masked_fill((rows < low - margin) | (rows > high + margin), torch.nan)
    return torch.where((rows - high).abs() <= rounding, high, rows)


def rows_of(store: WindowStore) -> dict[str, Tensor]:
    """(rows, columns) of each role. Those of the series are views of the store."""
    rows = {role: store.rows[:, at] for role, at in store.columns.items() if role != "weight"}
    return rows if store.static is None else {**rows, "static": store.static.flatten(0, 1)}


def rows_in(sample: Sample, context: int) -> dict[str, Tensor]:
    """The same from windows whose series are unknown."""
    w = sample.windows
    roles = {
        "target": sample.joined(context),
        "past": w.past_covariates,
        "future": w.future_covariates,
        "static": w.static_covariates,
    }
    return {role: x.flatten(0, 1) for role, x in roles.items() if x is not None}


def set_covariate_statistics(network: Surround, rows: dict[str, Tensor]) -> None:
    """Give each covariate that has not yet varied its statistics, and widen the others' ranges."""
    for role in rows.keys() - {"target"}:
        getattr(network, role).calibrate(_tamed(rows[role]))


def mask_outliers(network: Surround, store: WindowStore, most: int) -> None:
    """Turn the targets' outliers into gaps, judged by their whole series and its covariates."""
    rows = rows_of(store)
    for members, index in store.whole_series():
        y = rows["target"][index]
        side_by_side = y.transpose(0, 1).flatten(1).numpy()
        if (bounds := usual_values(side_by_side, np.array([y.shape[1]]), most).bounds) is not None:
            limits = torch.from_numpy(bounds).view(2, len(members), -1).transpose(0, 1)
            past, future = (rows[r][index] if r in rows else None for r in ("past", "future"))
            wild = network.outliers(y, limits, past, future)
            rows["target"][index] = y.masked_fill(wild, torch.nan)
            store.complete &= not wild.any()


def set_units(store: WindowStore, period: int | None = None) -> None:
    """Measure each series and column's loss in its deviation.

    Given the main `period`, the units follow each one's typical change instead, and only their
    geometric mean stays. A trend or a season inflates a deviation, and would hide that series.
    """
    assert store.unit is not None
    targets, changes = rows_of(store)["target"], torch.zeros_like(store.unit)
    for members, index in store.whole_series():
        y = targets[index]
        store.unit[members] = observed_moments(y)[1]
        lags = 1, period or 1
        by_step, by_season = ((y[:, k:] - y[:, :-k]).abs().nanmean(1, keepdim=True) for k in lags)
        changes[members] = by_step.sqrt() * torch.where(by_season > 0, by_season, by_step).sqrt()
    ratios = changes * reciprocal(store.unit)
    if period and (known := ratios > 0).any():
        relative = torch.where(known, ratios / ratios[known].log().mean().exp(), 1)
        store.unit *= relative.clamp(1 / _MOST_REWEIGHTING, _MOST_REWEIGHTING)


def set_target_statistics(
    network: Surround, rows: Tensor, store: WindowStore | None, sample: Sample, pooled: bool
) -> None:
    """Give each target that has not yet varied its statistics. `pooled` columns share theirs."""
    settled = network.target.deviation > 0
    network.target.calibrate(rows.reshape(-1, 1).expand(-1, rows.shape[1]) if pooled else rows)
    if store is None:
        ranges = DEVIATIONS_A_RANGE * observed_moments(rows)[1]
    else:
        series = store.series.unsqueeze(1).expand_as(store.span)
        ranges = torch.zeros_like(store.span).scatter_reduce(0, series, store.span, "amax")
    levels, deviations = (x[:, 0] for x in observed_moments(sample.joined(network.recent)))
    statistics = {
        network.typical_deviation: _typical(deviations),
        network.typical_variation: _typical(deviations * reciprocal(levels)),
        network.least_range: torch.where(ranges > 0, ranges, torch.inf)
        .amin(0)
        .nan_to_num(posinf=0),
    }
    for buffer, value in statistics.items():
        buffer.copy_(torch.where(settled, buffer, value))
    network.was_negative |= (rows < 0).any(0)
    # A min-max scaler puts one zero in each series, which says nothing of how low it can go.
    zeros, top = (rows == 0).sum(0), rows.nan_to_num().amax(0)
    scaled = (zeros <= (1 if store is None else len(store.extents))) & top.isclose(top.new_ones(1))
    network.counts |= ((zeros > 0) & ~scaled) | ~(rows % 1 > 0).any(0)


def _typical(sizes: Tensor) -> Tensor:
    """The median of each column's positive sizes, or zero."""
    return sizes.masked_fill(sizes == 0, torch.nan).nanmedian(0).values.nan_to_num()


def note_gaps(network: Surround, sample: Sample) -> None:
    """Turn on the gap flags of the columns in which training will see gaps."""
    w = sample.windows
    roles = {"target": w.past_target, "past": w.past_covariates, "future": w.future_covariates}
    for role, x in roles.items():
        if x is not None:
            getattr(network, role).had_gaps |= x.isnan().flatten(0, 1).any(0)
