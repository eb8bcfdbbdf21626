"""FEDformer: Autoformer's skeleton with mixing in the frequency domain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from torch import nn

from ..arguments import Positive, several
from ._base import Shapes
from ._configs import LARGE_PAPER, HeadsConfig
from ._decomposing import DecomposingConfig, DecomposingNetwork
from .layers.attention import CrossBlock, SelfBlock
from .layers.fourier import CrossSpectrum, FourierCross, FourierSelf, Modes
from .layers.wavelet import ORDER, WaveletCross, WaveletSelf

Kernels = Annotated[Sequence[int], several(Positive)]


@dataclass(kw_only=True, eq=False, repr=False)
class FEDformerConfig(DecomposingConfig, HeadsConfig):
    """
    Parameters
    ----------
    version : {"fourier", "wavelet", "cross_spectrum"}
        The mixing blocks. "wavelet" works on `nhead` channels of order-8 Legendre multiwavelets.
    modes : int
        How many frequency bins a block keeps, at most half its length.
    mode_select : {"low", "random"}
        Keep the lowest bins, or a random set stored with the weights, as in the paper. It does
        nothing with wavelets, which keep the lowest, or where `modes` keeps every bin.
    cross_activation : {"tanh", "softmax"}
        How the cross block turns products of bins into weights.
    moving_average : int or sequence of int
        Steps in the moving average that separates trend from season. Several lengths give a
        learned mixture of trends.
    """

    version: Literal["fourier", "wavelet", "cross_spectrum"] = "fourier"
    modes: Positive = 32
    mode_select: Literal["low", "random"] = "low"
    cross_activation: Literal["tanh", "softmax"] = "tanh"
    moving_average: Positive | Kernels = 24

    paper_arguments: ClassVar[dict[str, Any]] = {
        **LARGE_PAPER,
        "level_length": None,
        "nhead": 8,
        "modes": 64,
        "mode_select": "random",
    }

    @property
    def trend_kernels(self) -> int | Sequence[int]:
        return self.moving_average


class FEDformer(DecomposingNetwork[FEDformerConfig]):
    """A decomposing encoder-decoder that mixes steps through a few frequencies.

    References
    ----------
    Zhou et al., "FEDformer: Frequency Enhanced Decomposed Transformer for Long-term Series
    Forecasting", ICML 2022.

    Examples
    --------
    >>> import torch
    >>> FEDformer(Shapes(context=24, horizon=6, targets=2))(torch.randn(5, 24, 2)).shape
    torch.Size([5, 6, 2, 1])
    """

    config_class = FEDformerConfig

    def __init__(self, shapes: Shapes, config: FEDformerConfig | None = None) -> None:
        encoder_trend = config is not None and config.version == "cross_spectrum"
        super().__init__(shapes, config, encoder_trend)

    def _modes(self, length: int) -> Modes:
        c = self.config
        return Modes(length, c.modes, c.nhead, random=c.mode_select == "random")

    def self_block(self, length: int) -> nn.Module:
        c, D = self.config, self.config.d_model
        if c.version == "cross_spectrum":
            return SelfBlock(D, CrossSpectrum(), bias=False)
        if c.version == "wavelet":
            mix = WaveletSelf(length, c.modes, c.nhead)
            return SelfBlock(D, mix, c.nhead * ORDER, parts=1, bias=False)
        return SelfBlock(D, FourierSelf(self._modes(length), D), parts=1, bias=False)

    def cross_block(self, queries: int, keys: int) -> nn.Module:
        c, D = self.config, self.config.d_model
        if c.version == "wavelet":
            mix = WaveletCross(queries, c.modes, c.nhead, c.cross_activation)
            return CrossBlock(D, mix, c.nhead * ORDER, bias=False)
        modes = self._modes(queries), self._modes(keys)
        return CrossBlock(D, FourierCross(*modes, c.cross_activation, D), bias=False)
