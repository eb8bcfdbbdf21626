"""Wild values, such as glitches and sentinels, which would wreck a window's mean and deviation.

A value is wild if a wide gap parts it from the rest of its series, and nothing explains it. A surge
that builds up and a heavy tail have no such gap, so they are left for the networks to read.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

# Wild values lie this many times as far from the median as the rest do, for each distinct one. So a
# sentinel may repeat, while many large values of different sizes are part of the series.
GAP = 4
# Any series may stray this many of its running changes from its median.
LEAST_REACH = 3.0
# One value in this many may be wild, on each side.
_ONE_IN = 4
# A series that mostly rests at its median has few orders to show how large they come, so its usual
# distance is up to this many times larger.
_LUMPY = 4
# A covariate is unusual this many deviations from its mean.
_UNUSUAL = 2


def _sides(y: Tensor, usual: Tensor) -> Tensor:
    """(B, T, C): 1 above a wide gap, -1 below one, and else 0."""
    count = (~y.isnan()).sum(1, keepdim=True)
    ordered = torch.where(y.isnan(), torch.inf, y).sort(1).values
    median = ordered.gather(1, ((count - 1) // 2).clamp(min=0))
    most = count // _ONE_IN
    ranks = torch.arange(y.shape[1] // _ONE_IN + 2, device=y.device).unsqueeze(1)
    above = ordered.gather(1, (count - 1 - ranks.minimum(most)).clamp(min=0)) - median
    below = median - ordered.gather(1, ranks.minimum(most))
    idle = (y == median).sum(1, keepdim=True) / count.clamp(min=1)
    usual = usual * (1 + _LUMPY * idle * idle)
    bulk = above[:, -1:].maximum(below[:, -1:]).maximum(usual)

    def nearest_wild(distances: Tensor) -> Tensor:
        outer, inner = distances[:, :-1], distances[:, 1:]
        parted = outer > GAP * (outer > inner).to(y.dtype).cumsum(1) * inner.maximum(bulk)
        return torch.where(parted & (outer > inner), outer, torch.inf).amin(1, keepdim=True)

    distance = y - median
    return (distance >= nearest_wild(above)).float() - (-distance >= nearest_wild(below)).float()


def _recurs(sides: Tensor, seen: Tensor, season: float) -> Tensor:
    """Where most of the four nearest values of the same phase lie beyond the same gap.

    A few sentinels may meet by chance, so that must hold for most of the values beyond it.
    """
    T, votes = sides.shape[1], torch.zeros_like(sides)
    reach = round(2 * season)
    padded_sides, padded_seen = (pad(x, (0, 0, reach, reach)) for x in (sides, seen))
    for cycles in (-2, -1, 1, 2):
        start = reach + round(cycles * season)
        agrees = (padded_sides[:, start : start + T] == sides).float()
        votes = votes + padded_seen[:, start : start + T] * (2 * agrees - 1)
    recurs = votes > 0
    above, below = ((sides == side) * (2 * recurs.float() - 1) for side in (1, -1))
    return recurs & (torch.where(sides > 0, above.sum(1, True), below.sum(1, True)) > 0)


def _goes_with(sides: Tensor, seen: Tensor, covariates: Tensor, lone: bool) -> Tensor:
    """Where a covariate is unusual, and mostly comes with a value beyond the gap when it is."""
    unusual = torch.cat([covariates > _UNUSUAL, covariates < -_UNUSUAL], -1).float()
    votes = unusual.mT @ (2 * sides.abs() - seen)  # (B, 2K, C). A value votes for itself too.
    return unusual @ (votes > 1 - lone).float() > 0


def wild_values(
    y: Tensor,
    usual: Tensor,
    seasons: Sequence[float] = (),
    covariates: Tensor | None = None,
    whole: bool = False,
    ends: bool = True,
) -> Tensor:
    """Where (B, T, C) values with gaps are wild.

    Values within the `usual` (B, 1, C) distance of the median count as part of the rest, and the
    (B, T, K) `covariates` are standardised. In a `whole` series, a covariate that is unusual only
    once explains its value, since no other occasion speaks against that. Where a series `ends` at
    an origin, several that last up to it may be a change that goes on.
    """
    sides, seen = _sides(y, usual), (~y.isnan()).float()
    wild = sides != 0
    if ends:
        tame = (seen - sides.abs()).cumsum(1)
        lasting = wild & (tame == tame[:, -1:])
        wild = wild & ~(lasting & (lasting.sum(1, keepdim=True) > 1))
    for season in seasons:
        if season > 1:
            wild = wild & ~_recurs(sides, seen, season)
    return wild if covariates is None else wild & ~_goes_with(sides, seen, covariates, whole)
