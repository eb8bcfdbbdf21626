"""FEDformer's mixing rules in the frequency domain.

A complex tensor (..., n, e) is a real one (..., n, 2, e), with the real parts before the imaginary
ones, so that autocast, fused optimisers and ONNX all apply.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .precision import widen
from .routes import along_time

# Added under a square root, this keeps its gradient finite at zero.
_LEAST_POWER = 1e-12


def times(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product of two complex tensors, from one real product."""
    real, imaginary = b.unbind(-2)
    right = torch.cat([b, torch.stack([-imaginary, real], -2)], -3)
    return (a.flatten(-2) @ right.flatten(-2)).unflatten(-1, (2, -1))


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

    def forward(self, x: Tensor) -> Tensor:
        """(B, n, D) -> complex (B, heads, bins, D / heads)."""
        spectrum = along_time(self.basis, x).unflatten(2, (self.heads, -1)).unflatten(1, (2, -1))
        return spectrum.permute(0, 3, 2, 1, 4)

    def invert(self, z: Tensor) -> Tensor:
        """Back to (B, n, D). Each bin but the constant also stands for its mirror image."""
        mirrored = (1 + (self.bins > 0)).repeat(2)
        spectrum = z.permute(0, 3, 2, 1, 4).flatten(3).flatten(1, 2)
        return along_time(self.basis.T * mirrored, spectrum)


class BinWeights(nn.Module):
    """A learned complex matrix for each head and bin, starting at variance 1 / width."""

    def __init__(self, heads: int, bins: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2, heads, bins, width, width) / math.sqrt(2 * width))

    def forward(self, z: Tensor) -> Tensor:
        weight, by_bin = self.weight[:, :, : z.shape[2]], z.movedim(0, 2)
        return times(by_bin, weight.movedim(0, -2)).movedim(2, 0)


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
        scores = times(self.queries(q), keys.transpose(-3, -1) / math.sqrt(keys.shape[-1]))
        if self.activation == "tanh":
            mixed = times(scores.tanh(), values / math.sqrt(self.keys.count))
        else:
            weights = _magnitude(*scores.unbind(-2)).softmax(-1).to(v.dtype)
            mixed = torch.stack([weights @ part for part in values.unbind(-2)], -2)
        return self.queries.invert(self.weights(mixed))


def _magnitude(real: Tensor, imaginary: Tensor) -> Tensor:
    return (widen(real).square() + widen(imaginary).square() + _LEAST_POWER).sqrt()


class CrossSpectrum(nn.Module):
    """Weights each feature's bins by how much of them queries and keys share."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        _, n, D = v.shape
        query, key, value = (
            torch.view_as_real(torch.fft.rfft(widen(x), dim=1, norm="ortho")) for x in (q, k, v)
        )
        shared = _magnitude(*query.unbind(-1)) * _magnitude(*key.unbind(-1)) / math.sqrt(D)
        # This is a softmax over the bins, rescaled so that its largest weight is 1.
        weights = (shared - shared.amax(1, keepdim=True)).exp()
        weighted = torch.view_as_complex((value * weights.unsqueeze(-1)).contiguous())
        return torch.fft.irfft(weighted, n, dim=1, norm="ortho").to(v.dtype)
