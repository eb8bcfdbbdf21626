"""The training statistics, which take raw values to the network's units."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..engine import WindowStore
from ..networks import Normaliser, Surround
from ..networks.layers.normalisation import (
    mean_change,
    observed_moments,
    reciprocal,
    running_change,
)
from ..networks.layers.reversion import level_of, profile_of
from ..networks.layers.wild_values import LEAST_REACH, wild_values
from .windows import Sample

# The statistics of windows are taken from this many.
WINDOWS = 2048
# This share of the training windows stay within a series' `reach`.
_WITHIN_REACH = 0.9
# A series that hardly ever changes must not outweigh the others by more than this.
_MOST_REWEIGHTING = 10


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


def bases(network: Surround, store: WindowStore) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Series of equal length, as the numbers (G, T) of their rows, their (G, T, C) targets less the
    effects that have been found, and their `running_change` (G, C)."""
    rows = rows_of(store)
    for _, index in store.whole_series():
        y, future, dates = (
            None if x is None else x[index]
            for x in (rows["target"], rows.get("future"), store.dates)
        )
        assert y is not None
        effect = network.effect(y, future, dates, change := running_change(y)[:, -1])
        yield index, effect.removed_from(y) if effect else y, change


def mask_wild_values(network: Surround, store: WindowStore) -> None:
    """Turn the targets' wild values into gaps, by what their whole series and covariates show."""
    rows = rows_of(store)
    for index, y, change in bases(network, store):
        past, future = (rows[role][index] if role in rows else None for role in ("past", "future"))
        covariates = network.normaliser.covariates(past, future, y.shape[1])
        usual = LEAST_REACH * change.unsqueeze(1)
        if (wild := wild_values(y, usual, network.seasons, covariates, whole=True)).any():
            rows["target"][index] = rows["target"][index].masked_fill(wild, torch.nan)
            store.complete = False


def set_units(store: WindowStore, period: int | None = None) -> None:
    """Measure each series and column's loss in its deviation.

    Given the main `period`, the units follow each one's typical change instead, and only their
    geometric mean stays. A trend or a season inflates a deviation, and would hide that series.
    """
    assert store.unit is not None
    targets, changes = rows_of(store)["target"], torch.zeros_like(store.unit)
    for numbers, index in store.whole_series():
        y = targets[index]
        store.unit[numbers] = observed_moments(y)[1]
        values, seen = y.nan_to_num().mT, y.isfinite().mT
        by_step, by_season = (mean_change(values, seen, k).mT for k in (1, period or 1))
        changes[numbers] = by_step.sqrt() * torch.where(by_season > 0, by_season, by_step).sqrt()
    ratios = changes * reciprocal(store.unit)
    if period and (known := ratios > 0).any():
        relative = torch.where(known, ratios / ratios[known].log().mean().exp(), 1)
        store.unit *= relative.clamp(1 / _MOST_REWEIGHTING, _MOST_REWEIGHTING)


def set_target_statistics(
    normaliser: Normaliser, rows: Tensor, store: WindowStore | None, sample: Sample, pooled: bool
) -> None:
    """Give each target that has not yet varied its statistics. `pooled` columns share theirs."""
    varied = normaliser.target.deviation > 0
    normaliser.target.initialise(rows.reshape(-1, 1).expand(-1, rows.shape[1]) if pooled else rows)
    w, recent = sample.windows, sample.joined(normaliser.recent)
    changes = running_change(recent)[:, -1] if w.change is None else w.change
    levels, deviations = (x[:, 0] for x in observed_moments(recent))
    strayed = (w.past_target - w.past_target.nanmedian(1, True).values).abs().nan_to_num().amax(1)
    reach = (strayed / changes).nan_to_num(torch.nan, torch.nan).nanquantile(_WITHIN_REACH, 0)
    statistics = {
        normaliser.typical_deviation: typical(deviations),
        normaliser.typical_variation: typical(deviations * reciprocal(levels)),
        normaliser.least_change: changes.where(changes > 0, torch.inf).amin(0).nan_to_num(posinf=0),
        normaliser.reach: (reach.nan_to_num() / 2).clamp(min=LEAST_REACH),
    }
    for buffer, value in statistics.items():
        buffer.copy_(torch.where(varied, buffer, value))
    normaliser.was_negative |= (rows < 0).any(0)
    # A min-max scaler puts one zero in each series, which says nothing of how low it can go.
    zeros, top = (rows == 0).sum(0), rows.nan_to_num().amax(0)
    scaled = (zeros <= (1 if store is None else len(store.extents))) & top.isclose(top.new_ones(1))
    normaliser.counts |= ((zeros > 0) & ~scaled) | ~(rows % 1 > 0).any(0)


def typical(sizes: Tensor) -> Tensor:
    """The median of each column's positive sizes, or zero."""
    return sizes.masked_fill(sizes == 0, torch.nan).nanmedian(0).values.nan_to_num()


def note_gaps(normaliser: Normaliser, sample: Sample) -> None:
    """Turn on the gap flags of the columns in which training will see gaps."""
    w = sample.windows
    roles = {"target": w.past_target, "past": w.past_covariates, "future": w.future_covariates}
    for role, x in roles.items():
        if x is not None:
            getattr(normaliser, role).had_gaps |= x.isnan().flatten(0, 1).any(0)


def learn_from_histories(network: Surround, sample: Sample) -> None:
    """Learn what a window alone does not show: how idle series go on, and how levels return."""
    w = sample.windows
    assert w.future_target is not None and w.change is not None
    assert w.mean is not None and w.unit is not None
    network.idle.initialise(w.past_target, w.future_target, w.change)
    # A part of a season would pass for a level, so windows at a series' ends do not count.
    period, shapes = network.period, network.shapes
    whole = w.past_target[:, [-period]].isfinite() & w.future_target[:, -1:].isfinite()
    level = level_of(w.past_target, period).where(whole, torch.nan)
    phases = (shapes.shift + torch.arange(shapes.horizon)) % period
    later = w.future_target - profile_of(w.past_target, period).nan_to_num()[:, phases]
    network.reversion.initialise(level, later, w.mean.unsqueeze(1), w.unit)
