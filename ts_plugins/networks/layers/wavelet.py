"""FEDformer's mixing rules on Legendre multiwavelets."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from .decomposition import to_length
from .fourier import BinWeights, FourierCross, Modes
from .routes import Linear

# How many Legendre polynomials describe a channel at each step.
ORDER = 8


def legendre_filters(k: int) -> Tensor:
    """The orthogonal (2k, 2k) matrix [[H0, H1], [G0, G1]]."""
    nodes, weights = np.polynomial.legendre.leggauss(k)
    nodes, weights = (nodes + 1) / 2, weights / 2

    def phi(x: np.ndarray) -> np.ndarray:
        return np.polynomial.legendre.legvander(2 * x - 1, k - 1) * np.sqrt(2 * np.arange(k) + 1)

    halves = [(phi((nodes + side) / 2).T * weights) @ phi(nodes) for side in (0, 1)]
    smooth = np.hstack(halves) / math.sqrt(2)
    detail = np.linalg.qr(smooth.T, mode="complete").Q[:, k:].T
    return torch.from_numpy(np.vstack([smooth, detail])).float()


class Multiwavelet(nn.Module):
    """Splits (..., n, c k) down to one step, transforms every level and merges them back."""

    filters: Tensor

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length
        self.depth = max(math.ceil(math.log2(length)), 1)
        self.level_lengths = [2**level for level in reversed(range(self.depth))]
        # The filters are saved with the weights, since a QR factorisation has many solutions.
        self.filters = nn.Buffer(legendre_filters(ORDER))

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """(smooth, detail), each of half the length."""
        pairs = x.unflatten(-1, (-1, ORDER)).unflatten(-3, (-1, 2)).transpose(-3, -2).flatten(-2)
        smooth, detail = (pairs @ self.filters.T).chunk(2, -1)
        return smooth.flatten(-2), detail.flatten(-2)

    def merge(self, smooth: Tensor, detail: Tensor) -> Tensor:
        """The inverse of `split`."""
        both = torch.cat([x.unflatten(-1, (-1, ORDER)) for x in (smooth, detail)], -1)
        pairs = (both @ self.filters).unflatten(-1, (2, ORDER)).transpose(-3, -2)
        return pairs.flatten(-2).flatten(-3, -2)

    def transform(self, x: Tensor) -> Tensor:
        """The whole pass, with the old side padded to a power of two."""
        steps = torch.arange(self.length - 2**self.depth, self.length, device=x.device)
        x = x.index_select(-2, steps.clamp(min=0))
        levels = []
        for level in range(self.depth):
            x, detail = self.split(x)
            levels.append(self.at_level(level, x, detail))
        x = self.at_coarsest(x)
        for detail, update in reversed(levels):
            x = self.merge(x + update, detail)
        return x[:, -self.length :]

    def at_level(self, level: int, smooth: Tensor, detail: Tensor) -> tuple[Tensor, Tensor]:
        """A level's new detail, and the update of its smooth part."""
        raise NotImplementedError

    def at_coarsest(self, smooth: Tensor) -> Tensor:
        """The new smooth part of the last level."""
        raise NotImplementedError


class WaveletSelf(Multiwavelet):
    """Three low-mode spectral layers, shared by all the levels."""

    def __init__(self, length: int, modes: int, channels: int) -> None:
        super().__init__(length)
        levels = [Modes(n, modes, heads=1) for n in self.level_lengths]
        self.levels = nn.ModuleList(levels)
        self.a, self.b, self.c = (BinWeights(1, levels[0].count, channels * ORDER) for _ in "abc")
        self.coarsest = Linear(ORDER, ORDER, bias=False)

    def at_level(self, level: int, smooth: Tensor, detail: Tensor) -> tuple[Tensor, Tensor]:
        modes = self.levels[level]
        assert isinstance(modes, Modes)
        s, d = modes(smooth), modes(detail)
        return modes.invert(self.a(d)) + modes.invert(self.b(s)), modes.invert(self.c(d))

    def at_coarsest(self, smooth: Tensor) -> Tensor:
        return self.coarsest(smooth.unflatten(-1, (-1, ORDER))).flatten(-2)

    def forward(self, x: Tensor) -> Tensor:
        return self.transform(x)


class WaveletCross(Multiwavelet):
    """Fourier cross-attention at every level, between queries, keys and values split alike."""

    def __init__(self, length: int, modes: int, channels: int, activation: str) -> None:
        super().__init__(length)
        levels = (Modes(n, modes, heads=channels) for n in self.level_lengths)
        self.levels = nn.ModuleList(FourierCross(level, level, activation) for level in levels)

    def at_level(self, level: int, smooth: Tensor, detail: Tensor) -> tuple[Tensor, Tensor]:
        update = self.levels[level](*detail)
        return update + self.levels[level](*smooth), update

    def at_coarsest(self, smooth: Tensor) -> Tensor:
        return self.levels[-1](*smooth)

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return self.transform(torch.stack([to_length(x, self.length) for x in (q, k, v)]))
