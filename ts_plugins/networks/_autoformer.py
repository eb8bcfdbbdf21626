"""Autoformer: decomposition with auto-correlation in place of attention."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..arguments import Magnitude, Positive
from ._base import Shapes
from ._configs import LabelConfig
from ._decomposing import DecomposingNetwork
from .layers.attention import CrossBlock, SelfBlock
from .layers.decomposition import DENSE_LENGTH, to_length
from .layers.precision import widen


@dataclass(kw_only=True, eq=False, repr=False)
class AutoformerConfig(LabelConfig):
    """
    Parameters
    ----------
    moving_average : int
        Steps in the moving average that separates trend from season.
    factor : float
        Auto-correlation over n steps keeps the `factor` ln n strongest lags.
    """

    moving_average: Positive = 25
    factor: Magnitude = 3


class AutoCorrelation(nn.Module):
    """Averages the values at the lags where queries and keys correlate most, for each sample.

    Both the correlation and the average are circular: FFTs compute them for long windows, and
    products with a circulant matrix for short ones.
    """

    circulant: Tensor | None

    def __init__(self, length: int, factor: float) -> None:
        super().__init__()
        self.length = length
        self.count = min(max(int(factor * math.log(length)), 1), length)
        steps = torch.arange(length)
        circulant = (steps[:, None] - steps) % length if length <= DENSE_LENGTH else None
        self.register_buffer("circulant", circulant, persistent=False)

    def lag_weights(self, q: Tensor, k: Tensor) -> Tensor:
        """(B, n): the softmax of the strongest correlations, and zero at the other lags."""
        B, n, D = q.shape
        k = to_length(k, n)
        if self.circulant is None:
            shared = torch.fft.rfft(widen(q), dim=1) * torch.fft.rfft(widen(k), dim=1).conj()
            shared = torch.view_as_complex(torch.view_as_real(shared).sum(2))
            correlation = torch.fft.irfft(shared, n)
        else:
            correlation = widen((q @ k.mT).gather(2, self.circulant.expand(B, n, n))).sum(1)
        strongest, lags = correlation.topk(self.count)
        return torch.zeros_like(correlation).scatter(1, lags, (strongest / D).softmax(-1))

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        B, n, _ = q.shape
        weights, v = self.lag_weights(q, k), to_length(v, n)
        if self.circulant is None:
            spectrum = torch.fft.rfft(widen(v), dim=1) * torch.fft.rfft(weights[..., None], dim=1)
            return torch.fft.irfft(spectrum, n, dim=1).to(v.dtype)
        delays = weights.gather(1, self.circulant.flatten().expand(B, -1))
        return delays.view(B, n, n).to(v.dtype) @ v


class Autoformer(DecomposingNetwork):
    """A decomposing encoder-decoder that mixes steps by auto-correlation.

    References
    ----------
    Wu et al., "Autoformer: Decomposition Transformers with Auto-Correlation for Long-Term Series
    Forecasting", NeurIPS 2021.

    Examples
    --------
    >>> Autoformer(Shapes(context=24, horizon=6, targets=2))(torch.randn(5, 24, 2)).shape
    torch.Size([5, 6, 2, 1])
    """

    config_class = AutoformerConfig

    def __init__(self, shapes: Shapes, config: AutoformerConfig | None = None) -> None:
        super().__init__(shapes, config)

    def self_block(self, length: int) -> nn.Module:
        mix = AutoCorrelation(length, self.config.factor)
        return SelfBlock(self.config.d_model, mix, bias=False)

    def cross_block(self, queries: int, keys: int) -> nn.Module:
        return CrossBlock(self.config.d_model, AutoCorrelation(queries, self.config.factor))
