"""An encoder-decoder Transformer with rotary positions and time decay."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from ..arguments import Positive
from ._base import Inputs, Network, Shapes, join
from ._configs import LARGE_PAPER, HeadsConfig, LabelConfig, check_patches
from .layers.attention import Attention, CrossBlock, SelfBlock
from .layers.dropout import Dropout
from .layers.ema import optional_ema
from .layers.embedding import (
    Covariates,
    Patches,
    angles,
    optional_seasons,
    sinusoid,
    with_placeholders,
)
from .layers.precision import widen
from .layers.routes import LayerNorm, Linear
from .layers.transformer import Decoder, DecoderLayer, EncoderLayer

# Finite, so that a query whose keys are all gaps still has something to attend to.
_HIDDEN = -1e4
# The ramp of time decay starts at 1 for the newest token, and at this for the oldest.
_OLDEST_SCALE = 0.8
# The heads' penalties on the oldest key start between these two.
_LEAST_DECAY, _MOST_DECAY = 0.1, 4


@dataclass(kw_only=True, eq=False, repr=False)
class RoPETransformerConfig(LabelConfig, HeadsConfig):
    """
    Parameters
    ----------
    positional_encoding : {"rope", "sinusoidal"}
        Rotate queries and keys in every layer, or add sinusoids to the tokens once.
    time_decay : {"scale", "bias", None}
        How the encoder favours recent steps: a learned ramp on the inputs of keys and values, a
        learned penalty on the logits that grows with a key's age, or not at all.
    patch_length : int
        Steps in an encoder token.
    patch_stride : int or None
        Steps between the starts of patches. None is half of `patch_length`. It does nothing while
        `patch_length` is 1.
    """

    positional_encoding: Literal["rope", "sinusoidal"] = "rope"
    time_decay: Literal["scale", "bias"] | None = "scale"
    patch_length: Positive = 1
    patch_stride: Positive | None = None

    paper_arguments: ClassVar[dict[str, Any]] = {
        **LARGE_PAPER,
        "nhead": 8,
        "num_decoder_layers": 2,
        "dropout": 0.1,
        "gradient_clip_val": 1.0,
    }

    def check(self, context: int) -> None:
        super().check(context)
        check_patches(self.patch_length, self.patch_stride or 1)
        if self.positional_encoding == "rope" and self.d_model // self.nhead % 2:
            raise ValueError(
                f"Rotary positions turn pairs of features, so `d_model` ({self.d_model}) / "
                f"`nhead` ({self.nhead}) must be even."
            )


def turns(positions: Tensor, heads: int, width: int, dtype: torch.dtype) -> Tensor:
    """(B, n) -> (2, B, n, D): the factors on each feature of a token, and on its partner."""
    angle = angles(positions, width // heads)
    cos, sin = angle.cos(), angle.sin()
    factors = torch.stack([torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)])
    return factors.to(dtype).repeat(1, 1, 1, heads)


def rotate(x: Tensor, heads: int, turns: Tensor) -> Tensor:
    """Turn features i and i + e/2 of each head of (B, n, D), by the last n `turns`."""
    own, partners = turns[:, :, -x.shape[1] :]
    swapped = x.unflatten(-1, (heads, -1)).roll(x.shape[-1] // heads // 2, -1).flatten(2)
    return torch.addcmul(x * own, swapped, partners)


class RotaryAttention(Attention):
    """Attention whose scores depend on positions only through their differences."""

    def prepare(
        self, q: Tensor, k: Tensor, at: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        if at is not None:
            q, k = rotate(q, self.heads, at[0]), rotate(k, self.heads, at[1])
        return super().prepare(q, k)


class DecayingBlock(CrossBlock):
    """The encoder's self-attention, with either kind of time decay or none."""

    def __init__(self, config: RoPETransformerConfig, tokens: int, context: int) -> None:
        super().__init__(config.d_model, RotaryAttention(config.nhead))
        ramp = torch.linspace(1.0, _OLDEST_SCALE, tokens).flip(0).unsqueeze(-1)
        least, most = (math.log10(decay / context) for decay in (_LEAST_DECAY, _MOST_DECAY))
        slopes = torch.logspace(least, most, config.nhead)
        self.scale = nn.Parameter(ramp) if config.time_decay == "scale" else None
        self.slopes = nn.Parameter(slopes.expm1().log()) if config.time_decay == "bias" else None

    def decay(self, age: Tensor) -> Tensor:
        """(B, keys) -> (B, heads, 1, keys): the penalty on the logits."""
        assert self.slopes is not None
        return -softplus(self.slopes)[:, None, None] * age[:, None, None]

    def forward(  # type: ignore[override]
        self, x: Tensor, age: Tensor, bias: Tensor | None, **options: Any
    ) -> Tensor:
        if self.slopes is not None:
            bias = self.decay(age) + (0 if bias is None else bias)
        memory = x if self.scale is None else x * self.scale.to(x.dtype)
        return super().forward(x, memory, bias=bias, **options)


class PatchEmbedding(nn.Module):
    """Embeds each channel's patch by its own map, then projects them together."""

    def __init__(self, channels: int, length: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(channels, length, length) / math.sqrt(length))
        self.project = Linear(channels * length, width)

    def forward(self, patches: Tensor) -> Tensor:
        return self.project(torch.einsum("bnkp,kpe->bnke", patches, self.weight).flatten(2))


