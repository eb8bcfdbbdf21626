"""A linear map that is fast in float32 on any CPU."""

import torch
from torch import Tensor, nn

# Below this many multiplications, the detour costs more than it saves.
_LARGE = 2**23


class Linear(nn.Linear):
    """Runs large float32 products on a CPU as 1 x 1 convolutions.

    PyTorch gives products to MKL and convolutions to oneDNN, which is twice as fast on AMD cores.
    """

    def forward(self, x: Tensor) -> Tensor:
        plain = not x.is_cpu or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu")
        if plain or x.dtype != torch.float32 or x.numel() * self.out_features < _LARGE:
            return super().forward(x)
        image = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        y = nn.functional.conv2d(image, self.weight[..., None, None], self.bias)
        return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
