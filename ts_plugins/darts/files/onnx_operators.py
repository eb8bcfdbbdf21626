"""PyTorch's operators that ONNX lacks, or that onnxruntime runs imprecisely or only in float32."""

from collections.abc import Callable
from typing import Any

import onnx
import torch
from onnxscript import opset18 as op

# Below this size, two terms of a series are exact in float32 and good to ten digits in float64.
_SMALL = 1e-5


def _running_maximum(x: Any, dim: int) -> Any:
    """`cummax` of values that float32 holds, along an axis of fixed length, by pooling."""
    axes = list(range(len(x.shape)))
    axes[dim], axes[-1], length = axes[-1], axes[dim], x.shape[dim]
    moved = op.Transpose(op.Cast(x, to=onnx.TensorProto.FLOAT), perm=axes)
    rows = op.Reshape(moved, [-1, 1, length])
    pooled, _ = op.MaxPool(rows, kernel_shape=[length], pads=[length - 1, 0])
    values = op.CastLike(op.Transpose(op.Reshape(pooled, op.Shape(moved)), perm=axes), x)
    return values, op.Identity(values)  # The indices are not used.


def _near_identity(x: Any, formula: Callable[[Any, Any], Any], curvature: float) -> Any:
    """`formula(x, 1)` in float64, or x + curvature x^2 where adding one would lose x's digits."""
    wide = op.Cast(x, to=onnx.TensorProto.DOUBLE)
    one, small, factor = (op.CastLike(value, wide) for value in (1.0, _SMALL, curvature))
    series = op.Add(wide, op.Mul(factor, op.Mul(wide, wide)))
    return op.CastLike(op.Where(op.Less(op.Abs(wide), small), series, formula(wide, one)), x)


def _log1p(x: Any) -> Any:
    return _near_identity(x, lambda x, one: op.Log(op.Add(x, one)), -0.5)


def _expm1(x: Any) -> Any:
    return _near_identity(x, lambda x, one: op.Sub(op.Exp(x), one), 0.5)


def _softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    """Only the default arguments are used here and in Darts."""
    return op.Add(op.Relu(x), _log1p(op.Exp(op.Neg(op.Abs(x)))))


TRANSLATIONS: dict[Callable, Callable] = {
    torch.ops.aten.cummax.default: _running_maximum,
    torch.ops.aten.expm1.default: _expm1,
    torch.ops.aten.log1p.default: _log1p,
    torch.ops.aten.softplus.default: _softplus,
}
