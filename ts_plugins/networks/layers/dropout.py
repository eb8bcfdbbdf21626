"""Dropout that is cheap on a CPU."""

import numpy as np
import torch
from torch import Tensor, nn

# A mask's element is decided by 16 random bits.
_LEVELS = 2**16
# The mask comes from an operator, so that a replayed step draws it anew.
torch.library.define("ts_plugins::draw_mask", "(Tensor(a!) mask, float rate) -> ()")


@torch.library.impl("ts_plugins::draw_mask", "cpu")
def _draw_mask(mask: Tensor, rate: float) -> None:
    stream, count = np.random.SFC64(int(torch.randint(2**62, ()))), mask.numel()
    draws = stream.random_raw(count // 4 + 1).view(np.uint16)[:count]
    np.greater_equal(draws, int(rate * _LEVELS), out=mask.numpy().view(bool).ravel())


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
        kept = torch.empty(x.shape, dtype=torch.uint8)
        torch.ops.ts_plugins.draw_mask(kept, self.p)
        return x * kept.to(x.dtype).mul_(1 / (1 - self.p))
