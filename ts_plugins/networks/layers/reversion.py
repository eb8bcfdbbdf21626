"""How a series returns to its mean, which a network cannot know from a window that it centres."""

import torch
from torch import Tensor, nn

from .normalisation import reciprocal

# Distances are cut off at this many units, so that a few windows cannot decide.
_CUT = 5
# The prior counts like this distance in each window. It is zero once the horizons' mean squared
# distance from the series' mean is one part in this many.
_PRIOR_DISTANCE, _STILL = 0.1, 4


def _mean_season(context: Tensor, period: int) -> Tensor:
    """(B, period, C), of (B, L, C) contexts with gaps. It starts at the next step's phase."""
    return context[:, context.shape[1] % period :].unflatten(1, (-1, period)).nanmean(1)


def level_of(context: Tensor, period: int) -> Tensor:
    """(B, 1, C): the mean of the contexts' mean season."""
    return _mean_season(context, period).nanmean(1, keepdim=True)


def profile_of(context: Tensor, period: int) -> Tensor:
    """(B, period, C): that season less its mean, or NaN if it has a gap."""
    season = _mean_season(context, period)
    return season - season.mean(1, keepdim=True)


class Reversion(nn.Module):
    """The `share` of a context's distance from its series' mean that the next chunk loses.

    It is near 1 for stationary data, and 0 for a trend or a random walk.
    """

    share: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.share = nn.Buffer(torch.zeros(columns))

    def initialise(self, level: Tensor, horizons: Tensor, mean: Tensor, unit: Tensor) -> None:
        """By regression on (n, H, C) horizons. The others are (n, 1, C)."""
        moves = level - horizons.nanmean(1, keepdim=True), level - mean
        lost, raised = ((x * reciprocal(unit)).clamp(-_CUT, _CUT) for x in moves)
        known = lost.isfinite()
        # Levels that hardly moved say little, but a series whose horizons stay put is stationary.
        prior = (1 - _STILL * (lost - raised).square().nanmean(0)).clamp(min=0)
        raised = raised.where(known, torch.nan)
        raised = raised - raised.nanmean(0)  # This allows for a trend.
        weight = _PRIOR_DISTANCE**2 * known.sum(0)
        share = ((lost * raised).nansum(0) + weight * prior) / (raised.square().nansum(0) + weight)
        self.share.copy_(share[0].nan_to_num().clamp(0, 1))
