"""The forecast of a series that has only been zero, such as an item that has not sold yet.

Its own past has no size for a network to scale by, so it gets what such series went on to do in
training. If none did anything, that is zero.
"""

import torch
from torch import Tensor, nn

from .._base import Shapes
from .normalisation import reciprocal


class Idle(nn.Module):
    """The distribution, for each column, of the steps that followed an idle context."""

    scale: Tensor  # (C,), their root mean square
    mean: Tensor  # (C,), in that unit
    outputs: Tensor  # (C, P), likewise: the quantiles, or else the mean and zeros

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self.levels = shapes.levels
        self.scale = nn.Buffer(torch.zeros(shapes.targets))
        self.mean = nn.Buffer(torch.zeros(shapes.targets))
        self.outputs = nn.Buffer(torch.zeros(shapes.targets, shapes.parameters))

    def initialise(self, contexts: Tensor, horizons: Tensor, change: Tensor) -> None:
        """Learn from raw (n, L, C) and (n, H, C) windows, whose series have this `change` (n, C).

        Nearly any series may start with a zero or two, so half of a context must be zero.
        """
        idle = (change == 0) & (2 * (contexts == 0).sum(1) >= contexts.shape[1])
        values = horizons.masked_fill(~idle.unsqueeze(1), torch.nan).flatten(0, 1)
        self.scale.copy_(values.square().nanmean(0).sqrt().nan_to_num())
        values = values * reciprocal(self.scale)
        self.mean.copy_(values.nanmean(0).nan_to_num())
        if self.levels:
            self.outputs.copy_(values.nanquantile(values.new_tensor(self.levels), 0).T.nan_to_num())
        else:
            self.outputs[:, 0] = self.mean
