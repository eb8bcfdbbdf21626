"""The chunks of a long forecast that follow the first, where the smallest bias would add up.

They feed only on the point forecast, whose swings may not grow. As far as the training data
returned to its mean, so does the forecast, and it keeps its seasonal profile.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..engine import Windows
from ..networks import Forecast
from ..networks.layers.normalisation import reciprocal
from ..networks.layers.reversion import profile_of
from .forecaster import Forecaster

# From a chunk's windows, and their origin's steps after the first, to what `describe` gives.
Describe = Callable[[Windows, int], Tensor]


def unchanged(model: Forecaster, w: Windows, first: Forecast) -> Describe:
    """The network's own chunks."""
    return lambda later, _: model.describe(later)


def returning(model: Forecaster, w: Windows, first: Forecast) -> Describe:
    """Chunks that return to the mean and the profile, after the `first` forecast from `w`."""
    network, period = model.network, model.network.period
    L, H = network.shapes.context, network.shapes.horizon
    # The level is the chunk's. A profile needs a stretch that averages other seasons out.
    newest, longest = (
        period * math.ceil(steps / period) for steps in (H, max([H, *network.seasons]))
    )
    # A custom dataset has no history, and a wild value may have moved its mean anywhere.
    mean = first.shift if w.mean is None else w.mean.unsqueeze(1)
    mean = mean.clamp(first.shift - first.scale, first.shift + first.scale)
    # The context's own profile has noise and events, so the forecast's first one is kept.
    kept: Tensor | None = None

    def describe(later: Windows, start: int) -> Tensor:
        nonlocal kept
        f = network(**later.inputs())
        chunk = model.objective.describe(f)
        base = f.effect.removed_from(chunk[..., 0]) if f.effect else chunk[..., 0]
        base = f.shift + (base - f.shift) / (f.scale * reciprocal(first.scale)).clamp(min=1)
        path = torch.cat([f.shift + f.scale * f.inputs.past_target, base], 1)
        raised = path[:, -newest:].nanmean(1, keepdim=True) - mean
        profile = profile_of(path[:, -longest:], period).roll(start + H, 1)
        if kept is None or start + H <= longest:
            kept = profile
        bent = (profile - kept).roll(-start, 1).repeat(1, newest // period, 1)[:, :H]
        # The pull grows with the share of the context that is the forecast's own.
        pull = network.reversion.share * min(start / L, 1)
        base = base - pull * (raised + bent * newest / longest)
        point = (f.effect.applied_to(base) if f.effect else base).maximum(f.floor)
        return torch.cat([point.unsqueeze(-1), chunk[..., 1:]], -1)

    return describe
