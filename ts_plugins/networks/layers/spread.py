"""A distribution from a few outputs, however many quantiles it has."""

import torch
from torch import Tensor, nn

# The outputs count this much, so that a distribution starts with its usual width and no skew.
# Training adds to the skew's gain, as most data has hardly any skew and lumpy demand has much.
# A gain that could fall to zero would stay there, since the outputs would learn nothing more.
_WIDTH_GAIN, _SKEW_GAIN = 0.5, 0.05
# The logarithm of a width stays within this bound.
_WIDEST = 8


class Spread(nn.Module):
    """Reads (..., `outputs`) as a median, the width at each of the `levels`, and a skew.

    All the quantiles then teach one median. The logarithm of the width at the normal score z is a
    sum of multiples of 1, z, |z| and z |z|, so each side has its own width and its own tail.
    """

    basis: Tensor

    def __init__(self, levels: tuple[float, ...], skewed: bool) -> None:
        super().__init__()
        z = torch.special.ndtri(torch.tensor(levels))
        z = z / z.abs().max().clamp(min=1)
        basis = torch.stack([torch.ones_like(z), z, z.abs() - 0.5, z * (z.abs() - 0.5)])
        self.basis = nn.Buffer(_WIDTH_GAIN * basis[: 4 * (len(levels) > 1)], persistent=False)
        self.skew_gain = nn.Parameter(torch.full((1,), _SKEW_GAIN)) if skewed else None
        self.outputs = 1 + len(self.basis) + skewed

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | float, Tensor | None]:
        """The median and the width at each level, and the mean less the median."""
        count, levels = self.basis.shape
        width: Tensor | float = 1.0
        if count:
            logarithms = (x[..., 1 : 1 + count, None] * self.basis).sum(-2)
            width = logarithms.clamp(-_WIDEST, _WIDEST).exp()
        added = self.skew_gain
        skew = None if added is None else (_SKEW_GAIN + added.abs()) * x[..., -1]
        return x[..., :1].expand(*x.shape[:-1], levels), width, skew
