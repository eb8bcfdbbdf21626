"""The linear forecast that training starts from."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..distributions.calibration import ErrorModel
from ..networks import Surround
from ..networks.layers.normalisation import bridge, reciprocal
from .ridge import ridge
from .windows import Sample, WindowSet

# It is solved on this many windows of single columns.
WINDOWS = 2**15
# Solving is cubic in the steps that are read, so older ones get no weight at the start.
_LONGEST_REACH = 1024
# It reads at least this many, and one for every so many windows.
_SHORTEST_REACH, _WINDOWS_A_STEP = 24, 100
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
# Where it only says how errors carry on, it is solved on this many windows, and this many steps.
FEW_WINDOWS, _FEW_STEPS = 2**12, 256
# The median absolute error of a normal distribution, in deviations.
_NORMAL_MEDIAN_ERROR = 0.6745
# A distribution that started narrower than this could hardly learn to widen.
_LEAST_ERROR = 0.05


def _reach(network: Surround, windows: int) -> int:
    """How many steps to read, given how many windows there are.

    A map with many weights fits its own windows too well, and the step head would learn to trust
    it too much. So beside seasonal attention it reads only as much as the windows support, or as a
    season needs that attention serves poorly, since it is no multiple of the main one.
    """
    most = min(network.linear_reach, _LONGEST_REACH if network.linear_skip else _FEW_STEPS)
    period = network.period
    if network.linear_skip and not network.options.seasonal_attention:
        return most
    odd = [
        round(season) + period for season in network.seasons if season % period >= _NEAR_MULTIPLE
    ]
    supported = windows * network.shapes.targets // _WINDOWS_A_STEP
    return min(max(_SHORTEST_REACH, 2 * period, network.shapes.horizon, supported, *odd), most)


def linear_sample(network: Surround, windows: WindowSet, most: int = FEW_WINDOWS) -> Sample:
    """A sample of the windows that lie wholly inside their series, with the steps that are read."""
    before, after = windows.room()
    whole = after >= network.shapes.shift + network.shapes.horizon
    whole = whole if whole.any() else after >= np.median(after)
    context = int(min(np.quantile(before[whole], 1 - _LONG_ENOUGH), _reach(network, len(windows))))
    windows = windows[whole & (before >= context)].with_context(context)
    return windows.sample(network.shapes, most)


@torch.no_grad()
def linear_map(network: Surround, sample: Sample) -> Tensor | None:
    """(H, `linear_reach`): the ridge solution on mean-centred windows, if any are usable."""
    w, whole = sample.windows, sample.joined(min(network.linear_reach, _LONGEST_REACH))
    L = whole.shape[1] - network.shapes.horizon
    unit = network.normaliser.target.deviation.double().cpu() if w.unit is None else w.unit
    if w.weight is not None:
        whole[:, L:] = torch.where(w.weight > 0, whole[:, L:], torch.nan)
    coverage = 1 - whole.isnan().sum(1).double() / whole.shape[1]
    usable = coverage >= coverage.median().clamp(max=_ENOUGH_OBSERVED)
    if (coverage < 1).any():
        usable &= ~whole[:, L:].isnan().all(1) & ~whole[:, :L].isnan().all(1)
        whole = torch.cat([bridge(whole[:, :L]), bridge(whole)[:, L:]], 1)
    if not usable.any():
        return None
    rows = whole.sub_(whole[:, :L].mean(1, keepdim=True)).mul_(reciprocal(unit)).mT[usable]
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
    return pad(of_raw_values(weight), (network.linear_reach - L, 0))


def of_raw_values(weight: Tensor) -> Tensor:
    """A map of mean-centred values, with rows that sum to one, so that it needs no centring."""
    return weight + (1 - weight.sum(1, keepdim=True)) / weight.shape[1]


def _carry_of(weight: Tensor, network: Surround) -> Tensor:
    """How errors carry on: as under a linear map, less the share of a level that does not last.

    The map takes every change of level to last, but a stationary series returns to its past mean.
    """
    read = (weight != 0).any(0)
    return weight - float(network.reversion.share.mean()) * read / read.sum().clamp(min=1)


@torch.no_grad()
def solve(network: Surround, errors: ErrorModel | None, data: WindowSet | Sample) -> Tensor | None:
    """The linear map, if it is needed and can be solved. It starts the skip, and carries errors."""
    if network.linear_skip is None and errors is None:
        return None
    if isinstance(data, WindowSet):
        data = linear_sample(network, data, WINDOWS if network.linear_skip else FEW_WINDOWS)
    weight = linear_map(network, data.of_base(network))
    if weight is not None and network.linear_skip is not None:
        network.linear_skip.start.copy_(weight)
    if weight is not None and errors is not None:
        errors.carry.copy_(_carry_of(weight, network))
    return weight


def errors_of(
    weight: Tensor | None, network: Surround, sample: Sample, by_width: bool
) -> tuple[Tensor, Tensor]:
    """The size (H, 1, 1) of a linear map's errors, and the (n, H) errors over that size.

    The size is in window units or, `by_width`, in those of a `Forecast.width`.
    """
    w = sample.windows
    x, shift, scale = network.normaliser(w.past_target, change=w.change, complete=w.complete)
    assert w.future_target is not None
    error = (w.future_target - shift) / scale
    if weight is not None:
        error = error - (x.past_target[:, -weight.shape[1] :].mT.double() @ weight.T).mT
    if by_width:
        error = (error.unsqueeze(-1) / network.width_unit(x)).squeeze(-1)
    error = error.nan_to_num(torch.nan, torch.nan, torch.nan).mT.flatten(0, 1)
    size = error.abs().nanmedian(0).values / _NORMAL_MEDIAN_ERROR
    size = size.nan_to_num(1).clamp(min=_LEAST_ERROR)
    return size.view(-1, 1, 1), error / size
