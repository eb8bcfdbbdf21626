"""The linear forecast that training starts from."""

import numpy as np
import torch
from torch import Tensor

from ..networks import Surround
from ..networks.layers.normalisation import bridge, reciprocal
from .ridge import ridge
from .windows import Sample, WindowSet

# It is solved on this many windows of single columns.
WINDOWS = 2**15
# Solving is cubic in the steps that are read, so older ones get no weight at the start.
_MOST_STEPS = 1024
# It reads at least this many, and one for every so many windows.
_FEWEST_STEPS, _WINDOWS_A_STEP = 24, 100
# A season within this many steps of a multiple of the main one counts as that multiple.
_NEAR_MULTIPLE = 2
# On short series it reads only as many steps as this share of the windows have.
_LONG_ENOUGH = 2 / 3
# A window with at least this share observed is used, and so is any with more than the median.
_ENOUGH_OBSERVED = 0.9
# A nearly flat window counts like one with this share of the typical window's size.
_LEAST_SIZE = 0.1
# A window's size is its context's, since weighing by the horizon would bias the forecast of lumpy
# demand low, unless the whole window is this many times larger.
_WILD_HORIZON = 20


def _reach(network: Surround, windows: int) -> int:
    """How many steps to read, given how many windows there are.

    A map with many weights fits its own windows too well, and the step head would learn to trust
    it too much. So beside seasonal attention it reads only as much as the windows support, or as a
    season needs that attention serves poorly, since it is no multiple of the main one.
    """
    most, period = min(network.linear_reach, _MOST_STEPS), network.period
    if not network.options.seasonal_attention:
        return most
    odd = [
        round(season) + period for season in network.seasons if season % period >= _NEAR_MULTIPLE
    ]
    supported = windows * network.shapes.targets // _WINDOWS_A_STEP
    return min(max(_FEWEST_STEPS, 2 * period, network.shapes.horizon, supported, *odd), most)


def linear_sample(network: Surround, windows: WindowSet) -> Sample:
    """A sample of the windows that lie wholly inside their series, with the steps that are read."""
    before, after = windows.room()
    whole = after >= network.shapes.shift + network.shapes.horizon
    whole = whole if whole.any() else after >= np.median(after)
    context = int(min(np.quantile(before[whole], 1 - _LONG_ENOUGH), _reach(network, len(windows))))
    return (
        windows[whole & (before >= context)].with_context(context).sample(network.shapes, WINDOWS)
    )


@torch.no_grad()
def linear_map(network: Surround, sample: Sample) -> Tensor | None:
    """(H, `linear_reach`): the ridge solution on mean-centred windows, if any are usable."""
    w, whole = sample.windows, sample.joined(min(network.linear_reach, _MOST_STEPS))
    L = whole.shape[1] - network.shapes.horizon
    per_unit = reciprocal(network.target.deviation.double().cpu() if w.unit is None else w.unit)
    if w.weight is not None:
        whole[:, L:] = torch.where(w.weight > 0, whole[:, L:], torch.nan)
    coverage = 1 - whole.isnan().sum(1).double() / whole.shape[1]
    usable = coverage >= coverage.median().clamp(max=_ENOUGH_OBSERVED)
    if (coverage < 1).any():
        usable &= ~whole[:, L:].isnan().all(1) & ~whole[:, :L].isnan().all(1)
        whole = torch.cat([bridge(whole[:, :L]), bridge(whole)[:, L:]], 1)
    if not usable.any():
        return None
    rows = whole.sub_(whole[:, :L].mean(1, keepdim=True)).mul_(per_unit).mT[usable]
    # Wild windows count less, as they do under the default loss, so that they cannot set the map.
    size = rows[:, :L].norm(dim=1).maximum(rows.norm(dim=1) / _WILD_HORIZON)
    importance = reciprocal(size.clamp(min=_LEAST_SIZE * size[size > 0].nanmedian().nan_to_num()))
    if w.weight is not None:
        importance = importance * w.weight.mean(1).expand_as(usable)[usable]
    rows *= importance.sqrt().unsqueeze(1)
    older, newest = (
        m.unsqueeze(1).expand_as(usable)[usable] for m in (sample.older, sample.newest)
    )
    if not (older.any() and newest.any()):
        older = newest = torch.ones_like(older)
    weight = ridge(rows, L, older, newest, network.period, network.shapes.shift)
    return torch.nn.functional.pad(of_raw_values(weight), (network.linear_reach - L, 0))


def of_raw_values(weight: Tensor) -> Tensor:
    """A map of mean-centred values, with rows that sum to one, so that it needs no centring."""
    return weight + (1 - weight.sum(1, keepdim=True)) / weight.shape[1]
