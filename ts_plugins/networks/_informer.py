"""Informer: sparse attention and a distilling encoder."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from ..arguments import Positive
from ._base import Inputs, Network, Shapes
from ._configs import LARGE_PAPER, HeadsConfig, LabelConfig
from .layers.attention import Attention, CrossBlock, SelfBlock, split_heads
from .layers.dropout import Dropout
from .layers.ema import optional_ema
from .layers.embedding import (
    CircularConv,
    Covariates,
    Sinusoid,
    optional_seasons,
    with_placeholders,
)
from .layers.precision import widen
from .layers.routes import LayerNorm, Linear, attend
from .layers.transformer import Decoder, DecoderLayer, EncoderLayer


@dataclass(kw_only=True, eq=False, repr=False)
class InformerConfig(LabelConfig, HeadsConfig):
    """
    Parameters
    ----------
    attention : {"prob", "full"}
        ProbSparse or full self-attention.
    factor : int
        ProbSparse attention over n steps samples `factor` ceil(ln n) keys, and gives as many
        queries exact attention. It does nothing with full attention.
    distil : bool
        Halve the tokens between encoder layers. It does nothing with one layer.
    distil_kernel_size : int
        Width of the distilling convolution. It does nothing without a distilling layer.
    volatility_attention : bool
        Sharpen the decoder's self-attention where the targets have been volatile.
    volatility_window : int
        How many first differences measure that volatility. It does nothing without
        `volatility_attention`.
    """

    num_encoder_layers: Positive = 2
    attention: Literal["prob", "full"] = "prob"
    factor: Positive = 5
    distil: bool = True
    distil_kernel_size: Positive = 3
    volatility_attention: bool = False
    volatility_window: Positive = 24

    paper_arguments: ClassVar[dict[str, Any]] = {**LARGE_PAPER, "nhead": 8}


def sparsity(q: Tensor, keys: Tensor) -> Tensor:
    """(B, heads, n): the paper's measure M, how far a query's largest product exceeds its mean."""
    products = keys @ q.mT
    return widen(products.amax(2)) - widen(products.mean(2))


class ProbSparseAttention(Attention):
    """Exact attention for queries that a sample of keys marks as active; a mean for the rest."""

    sample: Tensor

    def __init__(self, heads: int, length: int, factor: int, causal: bool = False) -> None:
        super().__init__(heads, causal)
        self.count = min(max(factor * math.ceil(math.log(length)), 1), length)
        self.sample = nn.Buffer(torch.randperm(length)[: self.count])

    def active(self, q: Tensor, k: Tensor) -> Tensor:
        """(B, heads, u): the queries of the greatest sparsity against a sample of keys."""
        sample = self.sample
        if self.training:
            sample = torch.rand(k.shape[2], device=k.device).topk(self.count).indices
        return sparsity(q.detach(), k.detach().index_select(2, sample)).topk(self.count).indices

    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None, **options: Any
    ) -> Tensor:
        B, n, D = v.shape
        heads, steps = self.heads, torch.arange(n, device=v.device)
        active = self.active(*self.prepare(q, k))
        # Each active query is addressed as a row of a (B n heads, e) table, since moving whole
        # rows is much faster than gathering single elements.
        rows = (torch.arange(B, device=v.device)[:, None, None] * n + active) * heads
        rows = (rows + torch.arange(heads, device=v.device)[:, None]).flatten()
        chosen = q.reshape(-1, D // heads).index_select(0, rows).view(B, heads, self.count, -1)

        if self.causal:
            if options.get("sharpness") is not None:
                sharpness = options["sharpness"].gather(1, active.flatten(1)).view_as(active)
                chosen = chosen * sharpness.unsqueeze(-1).to(chosen.dtype)
            bias = torch.where(steps <= active.unsqueeze(-1), 0.0, -math.inf)
            lazy = (widen(v).cumsum(1) / (steps[:, None] + 1)).to(v.dtype)
        else:
            lazy = v.mean(1, keepdim=True).expand(B, n, D)
        exact = attend(chosen, split_heads(k, heads), split_heads(v, heads), bias)
        mixed = lazy.reshape(-1, D // heads).index_copy(0, rows, exact.flatten(0, 2).to(v.dtype))
        return mixed.view(B, n, D)


class SharpenedAttention(Attention):
    """Full attention, with each query's logits multiplied by its `sharpness`."""

    def prepare(
        self, q: Tensor, k: Tensor, sharpness: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return super().prepare(q if sharpness is None else q * sharpness[..., None].to(q.dtype), k)


def volatility(targets: Tensor, window: int) -> Tensor:
    """(B, L, C) -> (B, L): the deviation of the last `window` differences, averaged over C."""
    L = targets.shape[1]
    changes = widen(targets - torch.cat([targets[:, :1], targets[:, :-1]], 1))
    steps = torch.arange(L, device=targets.device)
    recent = steps[:, None] - torch.arange(min(window, L), device=targets.device)
    valid = (recent > 0).unsqueeze(-1)
    samples, count = changes[:, recent.clamp(min=0)], valid.sum(1).clamp(min=1)
    centred = (samples - (samples.sum(2) / count).unsqueeze(2)) * valid
    return (centred.square().sum(2) / count).sqrt().mean(-1)


class Distil(nn.Module):
    """Convolution, LayerNorm, ELU and max-pooling: n tokens become ceil(n / 2)."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.convolution = CircularConv(width, width, kernel, bias=True)
        self.norm = LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        # Pooling a channels-last image needs no copy, and commutes with the increasing ELU.
        image = self.norm(self.convolution(x)).unsqueeze(1).permute(0, 3, 1, 2)
        pooled = nn.functional.max_pool2d(image, (1, 3), (1, 2), (0, 1))
        return nn.functional.elu(pooled.squeeze(2).mT)


class Informer(Network[InformerConfig]):
    """An encoder-decoder with ProbSparse attention, which forecasts in one pass.

    References
    ----------
    Zhou et al., "Informer: Beyond Efficient Transformer for Long Sequence Time-Series
    Forecasting", AAAI 2021.

    Examples
    --------
    >>> Informer(Shapes(context=24, horizon=6, targets=2))(torch.randn(5, 24, 2)).shape
    torch.Size([5, 6, 2, 1])
    """

    config_class = InformerConfig

    def __init__(self, shapes: Shapes, config: InformerConfig | None = None) -> None:
        super().__init__(shapes, config)
        shapes, c = self.shapes, self.config
        L, H, C, D = shapes.context, shapes.horizon, shapes.targets, c.d_model
        self.label = c.label_steps(L)
        N = self.label + H

        self.embedding = CircularConv(2 * C, D)
        self.covariates = Covariates(shapes.past + shapes.future, shapes, D)
        self.seasons = optional_seasons(c.season_embedding, shapes, D)
        self.ema = optional_ema(c.ema_embedding, D)
        self.entry = nn.Sequential(Sinusoid(L, D), Dropout(c.dropout))
        self.encoder, length = nn.Sequential(), L
        for depth in range(c.num_encoder_layers):
            if depth and c.distil:
                self.encoder.append(Distil(D, c.distil_kernel_size))
                length = (length + 1) // 2
            self.encoder.append(EncoderLayer(c, self._self_block(length)))

        self.decoder_embedding = CircularConv(2 * C, D)
        self.decoder_covariates = Covariates(shapes.future, shapes, D)
        self.decoder_entry = nn.Sequential(Sinusoid(N, D), Dropout(c.dropout))
        self.decoder = Decoder(
            H,
            (
                DecoderLayer(c, self._self_block(N, causal=True), CrossBlock(D, Attention(c.nhead)))
                for _ in range(c.num_decoder_layers)
            ),
        )
        self.head = Linear(D, C * shapes.parameters)

    def _self_block(self, length: int, causal: bool = False) -> SelfBlock:
        c = self.config
        if c.attention == "full":
            return SelfBlock(c.d_model, SharpenedAttention(c.nhead, causal))
        return SelfBlock(c.d_model, ProbSparseAttention(c.nhead, length, c.factor, causal))

    def forecast(self, x: Inputs) -> Tensor:
        L, H = self.shapes.context, self.shapes.horizon
        start = L - self.label
        tokens = self.covariates(self.embedding(x.values()), x.context_covariates(), x)
        memory = self.encoder(self.entry(self.seasons(self.ema(tokens))))

        tokens = self.seasons(self.decoder_embedding(with_placeholders(x, self.label, H)), start)
        tokens = self.decoder_entry(self.decoder_covariates(tokens, x.known(start), x))
        sharpness = None
        if self.config.volatility_attention:
            v = volatility(x.past_target, self.config.volatility_window)
            sharpness = 1 + torch.cat([v, v[:, -1:].expand(-1, H)], 1)[:, start:]
        return self.head(self.decoder(tokens, memory, own={"sharpness": sharpness}))
