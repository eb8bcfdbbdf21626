"""A window's typical change. A trend or a strong season can make its deviation far larger."""

import torch
from torch import Tensor

from .normalisation import mean_change

# It is measured over this many main seasons, and at least this many steps.
_SEASONS, _FEWEST_CHANGES = 8, 64
# In window units: the change of one imagined observation, and the least typical change.
_PRIOR, _LEAST = 0.5, 0.01


def by_column(target: Tensor, observed: Tensor | None) -> tuple[Tensor, Tensor]:
    """(B, L, C) windows as (B, C, L) values, and the same shape with 1 where they are observed."""
    y = target.mT.contiguous()
    return y, torch.ones_like(y) if observed is None else observed.mT.to(y.dtype).contiguous()


def typical_change(y: Tensor, seen: Tensor, period: int) -> tuple[Tensor, Tensor]:
    """(B, C, 1): the geometric mean of the changes over a step and over a season, and the
    logarithm of their ratio."""
    reach = min(max(_SEASONS * period, _FEWEST_CHANGES), y.shape[-1])
    by_step, by_season = (
        mean_change(y[..., -reach:], seen[..., -reach:], lag, _PRIOR) for lag in (1, period)
    )
    return (by_step * by_season).sqrt().clamp(min=_LEAST), (by_step / by_season).log()
