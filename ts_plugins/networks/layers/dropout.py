"""Dropout that is cheap on a CPU."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16


class Dropout(nn.Dropout):
    """Dropout that stays on at inference while `monte_carlo` is set.

    PyTorch's CPU kernel draws a random number for each element, which takes a quarter of a
    training step. Here each 64-bit draw decides four elements, from a stream that PyTorch seeds.
    """

    monte_carlo = False

    def forward(self, x: Tensor) -> Tensor:
        if self.p == 0 or not (self.training or self.monte_carlo):
            return x
        if not x.is_cpu or torch.compiler.is_compiling():
            return nn.functional.dropout(x, self.p)
        stream = np.random.SFC64(int(torch.randint(2**62, ())))
        draws = stream.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
        kept = torch.from_numpy((draws >= int(self.p * _LEVELS)).view(np.uint8))
        return x * kept.view(x.shape).to(x.dtype).mul_(1 / (1 - self.p))
