"""Trend and season."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .precision import widen
from .routes import LayerNorm, Linear, along_time

# Up to this length, one product with an n x n matrix beats a running sum.
_DENSE_LENGTH = 256


def moving_average(x: Tensor, kernel: int) -> Tensor:
    """The mean of `kernel` steps around each step of (B, n, D), padded with the edge values."""
    before = x[:, :1].expand(-1, kernel // 2 + 1, -1)
    after = x[:, -1:].expand(-1, (kernel - 1) // 2, -1)
    sums = widen(torch.cat([before, x, after], 1)).cumsum(1)
    return ((sums[:, kernel:] - sums[:, :-kernel]) / kernel).to(x.dtype)


class Decomposition(nn.Module):
    """Splits tokens into (seasonal, trend). Several kernels are mixed by each value's softmax."""

    dense: Tensor | None

    def __init__(self, length: int, kernels: int | Sequence[int]) -> None:
        super().__init__()
        self.kernels = list(kernels) if isinstance(kernels, Sequence) else [kernels]
        self.mixture = Linear(1, len(self.kernels)) if len(self.kernels) > 1 else None
        dense = None
        if length <= _DENSE_LENGTH:
            dense = torch.cat([moving_average(torch.eye(length)[None], k) for k in self.kernels])
        self.register_buffer("dense", dense, persistent=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.dense is None:
            trends = [moving_average(x, kernel) for kernel in self.kernels]
        else:
            trends = [along_time(matrix, x) for matrix in self.dense]
        trend = trends[0]
        if self.mixture is not None:
            trend = (torch.stack(trends, -1) * self.mixture(x.unsqueeze(-1)).softmax(-1)).sum(-1)
        return x - trend, trend


class SeasonalNorm(LayerNorm):
    """LayerNorm, less each feature's mean over time (which would cancel a bias)."""

    def __init__(self, width: int) -> None:
        super().__init__(width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x)
        return x - x.mean(1, keepdim=True)


def to_length(x: Tensor, n: int) -> Tensor:
    """Bring (B, m, D) to n steps: keep the newest, or append zeros."""
    missing = n - x.shape[1]
    return nn.functional.pad(x, (0, 0, 0, missing)) if missing > 0 else x[:, -n:]
