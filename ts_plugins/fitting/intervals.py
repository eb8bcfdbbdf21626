"""How wide a forecast's distribution is."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from ..engine import Windows
from ..networks import Surround
from .windows import Sample

# The median absolute error of a normal distribution, in deviations.
_NORMAL_MEDIAN_ERROR = 0.6745
# A distribution that started narrower could hardly learn to widen.
_LEAST_ERROR = 0.05
# Validation windows that ask for more than the last of these are usually an odd spell.
_WIDENINGS = 1.0, 1.1, 1.2, 1.3, 1.4, 1.5


@torch.no_grad()
def start_error(network: Surround, sample: Sample) -> Tensor:
    """(H, 1, 1): the size of the untrained model's errors, in the units of a `Forecast.width`."""
    w = sample.windows
    x, shift, scale = network.normalise(w.past_target, span=w.span, complete=w.complete)
    assert w.future_target is not None
    error = (w.future_target - shift) / scale
    if network.linear_skip is not None:
        error = error - network.linear_skip(x.past_target)
    if network.refiner is not None:
        error = error / network.refiner.read(x).unit.mT
    error = error.abs().nan_to_num(torch.nan, torch.nan).transpose(0, 1).flatten(1)
    deviation = error.nanmedian(1).values / _NORMAL_MEDIAN_ERROR
    return deviation.nan_to_num(1).clamp(min=_LEAST_ERROR).view(-1, 1, 1)


@torch.no_grad()
def best_widening(
    batches: Iterable[Windows], losses: Callable[[Windows, Iterable[float]], Tensor]
) -> float:
    """The factor on the distributions' width that suits unseen windows best.

    `losses` gives a batch's mean loss under each of some factors.
    """
    totals = [len(w.past_target) * losses(w, _WIDENINGS) for w in batches]
    return _WIDENINGS[torch.stack(totals).sum(0).argmin()] if totals else 1.0
