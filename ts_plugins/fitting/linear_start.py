"""The linear forecast that training starts from."""

import torch

from ..networks import Surround
from ..networks.layers.normalisation import bridge, reciprocal
from .ridge import ridge
from .windows import Sample

# A window with at least this share observed is used, and so is any with more than the median.
_ENOUGH_OBSERVED = 0.9
# A nearly flat window counts like one with this share of the typical window's size.
_LEAST_SIZE = 0.1


@torch.no_grad()
def solve_linear_start(network: Surround, sample: Sample) -> bool:
    """Give the linear skip the ridge solution on mean-centred windows, if any are usable."""
    if network.linear_skip is None:
        return False
    w, L, whole = sample.windows, network.shapes.context, sample.joined()
    per_unit = reciprocal(network.target.deviation.double().cpu() if w.unit is None else w.unit)
    if w.weight is not None:
        whole[:, L:] = torch.where(w.weight > 0, whole[:, L:], torch.nan)
    coverage = 1 - whole.isnan().sum(1).double() / whole.shape[1]
    usable = coverage >= coverage.median().clamp(max=_ENOUGH_OBSERVED)
    if (coverage < 1).any():
        usable &= ~whole[:, L:].isnan().all(1) & ~whole[:, :L].isnan().all(1)
        whole = torch.cat([bridge(whole[:, :L]), bridge(whole)[:, L:]], 1)
    if not usable.any():
        return False
    rows = whole.sub_(whole[:, :L].mean(1, keepdim=True)).mul_(per_unit).mT[usable]
    # Wild windows count less, as they do under the default loss, so that they cannot set the map.
    size = rows[:, :L].norm(dim=1)
    importance = reciprocal(size.clamp(min=_LEAST_SIZE * size.square().mean().sqrt()))
    if w.weight is not None:
        importance = importance * w.weight.mean(1).expand_as(usable)[usable]
    rows *= importance.sqrt().unsqueeze(1)
    older, newest = (
        m.unsqueeze(1).expand_as(usable)[usable] for m in (sample.older, sample.newest)
    )
    if not (older.any() and newest.any()):
        older = newest = torch.ones_like(older)
    network.linear_skip.start.copy_(ridge(rows, L, older, newest, network.shapes.shift))
    return True
