"""Softmax attention, and the input and output maps around any mixing rule."""

import math
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from .linear import VECTOR, Linear, is_cpu_forecast
from .precision import widen, without_autocast

# Plain products beat the CPU's fused kernel up to `VECTOR` keys, or this many in bfloat16.
_SHORT = 256
# On a GPU, cuDNN's kernel gains nothing at those lengths, and is compiled for each new shape.
_SHORT_KERNELS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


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

    def forward(self, x: Tensor, memory: Tensor, **options: Any) -> Tensor:
        return self.output(self.mix(self.query(x), *self.key_value(memory).chunk(2, -1), **options))


def split_heads(x: Tensor, heads: int) -> Tensor:
    """(B, n, D) -> (B, heads, n, D / heads)."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    """(B, heads, n, e) -> (B, n, heads e)."""
    return x.transpose(1, 2).flatten(2)


def logits(q: Tensor, k: Tensor) -> Tensor:
    """Scaled products of every query with every key."""
    return q / math.sqrt(q.shape[-1]) @ k.mT


def _causal_bias(q: Tensor) -> Tensor:
    return torch.full((q.shape[2], q.shape[2]), -math.inf, device=q.device).triu(1)


def attend(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None, causal: bool = False
) -> Tensor:
    """Attention over heads that are already split, by the fastest route for the device."""
    keys = k.shape[2]
    plain = q.is_cpu and keys <= (_SHORT if v.dtype == torch.bfloat16 else VECTOR)
    if causal and (plain or bias is not None):  # The fused kernels take one or the other.
        bias, causal = _causal_bias(q) + (0 if bias is None else bias), False
    if plain:
        # A softmax along a very short last axis is not vectorised, so the keys go down instead.
        down = keys < VECTOR
        scores = logits(k, q) if down else logits(q, k)
        if bias is not None:
            scores += (bias.mT if down else bias).to(scores.dtype)
        if down and is_cpu_forecast(scores):  # Along the first axis, every vector is full.
            return scores.movedim(-2, 0).softmax(0).movedim(0, -1) @ v
        return (scores.softmax(-2).mT if down else scores.softmax(-1)) @ v
    fused = nn.functional.scaled_dot_product_attention
    if not q.is_cpu:
        with sdpa_kernel(_SHORT_KERNELS) if keys <= _SHORT else nullcontext():
            return fused(q, k, v, None if bias is None else bias.to(q.dtype), is_causal=causal)
    # The CPU kernel's backward pass is several times slower in bfloat16 than in float32.
    with without_autocast(q):
        q, k = widen(q), widen(k)
        bias = None if bias is None else bias.to(q.dtype)
        return fused(q, k, widen(v), bias, is_causal=causal).to(v.dtype)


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
            scores = scores + _causal_bias(scores)
        return (scores if bias is None else scores + bias).softmax(-1)
