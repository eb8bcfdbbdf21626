"""EMAformer: a Transformer behind a gated two-way moving average."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from ..arguments import Fraction
from ._base import Inputs, Network, Shapes
from ._configs import STEPWISE_PAPER, DecoderConfig, HeadsConfig
from .layers.attention import Attention, CrossBlock, SelfBlock
from .layers.dropout import Dropout
from .layers.ema import GatedEMA
from .layers.embedding import Covariates, Sinusoid, optional_seasons
from .layers.routes import LayerNorm, Linear
from .layers.transformer import Decoder, DecoderLayer, EncoderLayer

# The queries start this small, so that at first each is little but its place in the seasons.
_QUERY_START = 0.1


@dataclass(kw_only=True, eq=False, repr=False)
class EMAformerConfig(DecoderConfig, HeadsConfig):
    """
    Parameters
    ----------
    decay_init : float
        Starting decay of the moving averages.
    use_ema : bool
        With False there is no moving average, which leaves a plain Transformer. `decay_init`,
        `learn_decay`, `bidirectional` and `use_gate` then do nothing.
    learn_decay : bool
        With False the decays stay at `decay_init`.
    bidirectional : bool
        With False only the forward average is used.
    use_gate : bool
        With False the averages replace the embedding instead of being blended with it.
    head : {"decoder", "linear"}
        Forecast with learned queries through the decoder layers, or with one linear map of the
        flattened encoder tokens. With "linear", `num_decoder_layers` does nothing.
    """

    decay_init: Fraction = 0.7
    use_ema: bool = True
    learn_decay: bool = True
    bidirectional: bool = True
    use_gate: bool = True
    head: Literal["decoder", "linear"] = "decoder"

    paper_arguments: ClassVar[dict[str, Any]] = {
        **STEPWISE_PAPER,
        "d_model": 128,
        "nhead": 4,
        "dim_feedforward": 256,
        "num_encoder_layers": 3,
        "num_decoder_layers": 3,
        "dropout": 0.1,
    }


class EMAformer(Network[EMAformerConfig]):
    """An encoder-decoder Transformer whose embedding passes a gated two-way moving average.

    The paper of the same name (arXiv 2511.08396) has no moving average. That model is
    :class:`ITransformer` with its embedding tables.

    Examples
    --------
    >>> EMAformer(Shapes(context=24, horizon=6, targets=2))(torch.randn(5, 24, 2)).shape
    torch.Size([5, 6, 2, 1])
    """

    config_class = EMAformerConfig

    def __init__(self, shapes: Shapes, config: EMAformerConfig | None = None) -> None:
        super().__init__(shapes, config)
        shapes, c = self.shapes, self.config
        D, outputs = c.d_model, shapes.targets * shapes.parameters

        self.embedding = Linear(2 * shapes.targets, D)
        self.covariates = Covariates(shapes.past + shapes.future, shapes, D)
        self.seasons = optional_seasons(c.season_embedding, shapes, D)
        self.ema: nn.Module = nn.Identity()
        if c.use_ema:
            self.ema = GatedEMA(D, c.decay_init, c.learn_decay, c.bidirectional, c.use_gate)
        self.entry = nn.Sequential(LayerNorm(D), Sinusoid(shapes.context, D), Dropout(c.dropout))
        self.encoder = nn.Sequential(
            *(
                EncoderLayer(c, SelfBlock(D, Attention(c.nhead)))
                for _ in range(c.num_encoder_layers)
            )
        )
        if c.head == "linear":
            self.head = Linear(shapes.context * D, shapes.horizon * outputs)
            return
        self.queries = nn.Parameter(_QUERY_START * torch.randn(1, shapes.horizon, D))
        self.query_covariates = Covariates(shapes.future, shapes, D)
        self.decoder = Decoder(
            shapes.horizon,
            (
                DecoderLayer(
                    c,
                    SelfBlock(D, Attention(c.nhead)),
                    CrossBlock(D, Attention(c.nhead)).as_lookup(),
                )
                for _ in range(c.num_decoder_layers)
            ),
        )
        self.head = Linear(D, outputs)

    def forecast(self, x: Inputs) -> Tensor:
        tokens = self.covariates(self.embedding(x.values()), x.context_covariates(), x)
        norm, positions, dropout = self.entry
        memory = self.encoder(dropout(self.seasons(positions(norm(self.ema(tokens))))))
        if self.config.head == "linear":
            return self.head(memory.flatten(1))
        queries = self.seasons(self.queries.to(memory.dtype), self.shapes.context)
        queries = self.query_covariates(queries, x.known(self.shapes.context), x)
        return self.head(self.decoder(queries, memory))
