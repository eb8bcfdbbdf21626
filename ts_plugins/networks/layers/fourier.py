"""FEDformer's mixing rules in the frequency domain.

Complex tensors are pairs of real ones, so that autocast, fused optimisers and ONNX all apply.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .attention import merge_heads, split_heads
from .decomposition import along_time
from .precision import widen

Complex = tuple[Tensor, Tensor]


def times(a: Complex, b: Complex) -> Complex:
    """The matrix product of two complex tensors, from one real product."""
    right = torch.cat([torch.cat([b[0], b[1]], -1), torch.cat([-b[1], b[0]], -1)], -2)
    real, imaginary = (torch.cat(a, -1) @ right).chunk(2, -1)
    return real, imaginary


class Modes(nn.Module):
    """The orthonormal Fourier transform of `length` steps, cut down to a few bins."""

    bins: Tensor
    basis: Tensor

    def __init__(self, length: int, modes: int, heads: int, random: bool = False) -> None:
        super().__init__()
        self.length, self.heads = length, heads
        available = max(length // 2, 1)
        order = torch.randperm(available) if random else torch.arange(available)
        self.bins = nn.Buffer(order[:modes].sort().values)
        self.count = len(self.bins)
        self.basis = nn.Buffer(self._basis(), persistent=False)

    def _basis(self) -> Tensor:
        turns = self.bins.cpu().double().outer(torch.arange(self.length)) / self.length
        waves = torch.cat([(2 * math.pi * turns).cos(), -(2 * math.pi * turns).sin()])
        return (waves / math.sqrt(self.length)).float()

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self.basis.copy_(self._basis())

    def forward(self, x: Tensor) -> Complex:
        """(B, n, D) -> twice (B, heads, bins, D / heads)."""
        real, imaginary = split_heads(along_time(self.basis, x), self.heads).chunk(2, 2)
        return real, imaginary

    def invert(self, z: Complex) -> Tensor:
        """Back to (B, n, D). Each bin but the constant also stands for its mirror image."""
        mirrored = (1 + (self.bins > 0)).repeat(2)
        return along_time(self.basis.T * mirrored, merge_heads(torch.cat(z, 2)))


class BinWeights(nn.Module):
    """A learned complex matrix for each head and bin, starting at variance 1 / width."""

    def __init__(self, heads: int, bins: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2, heads, bins, width, width) / math.sqrt(2 * width))

    def forward(self, z: Complex) -> Complex:
        weight = self.weight[:, :, : z[0].shape[2]]
        by_bin = z[0].permute(1, 2, 0, 3), z[1].permute(1, 2, 0, 3)
        real, imaginary = times(by_bin, (weight[0], weight[1]))
        return real.permute(2, 0, 1, 3), imaginary.permute(2, 0, 1, 3)


class FourierSelf(nn.Module):
    """Multiplies each kept bin by its own matrix."""

    def __init__(self, modes: Modes, width: int) -> None:
        super().__init__()
        self.modes = modes
        self.weights = BinWeights(modes.heads, modes.count, width // modes.heads)

    def forward(self, x: Tensor) -> Tensor:
        return self.modes.invert(self.weights(self.modes(x)))


class FourierCross(nn.Module):
    """Attention between the kept bins of queries and keys; with a `width`, then a bin matrix."""

    def __init__(self, queries: Modes, keys: Modes, activation: str, width: int = 0) -> None:
        super().__init__()
        self.queries, self.keys, self.activation = queries, keys, activation
        heads = queries.heads
        self.weights = BinWeights(heads, queries.count, width // heads) if width else nn.Identity()

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys, values = self.keys(k), self.keys(v)
        root = math.sqrt(keys[0].shape[-1])
        real, imaginary = times(self.queries(q), (keys[0].mT / root, keys[1].mT / root))
        if self.activation == "tanh":
            root = math.sqrt(self.keys.count)
            mixed = times((real.tanh(), imaginary.tanh()), (values[0] / root, values[1] / root))
        else:
            weights = _magnitude(real, imaginary).softmax(-1).to(v.dtype)
            mixed = weights @ values[0], weights @ values[1]
        return self.queries.invert(self.weights(mixed))


def _magnitude(real: Tensor, imaginary: Tensor) -> Tensor:
    # The constant keeps the gradient finite at zero.
    return (widen(real).square() + widen(imaginary).square() + 1e-12).sqrt()


class CrossSpectrum(nn.Module):
    """Weights each feature's bins by how much of them queries and keys share."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        _, n, D = v.shape
        query, key, value = (
            torch.view_as_real(torch.fft.rfft(widen(x), dim=1, norm="ortho")) for x in (q, k, v)
        )
        shared = _magnitude(*query.unbind(-1)) * _magnitude(*key.unbind(-1)) / math.sqrt(D)
        weights = (shared - shared.amax(1, keepdim=True)).exp()  # A softmax over its own largest.
        weighted = torch.view_as_complex((value * weights.unsqueeze(-1)).contiguous())
        return torch.fft.irfft(weighted, n, dim=1, norm="ortho").to(v.dtype)
