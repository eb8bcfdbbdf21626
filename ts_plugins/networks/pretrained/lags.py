"""Where the pretrained network looks in a context. No weight depends on these tables.

Shapes in this package: T tokens, O origins, K candidate lags, h forecast steps, Q quantiles.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

# A token reads this many steps, and the trunk at most this many tokens.
PATCH, MOST_TOKENS = 24, 64
_SHORTEST_STRIDE = 6
# How many multiples of the first, second and third season are candidates for copying.
MULTIPLES = 14, 6, 4
# A candidate is matched against two seasons of the newest steps, within these bounds.
_MATCHED_STEPS = 16, 48
TRAITS = 4


def stride_for(period: int) -> int:
    """Steps between tokens: whole seasons, or an even part of a long one."""
    if period > PATCH:
        return round(period / math.ceil(period / PATCH))
    return period * math.ceil(_SHORTEST_STRIDE / period)


def delayed(x: Tensor, lag: int) -> Tensor:
    """(..., L) values as they were `lag` steps earlier, with gaps before their start."""
    L = x.shape[-1]
    return pad(x[..., : max(L - lag, 0)], (min(lag, L), 0), value=torch.nan)


def at(x: Tensor, steps: Tensor) -> Tensor:
    """(..., L) values at some `steps` of any shape. A negative step is a gap."""
    places = (steps + 1).clamp(min=0).flatten()
    padded = pad(x, (1, 0), value=torch.nan)
    return padded.gather(-1, places.expand(*x.shape[:-1], -1)).unflatten(-1, steps.shape)


class Lags(nn.Module):
    """The tokens and the candidate lags of a context with some seasons, the main one first."""

    ends: Tensor  # (T,), the step after each token's last
    patches: Tensor  # (T, PATCH), the steps that each token reads
    lags: Tensor  # (K,)
    traits: Tensor  # (K, TRAITS), what a candidate is known by
    of_season: Tensor  # (2, K), 1 for the multiples of the second and of the third season
    spans: Tensor  # (matched steps, 4), weights that average the last step, a few, a season and all

    def __init__(self, context: int, seasons: Sequence[float]) -> None:
        super().__init__()
        seasons = list(seasons[: len(MULTIPLES)]) or [1]
        # A season that is absent is as long as the context, so that it reads only gaps.
        self.period, self.second, self.third = [*map(round, seasons), context, context][:3]
        self.stride = stride_for(self.period)
        tokens = min(math.ceil(context / self.stride), MOST_TOKENS)

        multiples = [
            {round(k * season) for k in range(1, count + 1)}
            for season, count in zip(seasons, MULTIPLES, strict=False)
        ]
        lags = sorted(x for x in set().union(*multiples) if x <= context or x == self.period)
        second, third = [*multiples[1:], set(), set()][:2]
        traits = [
            (math.log(x / self.period) / 2 - 1, x == self.period, x in second, x in third)
            for x in lags
        ]
        matched = min(max(2 * self.period, _MATCHED_STEPS[0]), _MATCHED_STEPS[1])
        age = torch.arange(matched - 1, -1, -1)
        spans = age == 0, 0.6**age * (age < 12), age < max(self.period, self.stride), age >= 0
        ends = context - self.stride * torch.arange(tokens - 1, -1, -1)
        tables = {
            "ends": ends,
            "patches": ends.unsqueeze(1) - PATCH + torch.arange(PATCH),
            "lags": torch.tensor(lags),
            "traits": torch.tensor(traits),
            "of_season": torch.tensor(traits)[:, 2:].T.contiguous(),
            "spans": torch.stack(spans, 1),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)
