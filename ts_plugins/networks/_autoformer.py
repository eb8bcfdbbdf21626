"""Autoformer: decomposition with auto-correlation in place of attention."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..arguments import Magnitude, Positive
from ._base import Shapes
from ._configs import LARGE_PAPER
from ._decomposing import DecomposingConfig, DecomposingNetwork
from .layers.attention import CrossBlock, SelfBlock
from .layers.decomposition import to_length
from .layers.precision import widen


@dataclass(kw_only=True, eq=False, repr=False)
class AutoformerConfig(DecomposingConfig):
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

    paper_arguments: ClassVar[dict[str, Any]] = {**LARGE_PAPER, "level_length": None}

    @property
    def trend_kernels(self) -> int:
        return self.moving_average


class AutoCorrelation(nn.Module):
    """Averages the values at the lags where queries and keys correlate most, for each sample."""

    def __init__(self, length: int, factor: float) -> None:
        super().__init__()
        self.length = length
        self.count = min(max(int(factor * math.log(length)), 1), length)

    def _spectrum(self, x: Tensor) -> Tensor:
        return torch.fft.rfft(widen(to_length(x, self.length)).mT)

    def lag_weights(self, q: Tensor, k: Tensor) -> Tensor:
        """(B, n): the softmax of the strongest correlations, and zero at the other lags."""
        shared = torch.view_as_real(self._spectrum(q) * self._spectrum(k).conj()).mean(1)
        correlation = torch.fft.irfft(torch.view_as_complex(shared), self.length)
        strongest, lags = correlation.topk(self.count)
        return torch.zeros_like(correlation).scatter(1, lags, strongest.softmax(-1))

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        # The weighted sum of delayed values is a circular convolution.
        delays = torch.fft.rfft(self.lag_weights(q, k).unsqueeze(1))
        return torch.fft.irfft(self._spectrum(v) * delays, self.length).to(v.dtype).mT


class Autoformer(DecomposingNetwork[AutoformerConfig]):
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
        mix = AutoCorrelation(queries, self.config.factor)
        return CrossBlock(self.config.d_model, mix, bias=False)
