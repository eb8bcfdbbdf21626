"""iTransformer: attention between columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..arguments import Positive, Rate
from ._base import Inputs, Network, Shapes
from ._configs import HeadsConfig
from .layers.attention import Attention, SelfBlock
from .layers.dropout import Dropout
from .layers.embedding import Add
from .layers.routes import LayerNorm, Linear
from .layers.transformer import EncoderLayer


@dataclass(kw_only=True, eq=False, repr=False)
class ITransformerConfig(HeadsConfig):
    """
    Parameters
    ----------
    channel_embedding : bool
        Add a learned vector to each target's token.
    cycle_length : int or None
        Steps in a cycle, such as 24 for hourly data. Adds a learned vector for the phase of the
        first forecast step, and another for each pair of phase and target.
    head_dropout : float
        Dropout rate in the deeper head that comes with either kind of table. It does nothing
        without `channel_embedding` or `cycle_length`.
    """

    d_model: Positive = 128
    dim_feedforward: Positive = 128
    nhead: Positive = 4
    num_encoder_layers: Positive = 2
    channel_embedding: bool = False
    cycle_length: Positive | None = None
    head_dropout: Rate = 0.3

    paper_arguments: ClassVar[dict[str, Any]] = {
        "d_model": 256,
        "dim_feedforward": 256,
        "nhead": 8,
        "dropout": 0.1,
    }

    @property
    def needs_phase(self) -> bool:
        return self.cycle_length is not None


def _table(*shape: int) -> nn.Parameter:
    """Xavier-normal, as a matrix with one row for each entry of the first axis."""
    rows = torch.empty(shape).flatten(1)
    return nn.Parameter(nn.init.xavier_normal_(rows).view(shape))


class CovariateTokens(nn.Module):
    """A token for each covariate, with a learned vector that tells the covariates apart."""

    def __init__(self, count: int, length: int, width: int) -> None:
        super().__init__()
        self.embedding = Linear(length, width, bias=False)
        self.identity = _table(count, width)

    def forward(self, covariates: Tensor) -> Tensor:
        tokens = self.embedding(covariates.mT)
        return tokens + self.identity.to(tokens.dtype)


class ITransformer(Network[ITransformerConfig]):
    """An encoder across columns, each of which is one token of its whole context.

    With `channel_embedding` and `cycle_length` this is the model that arXiv 2511.08396 calls
    EMAformer, which is unrelated to :class:`EMAformer` here.

    References
    ----------
    Liu et al., "iTransformer: Inverted Transformers Are Effective for Time Series Forecasting",
    ICLR 2024.

    Examples
    --------
    >>> ITransformer(Shapes(context=24, horizon=6, targets=2))(torch.randn(5, 24, 2)).shape
    torch.Size([5, 6, 2, 1])
    """

    config_class = ITransformerConfig

    def __init__(self, shapes: Shapes, config: ITransformerConfig | None = None) -> None:
        super().__init__(shapes, config)
        c = self.config
        L, H, C, D = shapes.context, shapes.horizon, shapes.targets, c.d_model
        outputs = H * shapes.parameters

        self.embedding = Linear(2 * L, D)
        self.static = Add(shapes.static, D)
        self.past = CovariateTokens(shapes.past, L, D) if shapes.past else None
        self.future = CovariateTokens(shapes.future, L + H, D) if shapes.future else None
        self.channel_table = _table(C, D) if c.channel_embedding else None
        self.phase_table = _table(c.cycle_length, 1, D) if c.cycle_length else None
        self.joint_table = _table(c.cycle_length, C, D) if c.cycle_length else None
        self.dropout = Dropout(c.dropout)
        self.encoder = nn.Sequential(
            *(
                EncoderLayer(c, SelfBlock(D, Attention(c.nhead)))
                for _ in range(c.num_encoder_layers)
            )
        )
        self.norm = LayerNorm(D)
        self.has_tables = bool(c.channel_embedding or c.cycle_length)
        self.head: nn.Module = Linear(D, outputs)
        if self.has_tables:
            self.head = nn.Sequential(
                *(Linear(D, 2 * D), nn.GELU(), Dropout(c.head_dropout)),
                *(Linear(2 * D, 4 * D), nn.GELU(), Dropout(c.head_dropout)),
                Linear(4 * D, outputs),
            )

    @property
    def tokens(self) -> int:
        return self.shapes.targets + self.shapes.past + self.shapes.future

    def _target_tokens(self, x: Inputs) -> Tensor:
        contexts = x.values().unflatten(-1, (2, -1)).permute(0, 3, 2, 1).flatten(2)  # (B, C, 2L)
        tokens = self.static(self.embedding(contexts), x.static_covariates)
        if self.channel_table is not None:
            tokens = tokens + self.channel_table.to(tokens.dtype)
        if self.phase_table is not None and self.joint_table is not None:
            if x.phase is None:
                raise ValueError(
                    "`cycle_length` needs each window's phase, which a custom dataset does not "
                    "carry. Pass series to `fit` and `predict`, or leave `cycle_length` unset."
                )
            phase = x.phase % len(self.phase_table)
            tables = (self.phase_table + self.joint_table).index_select(0, phase)
            tokens = tokens + tables.to(tokens.dtype)
        return tokens

    def forecast(self, x: Inputs) -> Tensor:
        targets = self._target_tokens(x)
        extras = (self.past, x.past_covariates), (self.future, x.future_covariates)
        tokens = torch.cat([targets, *(embed(values) for embed, values in extras if embed)], 1)
        encoded = self.norm(self.encoder(self.dropout(tokens))[:, : self.shapes.targets])
        forecast = self.head(encoded + targets if self.has_tables else encoded)
        return forecast.unflatten(-1, (self.shapes.horizon, -1)).transpose(1, 2)
