"""Products and attention by the fastest route for the device. All routes give the same values."""

import math

import torch
from torch import Tensor, nn

from .precision import widen, without_autocast

# How many float32 numbers a CPU's vector unit takes at once.
_VECTOR = 16
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
# Below this many multiplications, turning a product into a convolution costs more than it saves.
_LEAST_CONVOLUTION = 2**23
# Plain products beat the CPU's fused attention up to `_VECTOR` keys, or this many in bfloat16.
_FEW_KEYS = 256
# A sum of up to this many rows loses little in bfloat16.
_FEW_ROWS = 256


def _prefers_convolution(x: Tensor, outputs: int) -> bool:
    """Whether a product that maps `x` to this many outputs is faster as a 1 x 1 convolution.

    PyTorch gives products to MKL, which does not use the AVX-512 of AMD cores, and convolutions on
    several threads to oneDNN, which does.
    """
    if not (_HAS_AVX512 and x.is_cpu) or torch.compiler.is_compiling():
        return False
    plain = torch.is_autocast_enabled("cpu") or torch.get_num_threads() == 1
    return not plain and x.dtype == torch.float32 and x.numel() * outputs >= _LEAST_CONVOLUTION


class Linear(nn.Linear):
    """A linear map, which runs large float32 products on a CPU as convolutions."""

    def forward(self, x: Tensor) -> Tensor:
        if not _prefers_convolution(x, self.out_features):
            return super().forward(x)
        image = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        y = nn.functional.conv2d(image, self.weight[..., None, None], self.bias)
        return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class LayerNorm(nn.LayerNorm):
    """LayerNorm whose weights get their true gradients in bfloat16 on a CPU.

    The fused kernel there adds them up row by row in bfloat16, and a long sum stops growing.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or x.dtype != torch.bfloat16 or x.numel() <= _FEW_ROWS * x.shape[-1]:
            return super().forward(x)
        x = nn.functional.layer_norm(x, self.normalized_shape, eps=self.eps)
        x = x * self.weight.to(x.dtype)
        return x if self.bias is None else x + self.bias.to(x.dtype)


def along_time(matrix: Tensor, x: Tensor) -> Tensor:
    """(m, n), (B, n, D) -> (B, m, D): the product of a matrix with each window."""
    if not x.requires_grad and x.shape[2] >= _VECTOR and _prefers_convolution(x, len(matrix)):
        return nn.functional.conv1d(x, matrix.unsqueeze(-1))
    # Either the matrix or the windows must be copied, so copy whichever is smaller.
    if x.shape[2] < matrix.shape[0]:
        return (x.mT.contiguous() @ matrix.T).mT.contiguous()
    return torch.bmm(matrix.to(x.dtype).expand(x.shape[0], -1, -1), x)


def logits(q: Tensor, k: Tensor) -> Tensor:
    """Scaled products of every query with every key."""
    return q / math.sqrt(q.shape[-1]) @ k.mT


def causal_bias(q: Tensor) -> Tensor:
    """What to add to the logits of (B, heads, n, e) queries, so that none sees a later key."""
    return torch.full((q.shape[2], q.shape[2]), -math.inf, device=q.device).triu(1)


def attend(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None, causal: bool = False
) -> Tensor:
    """softmax(logits + bias) v, over heads that are already split."""
    keys = k.shape[2]
    plain = q.is_cpu and keys <= (_FEW_KEYS if v.dtype == torch.bfloat16 else _VECTOR)
    if causal and (plain or bias is not None):  # The fused kernels take one or the other.
        bias, causal = causal_bias(q) + (0 if bias is None else bias), False
    if plain:
        # A softmax along a very short last axis is not vectorised, so the keys go down instead.
        down = keys < _VECTOR
        scores = logits(k, q) if down else logits(q, k)
        if bias is not None:
            scores = scores + (bias.mT if down else bias).to(scores.dtype)
        return (scores.softmax(-2).mT if down else scores.softmax(-1)) @ v
    fused = nn.functional.scaled_dot_product_attention
    if not q.is_cpu:
        return fused(q, k, v, None if bias is None else bias.to(q.dtype), is_causal=causal)
    # The CPU kernel's backward pass is several times slower in bfloat16 than in float32.
    with without_autocast(q):
        q, k = widen(q), widen(k)
        bias = None if bias is None else bias.to(q.dtype)
        return fused(q, k, widen(v), bias, is_causal=causal).to(v.dtype)
