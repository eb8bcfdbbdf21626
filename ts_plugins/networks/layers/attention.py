"""Softmax attention, and the input and output maps around any mixing rule."""

from typing import Any, Self

from torch import Tensor, nn

from .routes import Linear, attend, causal_bias, logits


class SelfBlock(nn.Module):
    """Maps tokens to queries, keys and values in one product, mixes them and maps them back."""

    def __init__(
        self, d_model: int, mix: nn.Module, width: int = 0, parts: int = 3, bias: bool = True
    ) -> None:
        super().__init__()
        width = width or d_model
        self.parts = parts
        self.project = Linear(d_model, parts * width, bias=bias)
        self.mix = mix
        self.output = Linear(width, d_model, bias=bias)

    def forward(self, x: Tensor, **options: Any) -> Tensor:
        return self.output(self.mix(*self.project(x).chunk(self.parts, -1), **options))


class CrossBlock(nn.Module):
    """Like :class:`SelfBlock`, with the keys and values taken from other tokens."""

    def __init__(self, d_model: int, mix: nn.Module, width: int = 0, bias: bool = True) -> None:
        super().__init__()
        width = width or d_model
        self.query = Linear(d_model, width, bias=bias)
        self.key_value = Linear(d_model, 2 * width, bias=bias)
        self.mix = mix
        self.output = Linear(width, d_model, bias=bias)

    def as_lookup(self) -> Self:
        """Start with each query passing on the tokens that resemble it.

        From unrelated maps, training must find where to look and what to copy at the same time.
        """
        keys, values = self.key_value.weight.data.chunk(2)
        keys.copy_(nn.init.orthogonal_(self.query.weight.data))
        self.output.weight.data.copy_(nn.init.orthogonal_(values).T)
        return self

    def forward(self, x: Tensor, memory: Tensor, **options: Any) -> Tensor:
        return self.output(self.mix(self.query(x), *self.key_value(memory).chunk(2, -1), **options))


def split_heads(x: Tensor, heads: int) -> Tensor:
    """(B, n, D) -> (B, heads, n, D / heads)."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    """(B, heads, n, e) -> (B, n, heads e)."""
    return x.transpose(1, 2).flatten(2)


class Attention(nn.Module):
    """Multi-head scaled dot-product attention, with an optional `bias` on the logits."""

    def __init__(self, heads: int, causal: bool = False) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal

    def prepare(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        """The queries and keys as they are compared: (B, heads, n, e) each."""
        return split_heads(q, self.heads), split_heads(k, self.heads)

    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None, **options: Any
    ) -> Tensor:
        q, k = self.prepare(q, k, **options)
        return merge_heads(attend(q, k, split_heads(v, self.heads), bias, self.causal))

    def weights(self, q: Tensor, k: Tensor, bias: Tensor | None = None, **options: Any) -> Tensor:
        """(B, heads, queries, keys): the weights that `forward` never forms."""
        scores = logits(*self.prepare(q, k, **options))
        if self.causal:
            scores = scores + causal_bias(scores)
        return (scores if bias is None else scores + bias).softmax(-1)