class Tokens(NamedTuple):
    """A sequence as attention sees it."""

    values: Tensor  # (B, n, D)
    turns: Tensor | None  # the rotation of each token, unless positions are sinusoidal
    hidden: Tensor | None  # (B, n), True where a token is a gap and serves as no key

    def attending_to(self, keys: Tokens) -> dict[str, Any]:
        """The options of an attention layer from these tokens to `keys`."""
        return {
            "at": None if self.turns is None else (self.turns, keys.turns),
            "bias": None if keys.hidden is None else keys.hidden[:, None, None] * _HIDDEN,
        }


class RoPETransformer(Network[RoPETransformerConfig]):
    """An encoder-decoder with rotary positions, which leaves gaps out of its attention.

    `Inputs.positions` may give the real-valued times of irregular samples.

    References
    ----------
    Su et al., "RoFormer: Enhanced Transformer with Rotary Position Embedding", 2021.

    Examples
    --------
    >>> times = torch.rand(5, 30).cumsum(1)
    >>> network = RoPETransformer(Shapes(context=24, horizon=6, targets=2))
    >>> network(Inputs(torch.randn(5, 24, 2), positions=times)).shape
    torch.Size([5, 6, 2, 1])
    """

    config_class = RoPETransformerConfig
    grid: Tensor

    def __init__(self, shapes: Shapes, config: RoPETransformerConfig | None = None) -> None:
        super().__init__(shapes, config)
        shapes, c = self.shapes, self.config
        L, H, C, D = shapes.context, shapes.horizon, shapes.targets, c.d_model
        varying = shapes.past + shapes.future
        self.label = c.label_steps(L)
        grid = torch.cat([torch.arange(L), L + shapes.shift + torch.arange(H)])
        self.register_buffer("grid", grid.unsqueeze(0), persistent=False)

        self.patches = None
        if c.patch_length > 1:
            self.patches = Patches(L, c.patch_length, c.patch_stride or c.patch_length // 2)
            self.embedding: nn.Module = PatchEmbedding(2 * C + varying, c.patch_length, D)
        else:
            self.embedding = Linear(2 * C, D)
        self.embedding_norm = LayerNorm(D)
        self.covariates = Covariates(0 if self.patches else varying, shapes, D)
        self.seasons = optional_seasons(c.season_embedding, shapes, D)
        self.ema = optional_ema(c.ema_embedding, D)
        self.dropout = Dropout(c.dropout)
        self.encoder = nn.ModuleList(
            EncoderLayer(c, DecayingBlock(c, self.patches.count if self.patches else L, L))
            for _ in range(c.num_encoder_layers)
        )
        self.decoder_embedding = nn.Sequential(Linear(2 * C, D), LayerNorm(D))
        self.decoder_covariates = Covariates(shapes.future, shapes, D)
        self.decoder = Decoder(
            H,
            (
                DecoderLayer(
                    c,
                    SelfBlock(D, RotaryAttention(c.nhead, causal=True)),
                    CrossBlock(D, RotaryAttention(c.nhead)),
                )
                for _ in range(c.num_decoder_layers)
            ),
        )
        self.head = Linear(D, C * shapes.parameters)

    def _positioned(
        self, tokens: Tensor, at: Tensor, hidden: Tensor | None, dtype: torch.dtype
    ) -> Tokens:
        """Tokens with their positions, as rotations in `dtype` or as added sinusoids."""
        if self.config.positional_encoding == "rope":
            turned = turns(at, self.config.nhead, self.config.d_model, dtype)
            return Tokens(self.dropout(tokens), turned, hidden)
        tokens = tokens + sinusoid(at, tokens.shape[-1]).to(tokens.dtype)
        return Tokens(self.dropout(tokens), None, hidden)

    def encode(self, x: Inputs, times: Tensor, blank: Tensor | None) -> Tokens:
        """The memory of a context whose steps are at `times` (B, L), with gaps at `blank`."""
        features, varying, at = x.values(), x.context_covariates(), times
        if self.patches is not None:
            features, at = self.patches(join(features, varying)), at[:, self.patches.steps[:, -1]]
            blank = None if blank is None else self.patches(blank[..., None]).all(-1)[..., 0]
        embedded = self.embedding(features)
        tokens = self.ema(self.covariates(self.embedding_norm(embedded), varying, x))
        tokens = tokens if self.patches else self.seasons(tokens)
        memory = self._positioned(tokens, at, blank, embedded.dtype)
        values, options = memory.values, memory.attending_to(memory)
        for layer in self.encoder:
            values = layer(values, age=times[:, -1:] - at, **options)
        return memory._replace(values=values)

    def decode(self, x: Inputs, times: Tensor, blank: Tensor | None, memory: Tokens) -> Tensor:
        """The horizon's tokens, from the newest steps and placeholders at `times` (B, L + H)."""
        H, start = self.shapes.horizon, self.shapes.context - self.label
        values = self.decoder_embedding(with_placeholders(x, self.label, H))
        values = self.seasons(self.decoder_covariates(values, x.known(start), x), start)
        hidden = None if blank is None else pad(blank, (0, H))[:, start:]
        dtype = (memory.values if memory.turns is None else memory.turns).dtype
        tokens = self._positioned(values, times[:, start:], hidden, dtype)
        own, cross = tokens.attending_to(tokens), tokens.attending_to(memory)
        return self.decoder(tokens.values, memory.values, own, cross)

    def forecast(self, x: Inputs) -> Tensor:
        times = self.grid if x.positions is None else x.positions
        times = (times - times[:, :1]).to(widen(x.past_target).dtype)
        blank = None if x.blank is None else x.blank.all(-1)
        memory = self.encode(x, times[:, : self.shapes.context], blank)
        return self.head(self.decode(x, times, blank, memory))
