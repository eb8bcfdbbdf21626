"""What a model learns before its first step: statistics and the linear start."""

from typing import NamedTuple

import numpy as np
import torch
from darts.utils.data import TorchTrainingDataset
from darts.utils.data.torch_datasets.utils import _batch_collate_fn_train
from torch import Tensor

from ..engine import Windows
from ..networks import Surround
from ..networks.layers.normalisation import bridge, moments, reciprocal
from ..networks.layers.ridge import ridge
from ._datasets import TrainingWindows, from_stock

# A sample has at most this many univariate windows, and this many values in all.
_MOST_WINDOWS, _MOST_VALUES = 2**15, 2**24


class Sample(NamedTuple):
    """Some training windows in float64, with masks of the older and the newest of them."""

    windows: Windows
    older: Tensor
    newest: Tensor


def draw(dataset: TorchTrainingDataset, network: Surround) -> Sample:
    """A bounded sample of any training dataset."""
    shapes = network.shapes
    most = min(_MOST_WINDOWS, _MOST_VALUES // (shapes.context + shapes.horizon))
    most = max(most // (shapes.targets + (shapes.past + shapes.future) // 4), 16)
    if isinstance(dataset, TrainingWindows):
        dataset = dataset.sample(most)
        windows, (older, newest) = (
            dataset.store.gather(torch.from_numpy(dataset.ids)),
            dataset.split(),
        )
    else:
        drawn = np.random.default_rng(0).choice(
            len(dataset), min(most, len(dataset)), replace=False
        )
        # Darts has no public way to stack its samples.
        windows = from_stock(_batch_collate_fn_train([dataset[int(i)] for i in np.sort(drawn)]))
        newest = np.arange(len(drawn)) < max(len(drawn) // 5, 1)  # Darts lists the newest first.
        older = newest if newest.all() else ~newest
    windows = windows.map(lambda x: x.double() if x.is_floating_point() else x)
    return Sample(windows, torch.from_numpy(older), torch.from_numpy(newest))


def _whole(w: Windows) -> Tensor:
    """(B, L + H, C): context and horizon together."""
    assert w.future_target is not None
    return torch.cat([w.past_target, w.future_target], 1)


def set_statistics(network: Surround, dataset: TorchTrainingDataset, sample: Sample) -> None:
    """Give each column that has not yet varied its statistics."""
    w = sample.windows
    if isinstance(dataset, TrainingWindows):
        rows, store = dataset.rows(), dataset.store
        series = store.series.unsqueeze(1).expand_as(store.span)
        ranges = torch.zeros_like(store.span).scatter_reduce(0, series, store.span, "amax")
    else:
        roles = _whole(w), w.past_covariates, w.future_covariates, w.static_covariates
        names = "target", "past", "future", "static"
        rows = {k: x.flatten(0, 1) for k, x in zip(names, roles, strict=True) if x is not None}
        ranges = 4 * moments(rows["target"])[1].unsqueeze(0)
    settled = network.target.deviation > 0
    for role, values in rows.items():
        getattr(network, role).calibrate(values)
    typical = moments(_whole(w)[:: 1 + len(w.past_target) // 512])[1].square().mean(0).sqrt()
    least = torch.where(ranges > 0, ranges, torch.inf).amin(0).nan_to_num(posinf=0)
    for buffer, value in ((network.typical_deviation, typical), (network.least_range, least)):
        buffer.copy_(torch.where(settled, buffer, value))


def solve_linear_start(network: Surround, sample: Sample) -> Tensor | None:
    """The ridge solution (H, L) on mean-centred windows, or None if none is usable."""
    w, L = sample.windows, network.shapes.context
    whole = _whole(w)
    per_unit = reciprocal(network.target.deviation.double() if w.unit is None else w.unit)
    if w.weight is not None:
        whole[:, L:] = torch.where(w.weight > 0, whole[:, L:], torch.nan)
    coverage = 1 - whole.isnan().sum(1).double() / whole.shape[1]
    usable = coverage >= coverage.median().clamp(max=0.9)
    if (coverage < 1).any():
        usable &= ~whole[:, L:].isnan().all(1) & ~whole[:, :L].isnan().all(1)
        whole = torch.cat([bridge(whole[:, :L]), bridge(whole)[:, L:]], 1)
    if not usable.any():
        return None
    rows = whole.sub_(whole[:, :L].mean(1, keepdim=True)).mul_(per_unit).mT[usable]
    # Wild windows count less, as they do under the default loss, so that they cannot set the map.
    size = rows[:, :L].norm(dim=1)
    importance = reciprocal(size.clamp(min=0.1 * size.square().mean().sqrt()))
    if w.weight is not None:
        importance = importance * w.weight.mean(1).expand_as(usable)[usable]
    rows *= importance.sqrt().unsqueeze(1)
    older, newest = (
        m.unsqueeze(1).expand_as(usable)[usable] for m in (sample.older, sample.newest)
    )
    if not (older.any() and newest.any()):
        older = newest = torch.ones_like(older)
    return ridge(rows, L, older, newest, network.shapes.shift)


def start_error(network: Surround, sample: Sample) -> Tensor:
    """(H, 1, 1): the size of the untrained model's errors, in window units."""
    w = sample.windows
    x, shift, scale = network.normalise(w.past_target, span=w.span, complete=w.complete)
    assert w.future_target is not None
    error = (w.future_target - shift) / scale
    if network.linear_skip is not None:
        error = error - network.linear_skip(x.past_target)
    error = error.abs().nan_to_num(torch.nan, torch.nan).transpose(0, 1).flatten(1)
    # The median absolute error of a normal distribution is 0.6745 deviations.
    return (error.nanmedian(1).values / 0.6745).nan_to_num(1).clamp(min=0.05).view(-1, 1, 1)
