"""What a fit does, in order. The host runs the training steps, and this file does the rest.

1. `initialise`: learn the statistics, the seasons and the effects, and solve the linear start.
2. Train on the rows before each series' cutoff.
3. Validate on the rows after it, and calibrate the intervals on those errors.
4. Train on everything, and widen any intervals that have become too narrow.

`stages` is steps 2 to 4. With a validation series, every row trains from the start, and the host
calls `calibrate` on that series whenever it validates.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import pandas as pd
import torch

from ..distributions.evidence import evidence
from ..distributions.forecaster import Forecaster
from ..distributions.likelihoods import beta_start
from ..engine import Windows, WindowStore
from ..networks import Surround
from . import linear_start, statistics
from .covariates import set_covariate_statistics
from .effects import find_effects
from .leads import find_leads
from .periods import find_seasons
from .windows import Sample, Split, WindowSet

# The share of the epochs that leave the newest rows out, in a planned fit and in any other.
_PLANNED_STAGE, _FIXED_STAGE = 0.5, 0.9
# Fewer epochs than this learn nothing by heart, and so leave nothing out.
_FEWEST_EPOCHS = 4


class Stage(NamedTuple):
    """Train on these windows until so many epochs are done."""

    windows: WindowSet
    until: int
    holds_out: bool


def held_out_epochs(epochs: int, planned: bool) -> int:
    """How many of a fit's epochs leave the newest rows out."""
    return int((_PLANNED_STAGE if planned else _FIXED_STAGE) * epochs) * (epochs >= _FEWEST_EPOCHS)


@torch.no_grad()
def learn_statistics(
    model: Forecaster, data: WindowSet | Sample, freq: pd.DateOffset | int, by_change: bool
) -> Sample:
    """Learn the units of what has not varied before and, the first time, the seasons.

    Of a custom dataset, only a sample of windows is known. The result is such a sample.
    """
    network, context = model.network, model.network.shapes.context
    if isinstance(data, Sample):
        store, rows = None, statistics.rows_in(data, context)
        series = list(data.joined(context).numpy())
    else:
        store, rows = data.store, statistics.rows_of(data.store)
        series = data.store.each_target()
    first, pooled = not model.initialised, model.objective.units == "none"
    owners = store.series_of_rows() if store else None
    set_covariate_statistics(network.normaliser, rows, owners, first)
    if first and not network.options.seasons:
        network.set_seasons(find_seasons(series, freq, context))
    if first and not pooled and isinstance(data, WindowSet):
        find_effects(network, data)
    if isinstance(data, WindowSet):
        prepare(network, data.store, by_change)
        data = data.sample(network.shapes, statistics.WINDOWS)
    # Columns of shares are pooled, so that they keep their own levels.
    statistics.set_target_statistics(network.normaliser, rows["target"], store, data, pooled)
    statistics.note_gaps(network.normaliser, base := data.of_base(network))
    if store is not None:
        statistics.learn_from_histories(network, base)
    return data


@torch.no_grad()
def prepare(network: Surround, store: WindowStore, by_change: bool = False) -> None:
    """Take the wild values out of a store's series, and give each series the unit of its loss."""
    statistics.mask_wild_values(network, store)
    statistics.set_units(store, network.period if by_change else None)


@torch.no_grad()
def initialise(model: Forecaster, data: WindowSet | Sample, sample: Sample) -> None:
    """Give a new model its linear start, and its distributions their first width."""
    network, objective = model.network, model.objective
    weight, base = linear_start.solve(network, objective.errors, data), sample.of_base(network)
    if network.refiner is not None and network.shapes.past:
        # With no architecture to read a past covariate, its last value is held over the horizon.
        least = int(network.architecture is None)
        network.refiner.leads.copy_(find_leads(network, base).clamp(min=least))
    if objective.errors is None:
        return
    bounded = objective.units == "none"
    sizes, errors = linear_start.errors_of(weight, network, base, by_width=not bounded)
    objective.errors.set_correlation(errors)
    if not network.config.is_pretrained:
        objective.error_size.copy_(sizes)
    if objective.likelihood is not None and objective.likelihood.name == "beta":
        target = network.normaliser.target
        moments = target.mean(sizes.dtype), target.deviation, sizes
        objective.to_raw.copy_(beta_start(*(float(x.mean()) for x in moments)))
    if objective.has_width and not objective.measures_errors:
        # The spread that suits a skewed family may be far from the errors' size.
        objective.rescale(model.width_losses(sample.batches(model.capacity())))


def calibrate(model: Forecaster, unseen: Iterable[Windows], count: int) -> None:
    """Set the intervals' widths by windows that stand for `count` unseen ones."""
    if model.objective.has_width:
        weight = evidence(count, model.network.shapes.horizon)
        model.objective.calibrate(model.width_losses(unseen), weight, forget=True)


def stages(
    model: Forecaster,
    split: Split,
    epochs: int,
    planned: bool,
    on_unseen: Callable[[], None],
    hurried: Callable[[], bool],
) -> Iterator[Stage]:
    """The host trains each stage before it asks for the next, or gives up on it.

    `on_unseen` is called if and when the model is trained and has not yet seen the newest rows.
    A fit that is `hurried` by then does not calibrate.
    """
    held_out = held_out_epochs(epochs, planned)
    if held_out:
        yield Stage(split.older, held_out, holds_out=True)
    else:
        yield Stage(split.everything, epochs, holds_out=False)

    if (held_out or not model.initialised) and not hurried():
        before = model.objective.widening.clone()
        calibrate(model, split.validation.batches(model.capacity()), len(split.newest))
        if model.initialised:  # An earlier fit may have seen these rows, which flatters it.
            model.objective.widening.clamp_(min=before)
    if held_out or not epochs:
        on_unseen()

    if not model.initialised and model.network.linear_skip is not None:
        linear_start.solve(model.network, model.objective.errors, split.everything)
    yield Stage(split.everything, epochs, holds_out=False)

    # Widths that were narrowed may since have narrowed by themselves. Rows that are now seen
    # flatter them, so they need at least what those ask for.
    if held_out and model.objective.widening.mean() < 1 and not hurried():
        model.objective.widen_to(model.width_losses(split.validation.batches(model.capacity())))
