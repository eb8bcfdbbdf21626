"""PatchTST: attention between patches of one column."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from ..arguments import Positive
from ._base import Inputs, Network, Shapes
from ._configs import EMAEmbeddingConfig, HeadsConfig, check_patches
from .layers.attention import Attention, SelfBlock, merge_heads, split_heads
from .layers.dropout import Dropout
from .layers.ema import optional_ema
from .layers.embedding import Covariates, Patches
from .layers.routes import LayerNorm, Linear, logits
from .layers.transformer import EncoderLayer

# The learned positions start within this distance of zero, as in the paper.
_POSITION_SIZE = 0.02


@dataclass(kw_only=True, eq=False, repr=False)
class PatchTSTConfig(EMAEmbeddingConfig, HeadsConfig):
    """
    Parameters
    ----------
    patch_length : int
        Steps in a patch.
    patch_stride : int
        Steps between the starts of patches; at most `patch_length`.
    norm : {"layer", "batch"}
        Normalisation in the encoder layers. The paper uses "batch".
    residual_attention : bool
        Add each layer's attention logits to the next layer's, as the paper does. It does nothing
        with one layer.
    """

    num_encoder_layers: Positive = 2
    patch_length: Positive = 16
    patch_stride: Positive = 8
    norm: Literal["layer", "batch"] = "layer"
    residual_attention: bool = False

    channel_independent = True  # Not an argument: it defines the model.

    paper_arguments: ClassVar[dict[str, Any]] = {
        "d_model": 16,
        "nhead": 4,
        "dim_feedforward": 128,
        "num_encoder_layers": 3,
        "dropout": 0.3,
        "norm": "batch",
        "residual_attention": True,
    }

    def work(self, context: int, horizon: int) -> int:
        return self.d_model * self.num_encoder_layers * (context // self.patch_stride)

    def check(self, context: int) -> None:
        super().check(context)
        check_patches(self.patch_length, self.patch_stride)


class TokenBatchNorm(nn.BatchNorm1d):
    """BatchNorm over the features of (B, n, D). A window has two patches or more, so B may be 1."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, 1)).view_as(x)


class ResidualAttention(Attention):
    """Adds its logits to the list `earlier`, and attends with their sum."""

    def weights(self, q: Tensor, k: Tensor, bias: Tensor | None = None, **options: Any) -> Tensor:
        earlier = options["earlier"]
        earlier.append(logits(*self.prepare(q, k)) + (earlier[-1] if earlier else 0))
        return earlier[-1].softmax(-1)

    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None, **options: Any
    ) -> Tensor:
        return merge_heads(self.weights(q, k, **options) @ split_heads(v, self.heads))


class PatchTST(Network[PatchTSTConfig]):
    """An encoder over patches, which forecasts each column alone with shared weights.

    References
    ----------
    Nie et al., "A Time Series is Worth 64 Words", ICLR 2023.

    Examples
    --------
    >>> PatchTST(Shapes(context=24, horizon=6, targets=2))(torch.randn(5, 24, 2)).shape
    torch.Size([5, 6, 2, 1])
    """

    config_class = PatchTSTConfig

    def __init__(self, shapes: Shapes, config: PatchTSTConfig | None = None) -> None:
        super().__init__(shapes, config)
        shapes, c = self.shapes, self.config
        D = c.d_model
        attention = ResidualAttention if c.residual_attention else Attention
        norm = TokenBatchNorm if c.norm == "batch" else LayerNorm

        self.patches = Patches(shapes.context, c.patch_length, c.patch_stride)
        self.embedding = Linear(2 * c.patch_length, D)
        self.covariates = Covariates((shapes.past + shapes.future) * c.patch_length, shapes, D)
        self.ema = optional_ema(c.ema_embedding, D)
        self.positions = nn.Parameter(
            torch.empty(self.tokens, D).uniform_(-_POSITION_SIZE, _POSITION_SIZE)
        )
        self.dropout = Dropout(c.dropout)
        self.encoder = nn.ModuleList(
            EncoderLayer(c, SelfBlock(D, attention(c.nhead)), norm)
            for _ in range(c.num_encoder_layers)
        )
        self.head = Linear(self.tokens * D, shapes.horizon * shapes.parameters)

    @property
    def tokens(self) -> int:
        return self.patches.count

    def forecast(self, x: Inputs) -> Tensor:
        varying = x.context_covariates()
        tokens = self.embedding(self.patches(x.values()).flatten(2))
        tokens = self.covariates(
            tokens, None if varying is None else self.patches(varying).flatten(2), x
        )
        tokens = self.dropout(self.ema(tokens) + self.positions.to(tokens.dtype))
        options: dict[str, list] = {"earlier": []} if self.config.residual_attention else {}
        for layer in self.encoder:
            tokens = layer(tokens, **options)
        return self.head(tokens.flatten(1))
