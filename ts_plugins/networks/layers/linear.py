"""A linear map that is fast in float32 on any CPU."""

import torch
from torch import Tensor, nn

# Below this many multiplications, the detour costs more than it saves.
_LARGE = 2**23
VECTOR = 16  # Numbers that a CPU takes at once.


def is_cpu_forecast(x: Tensor) -> bool:
    """Whether `x` is part of a float32 pass on a CPU that no backward pass will follow."""
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_compiling()
    return plain and not x.requires_grad


def prefers_convolution(x: Tensor, outputs: int) -> bool:
    """Whether a product that maps `x` to this many outputs is faster as a 1 x 1 convolution.

    PyTorch gives products to MKL and convolutions to oneDNN, which is twice as fast on AMD cores.
    """
    plain = not x.is_cpu or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu")
    return not plain and x.dtype == torch.float32 and x.numel() * outputs >= _LARGE


class Linear(nn.Linear):
    """Runs large float32 products on a CPU as convolutions."""

    def forward(self, x: Tensor) -> Tensor:
        if not prefers_convolution(x, self.out_features):
            return super().forward(x)
        image = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        y = nn.functional.conv2d(image, self.weight[..., None, None], self.bias)
        return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
