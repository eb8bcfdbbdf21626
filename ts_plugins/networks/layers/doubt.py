"""How much less certain a forecast is where its inputs are missing.

Training seldom sees such windows, so a network cannot be left to learn it.
"""

import torch
from torch import Tensor

# A series covers about this many of its deviations.
DEVIATIONS_A_RANGE = 4
# A history shows its size after this many observations, and its pattern after this many seasons.
_ENOUGH, _ENOUGH_SEASONS = 8, 1.5
# After an outage of this many seasons, the doubt is half of the series' deviation.
_OUTAGE_SEASONS = 2
# A series without a season counts as having one of this many steps.
_SHORTEST_SEASON = 4


def doubt(
    observed: Tensor, span: Tensor, usual: Tensor, period: int, unknown: Tensor | None
) -> Tensor:
    """(B, 1, C): a deviation to add to that of the errors, in the data's units.

    `observed` (B, L, C) marks the context's observations. `span` and `usual` (B, 1, C) are the
    series' own range and the deviation that other series suggest for it. `unknown` (B, 1, 1) is the
    share of the future covariates that are missing at every step of the horizon.
    """
    L, period = observed.shape[1], max(period, _SHORTEST_SEASON)
    count = observed.sum(1, keepdim=True)
    ages = torch.arange(L - 1, -1, -1, device=observed.device).unsqueeze(1)
    outage = torch.where(observed, ages, L).amin(1, keepdim=True)

    def lacking(enough: float) -> Tensor:
        return (1 - count / min(enough, L)).clamp(min=0)

    thin = lacking(max(_ENOUGH, _ENOUGH_SEASONS * period))
    stale = outage / (outage + _OUTAGE_SEASONS * period)
    share = thin.maximum(stale) if unknown is None else thin.maximum(stale).maximum(unknown.sqrt())
    # A new series has not shown its range yet. One whose observations lie far back has.
    borrowed = lacking(_ENOUGH) * usual * (outage <= L // 2)
    return (share * span / DEVIATIONS_A_RANGE).maximum(borrowed)
