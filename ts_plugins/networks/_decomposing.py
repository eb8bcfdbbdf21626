"""The encoder-decoder skeleton that Autoformer and FEDformer share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from ..arguments import Positive
from ._base import Inputs, Network, Shapes
from ._configs import EncoderConfig, LabelConfig
from .layers.decomposition import Decomposition, SeasonalNorm
from .layers.dropout import Dropout
from .layers.ema import optional_ema
from .layers.embedding import (
    CircularConv,
    Covariates,
    optional_seasons,
    static_row,
    with_placeholders,
)
from .layers.routes import Linear
from .layers.transformer import FeedForward


@dataclass(kw_only=True, eq=False, repr=False)
class DecomposingConfig(LabelConfig):
    """
    Parameters
    ----------
    level_length : int or None
        The forecast's trend starts from the mean of this many of the newest steps. None is the
        whole context, as in the papers.
    """

    level_length: Positive | None = 24

    @property
    def trend_kernels(self) -> int | Sequence[int]:
        """The lengths of the moving averages."""
        raise NotImplementedError


class DecomposingLayer(nn.Module):
    """Residual blocks, each followed by a decomposition; gives (seasonal, summed trends)."""

    def __init__(
        self,
        config: EncoderConfig,
        decomposition: Callable[[], Decomposition],
        own: nn.Module,
        cross: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.own, self.cross = own, cross
        self.dropout = Dropout(config.dropout)
        self.feed_forward = FeedForward(config, bias=False)
        self.split = nn.ModuleList(decomposition() for _ in range(2 + (cross is not None)))

    def forward(self, x: Tensor, memory: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x, trends = self.split[0](x + self.dropout(self.own(x)))
        if self.cross is not None:
            x, trend = self.split[1](x + self.dropout(self.cross(x, memory)))
            trends = trends + trend
        x, trend = self.split[-1](x + self.feed_forward(x))
        return x, trends + trend


class Embedding(nn.Module):
    """ConvEmbed and covariates. Statics also scale the features: decomposition drops a constant."""

    def __init__(self, varying: int, shapes: Shapes, width: int) -> None:
        super().__init__()
        self.values = CircularConv(2 * shapes.targets, width)
        self.covariates = Covariates(varying, shapes, width)
        self.scale = Linear(shapes.targets * shapes.static, width) if shapes.static else None

    def forward(self, values: Tensor, varying: Tensor | None, x: Inputs) -> Tensor:
        tokens = self.covariates(self.values(values), varying, x)
        return tokens if self.scale is None else tokens * (1 + self.scale(static_row(x)))


class DecomposingNetwork[Config: DecomposingConfig](Network[Config]):
    """Refines a seasonal seed layer by layer, and accumulates the trends that it sheds."""

    def __init__(self, shapes: Shapes, config: Config | None, encoder_trend: bool = False) -> None:
        super().__init__(shapes, config)
        shapes, c = self.shapes, self.config
        L, H, C, D = shapes.context, shapes.horizon, shapes.targets, c.d_model
        self.label = c.label_steps(L)
        N = self.label + H
        split_context, split_decoder = (partial(Decomposition, n, c.trend_kernels) for n in (L, N))

        self.decomposition = split_context()
        self.embedding = Embedding(shapes.past + shapes.future, shapes, D)
        self.seasons = optional_seasons(c.season_embedding, shapes, D)
        self.ema = optional_ema(c.ema_embedding, D)
        self.dropout = Dropout(c.dropout)
        self.encoder = nn.ModuleList(
            DecomposingLayer(c, split_context, self.self_block(L))
            for _ in range(c.num_encoder_layers)
        )
        self.encoder_norm = SeasonalNorm(D)
        self.trend_steps = Linear(L, H, bias=False) if encoder_trend else None
        self.trend_targets = Linear(D, C, bias=False) if encoder_trend else None
        self.decoder_embedding = Embedding(shapes.future, shapes, D)
        self.decoder = nn.ModuleList(
            DecomposingLayer(c, split_decoder, self.self_block(N), self.cross_block(N, L))
            for _ in range(c.num_decoder_layers)
        )
        self.trends = nn.ModuleList(CircularConv(D, C) for _ in self.decoder)
        self.decoder_norm = SeasonalNorm(D)
        self.head = Linear(D, C * shapes.parameters)

    def self_block(self, length: int) -> nn.Module:
        """The block that mixes `length` tokens. Decomposition would cancel a bias in it."""
        raise NotImplementedError

    def cross_block(self, queries: int, keys: int) -> nn.Module:
        """The block through which the decoder reads the encoder."""
        raise NotImplementedError

    def components(self, x: Inputs) -> tuple[Tensor, Tensor]:
        """The forecast's seasonal part (B, H, C, P) and its trend (B, H, C)."""
        L, H, C = self.shapes.context, self.shapes.horizon, self.shapes.targets
        memory = self.ema(self.embedding(x.values(), x.context_covariates(), x))
        memory, shed = self.dropout(self.seasons(memory)), []
        for layer in self.encoder:
            memory, layer_trend = layer(memory)
            shed.append(layer_trend)
        memory = self.encoder_norm(memory)

        # Only the horizon of the running trend is ever read. The layers shed the context's level,
        # so this seed is nearly all that the forecast knows of it.
        trend = x.past_target[:, -(self.config.level_length or L) :].mean(1, keepdim=True)
        if self.trend_steps is not None and self.trend_targets is not None:
            trend = trend + self.trend_steps(self.trend_targets(torch.stack(shed).sum(0)).mT).mT

        seasonal = x._replace(past_target=self.decomposition(x.past_target)[0])
        seed = with_placeholders(seasonal, self.label, H)
        tokens = self.decoder_embedding(seed, x.known(L - self.label), x)
        tokens = self.dropout(self.seasons(tokens, L - self.label))
        for layer, to_targets in zip(self.decoder, self.trends, strict=True):
            tokens, layer_trend = layer(tokens, memory)
            trend = trend + to_targets(layer_trend)[:, -H:]
        return self.head(self.decoder_norm(tokens)[:, -H:]).unflatten(-1, (C, -1)), trend

    def forecast(self, x: Inputs) -> Tensor:
        seasonal, trend = self.components(x)
        return seasonal + self.shapes.as_parameters(trend)
