"""Post-norm encoder and decoder layers."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import Tensor, nn

from .._configs import EncoderConfig
from .dropout import Dropout
from .routes import LayerNorm, Linear


class FeedForward(nn.Sequential):
    """Two linear maps around the activation, each followed by dropout."""

    def __init__(self, config: EncoderConfig, bias: bool = True) -> None:
        super().__init__(
            Linear(config.d_model, config.dim_feedforward, bias=bias),
            nn.GELU() if config.activation == "gelu" else nn.ReLU(),
            Dropout(config.dropout),
            Linear(config.dim_feedforward, config.d_model, bias=bias),
            Dropout(config.dropout),
        )


class EncoderLayer(nn.Module):
    """x <- Norm(x + Drop(Attention(x))), then x <- Norm(x + FeedForward(x))."""

    def __init__(
        self,
        config: EncoderConfig,
        attention: nn.Module,
        norm: Callable[[int], nn.Module] = LayerNorm,
    ) -> None:
        super().__init__()
        self.attention = attention
        self.dropout = Dropout(config.dropout)
        self.attention_norm = norm(config.d_model)
        self.feed_forward = FeedForward(config)
        self.output_norm = norm(config.d_model)

    def forward(self, x: Tensor, **options: Any) -> Tensor:
        x = self.attention_norm(x + self.dropout(self.attention(x, **options)))
        return self.output_norm(x + self.feed_forward(x))


class DecoderLayer(nn.Module):
    """An encoder layer with cross-attention between its two halves."""

    def __init__(self, config: EncoderConfig, attention: nn.Module, cross: nn.Module) -> None:
        super().__init__()
        self.attention, self.cross_attention = attention, cross
        self.dropout = Dropout(config.dropout)
        self.attention_norm = LayerNorm(config.d_model)
        self.cross_norm = LayerNorm(config.d_model)
        self.feed_forward = FeedForward(config)
        self.output_norm = LayerNorm(config.d_model)

    def forward(self, x: Tensor, memory: Tensor, rows: int, own: Mapping, cross: Mapping) -> Tensor:
        """Give the last `rows` tokens. A batch of one `x` serves every window of `memory`."""
        mixed = self.attention(x, **own)[:, -rows:].expand(memory.shape[0], -1, -1)
        x = self.attention_norm(x[:, -rows:] + self.dropout(mixed))
        x = self.cross_norm(x + self.dropout(self.cross_attention(x, memory, **cross)))
        return self.output_norm(x + self.feed_forward(x))


class Decoder(nn.ModuleList):
    """Decoder layers, of which the last works out only the horizon's rows."""

    def __init__(self, horizon: int, layers: Iterable[DecoderLayer]) -> None:
        super().__init__(layers)
        self.horizon = horizon

    def forward(
        self, x: Tensor, memory: Tensor, own: Mapping | None = None, cross: Mapping | None = None
    ) -> Tensor:
        """`own` and `cross` are the options of the self-attention and the cross-attention."""
        for depth, layer in enumerate(self, start=1):
            rows = self.horizon if depth == len(self) else x.shape[1]
            x = layer(x, memory, rows, own or {}, cross or {})
        return x
