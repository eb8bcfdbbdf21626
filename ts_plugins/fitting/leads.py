"""By how many steps each past covariate runs ahead of the targets."""

import torch
from torch import Tensor

from ..networks import Surround
from ..networks.layers.normalisation import reciprocal
from .windows import Sample

# Leads of up to this many steps are looked for.
_LONGEST = 400
# A correlation counts from this many standard errors, which chance seldom reaches at any lead.
_STANDARD_ERRORS = 4.5
# Errors are cut off at this many times their median size, so that a few cannot make a correlation.
_CUT = 5


def _standardised(x: Tensor) -> Tensor:
    x = x - x.mean(0)
    return x * reciprocal(x.square().mean(0).sqrt())


@torch.no_grad()
def find_leads(network: Surround, sample: Sample) -> Tensor:
    """(past covariates,): the lead at which each one's news best foretells the linear start's next
    error, or 0 where none does. This is the cross-correlation after prewhitening."""
    w, shapes = sample.windows, network.shapes
    assert w.future_target is not None and w.past_covariates is not None
    x, shift, scale = network.normaliser(w.past_target, change=w.change, complete=w.complete)
    start = network.linear_skip(x.past_target) if network.linear_skip else x.past_target[:, -1:]
    errors = ((w.future_target - shift) * reciprocal(scale) - start)[:, 0]
    size = errors.abs().nanmedian(0).values.nan_to_num()
    errors = (errors * reciprocal(size)).nan_to_num().clamp(-_CUT, _CUT).float()

    values = network.normaliser.past(w.past_covariates[:, -_LONGEST - 1 :]).float()
    values = values - values.mean((0, 1))
    earlier, later = values[:, :-1], values[:, 1:]
    persistence = (earlier * later).sum((0, 1)) * reciprocal(earlier.square().sum((0, 1)))
    news = torch.cat([values[:, :1] * 0, later - persistence * earlier], 1).flip(1)
    products = torch.einsum("nlx,nc->lxc", _standardised(news), _standardised(errors))
    strength, age = products.abs().amax(-1).max(0)
    return torch.where(strength > _STANDARD_ERRORS * len(errors) ** 0.5, shapes.shift + 1 + age, 0)
