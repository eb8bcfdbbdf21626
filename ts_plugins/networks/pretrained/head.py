"""From the trunk's state and the copies to a distribution at each step."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from ..layers.routes import Linear
from . import copies, tokens
from .copies import Copied
from .lags import Lags
from .tokens import Summary, compress

LEVELS = 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99
_MEDIAN = LEVELS.index(0.5)
_PROPOSALS = copies.PROPOSALS + tokens.LEVELS + 1
_ADJUSTMENTS = copies.ADJUSTMENTS + tokens.SLOPES
_LEAD_FEATURES = 11
# The logarithms of widths stay within this bound, so that no forecast overflows.
_WIDEST = 9


class Distribution(NamedTuple):
    """Forecasts in the units of the series."""

    quantiles: Tensor  # (B, O, h, Q), at the `LEVELS`
    mean: Tensor  # (B, O, h)


def _lead_features(leads: Tensor, period: int) -> Tensor:
    """(O, h) -> (O, h, features)."""
    ahead, turn = leads + 1, 2 * math.pi / period * ((leads + 1) % period)
    features = [
        *(ahead.log() / 2 - 1, (1 + ahead / period).log() - 1, (ahead / period).clamp(max=1)),
        *(2 / (1 + leads / n) - 1 for n in (0.5, 3, 16, 100)),
        *(wave(k * turn) for k in (1, 2) for wave in (torch.sin, torch.cos)),
    ]
    return torch.stack(features, -1)


class Head(nn.Module):
    """A small network that all the steps share.

    The median is a weighted mean of proposals, so it can follow one exactly however small the noise
    is, plus gated adjustments and a free term.
    """

    gaps: Tensor
    masses: Tensor
    holds_quantiles = True  # whether the mean's gradient takes them as fixed

    def __init__(self, state_width: int, width: int) -> None:
        super().__init__()
        inputs = _PROPOSALS + _ADJUSTMENTS + copies.FEATURES + 2 + _LEAD_FEATURES
        self.sizes = [_PROPOSALS, _ADJUSTMENTS, 1, 1, len(LEVELS) - 1, 1, tokens.LEVELS, 1]
        self.step = Linear(inputs, width)
        self.state = Linear(state_width, 2 * width, bias=False)
        self.hidden = Linear(width, width)
        self.output = Linear(width, sum(self.sizes))
        self.output.weight.data.mul_(0.1)
        nn.init.zeros_(self.output.bias)
        levels = torch.tensor(LEVELS)
        self.gaps = nn.Buffer(torch.special.ndtri(levels).diff(), persistent=False)
        self.masses = nn.Buffer(levels.diff() / levels.diff().sum(), persistent=False)

    def forward(
        self,
        state: Tensor,
        copied: Copied,
        s: Summary,
        lags: Lags,
        leads: Tensor,
        extra: Tensor | None = None,
    ) -> Distribution:
        """`state` is (B, O, D) and `leads` (O, h). `extra` is added to the first hidden layer."""
        level, unit = s.levels[..., :1, None], s.unit[..., None, None]
        ahead = (leads.to(unit.dtype) + 1).unsqueeze(-1)

        def at_each_step(x: Tensor) -> Tensor:
            return ((x.unsqueeze(2) - level) / unit).expand(-1, -1, leads.shape[1], -1)

        levels, lowest = at_each_step(s.levels), at_each_step(s.lowest.unsqueeze(-1))
        proposals = torch.cat([copied.proposals.mT, levels, at_each_step(s.last.unsqueeze(-1))], -1)
        trends = s.slopes.unsqueeze(2) / unit * ahead
        adjustments = torch.cat([copied.adjustments.mT, trends], -1)
        # This is the last round's copy, moved by its mean error over the last season.
        reference = proposals[..., copies.PROPOSALS - 4, None].detach()
        amounts = [proposals.detach() - reference, adjustments.detach(), lowest - reference]
        features = [
            compress(torch.cat(amounts, -1)) / 1.5,
            copied.features.mT,
            (ahead / (1 + s.observations[..., None, None])).log() / 2 + 1,
            _lead_features(leads.to(unit.dtype), lags.period).expand(state.shape[0], -1, -1, -1),
        ]
        first, second = self.state(state).unsqueeze(2).chunk(2, -1)
        x = self.step(torch.cat(features, -1)) + first
        x = gelu(x if extra is None else x + extra)
        x = x + gelu(self.hidden(x) + second)
        outputs = self.output(x).to(unit.dtype).split(self.sizes, -1)
        choice, gates, free, log_width, log_gaps, bounded, to_levels, skew = outputs

        width = (2 * log_width).clamp(-_WIDEST, _WIDEST).exp()
        median = ((2 * choice).softmax(-1) * proposals).sum(-1, keepdim=True)
        median = median + (gates / 2 * adjustments).sum(-1, keepdim=True) + width.detach() * free
        offsets = pad((log_gaps.clamp(-_WIDEST, _WIDEST).exp() * self.gaps).cumsum(-1), (1, 0))
        quantiles = median + width * (offsets - offsets[..., _MEDIAN, None])
        # Counts and the like pile up at their lowest value, which quantiles must hit exactly.
        quantiles = quantiles + (4 * bounded - 2).sigmoid() * (lowest - quantiles).relu()

        # In lumpy demand all the quantiles may be zero, and the mean is near a long-run level.
        read = quantiles.detach() if self.holds_quantiles else quantiles
        between = ((read[..., 1:] + read[..., :-1]) / 2 * self.masses).sum(-1, keepdim=True)
        shares = (pad(2 * to_levels - 4, (0, 1))).softmax(-1)
        mean = (shares * torch.cat([levels, between], -1)).sum(-1, keepdim=True)
        mean = mean + (read[..., -3, None] - read[..., 2, None]) * skew / 8
        return Distribution(level + unit * quantiles, (level + unit * mean)[..., 0])
