"""How much less certain a forecast is where its inputs are missing.

A fit on the user's data seldom sees such windows, so a network cannot be left to learn it.
"""

import torch
from torch import Tensor

# A history shows its size after this many observations, and its pattern after this many seasons.
_ENOUGH, _ENOUGH_SEASONS = 8, 1.5
# After a gap of this many seasons, half of the series' deviation is added.
_GAP_SEASONS = 2
# A series without a season counts as having one of this many steps.
_SHORTEST_SEASON = 4


def _lacking(observed: Tensor, enough: float) -> Tensor:
    return (1 - observed.sum(1, keepdim=True) / min(enough, observed.shape[1])).clamp(min=0)


def size_unknown(observed: Tensor) -> Tensor:
    """(B, 1, C): from 0 to 1, how little (B, L, C) observations say of a series' deviation."""
    return _lacking(observed, _ENOUGH)


def pattern_unknown(observed: Tensor, period: int) -> Tensor:
    """The same for its pattern and its level, which needs enough observations and recent ones."""
    L, period = observed.shape[1], max(period, _SHORTEST_SEASON)
    ages = torch.arange(L - 1, -1, -1, device=observed.device).unsqueeze(1)
    gap = torch.where(observed, ages, L).amin(1, keepdim=True)
    stale = gap / (gap + _GAP_SEASONS * period)
    return _lacking(observed, _ENOUGH_SEASONS * period).maximum(stale)
