"""EMAformer's gated two-way exponential moving average."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from .precision import widen
from .routes import Linear

# The gate's weights start this much smaller than usual, so that it opens halfway for every token.
_GATE_START = 0.01


class GatedEMA(nn.Module):
    """Blends each token with moving averages of the tokens before and after it."""

    decay_logits: Tensor

    def __init__(
        self,
        width: int,
        decay: float = 0.7,
        learn_decay: bool = True,
        bidirectional: bool = True,
        gated: bool = True,
    ) -> None:
        super().__init__()
        directions = 1 + bidirectional
        start = torch.full((directions, width), math.log(decay / (1 - decay)))
        self.decay_logits = nn.Parameter(start) if learn_decay else nn.Buffer(start)
        self.balance_logit = nn.Parameter(torch.zeros(1)) if bidirectional else None
        self.gate = Linear((1 + directions) * width, width) if gated else None
        if self.gate is not None:
            self.gate.weight.data.mul_(_GATE_START)
            nn.init.zeros_(self.gate.bias)

    def averages(self, tokens: Tensor) -> list[Tensor]:
        """The forward average and, if there is one, the backward average: (B, n, D) each.

        Unrolled, S[t] = b^(t+1) E[0] + sum_s (1 - b) b^(t-s) E[s]. The sum is a convolution, and
        a correlation in the other direction, so one transform of the tokens serves both.
        """
        n = tokens.shape[1]
        x = widen(tokens).mT
        log_decay = nn.functional.logsigmoid(widen(self.decay_logits)).unsqueeze(-1)
        decay, powers = log_decay.exp(), (log_decay * torch.arange(n, device=x.device)).exp()
        kernels, starts = (1 - decay) * powers, decay * powers
        transform = partial(torch.fft.rfft, n=2 * n)
        spectrum = transform(x)

        def average(kernel: Tensor, start: Tensor, edge: Tensor) -> Tensor:
            filtered = torch.fft.irfft(spectrum * kernel, 2 * n)[..., :n]
            return torch.addcmul(filtered, start, edge).to(tokens.dtype).mT

        averages = [average(transform(kernels[0]), starts[0], x[..., :1])]
        if self.balance_logit is not None:
            averages.append(average(transform(kernels[1]).conj(), starts[1].flip(-1), x[..., -1:]))
        return averages

    def gates(self, tokens: Tensor, averages: list[Tensor]) -> Tensor:
        """(B, n, D): the share of each feature that is kept as it was."""
        assert self.gate is not None
        return self.gate(torch.cat([tokens, *averages], -1)).sigmoid()

    def forward(self, tokens: Tensor) -> Tensor:
        averages = [average.contiguous() for average in self.averages(tokens)]
        smooth = averages[0]
        if self.balance_logit is not None:
            balance = self.balance_logit.sigmoid().to(tokens.dtype)
            smooth = averages[1] + balance * (smooth - averages[1])
        if self.gate is None:
            return smooth
        return smooth + self.gates(tokens, averages) * (tokens - smooth)


def optional_ema(wanted: bool, width: int) -> nn.Module:
    """The layer behind the `ema_embedding` argument."""
    return GatedEMA(width) if wanted else nn.Identity()
