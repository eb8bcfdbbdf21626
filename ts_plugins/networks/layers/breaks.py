"""What in a context would mislead a forecast: a lone wild value, and a level that has ended."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

# A covariate this many deviations from its mean may explain any value of a target, ...
_UNUSUAL = 3
# ... and one that moves by this many may explain a jump.
_MOVED = 2
# A jump is a change this many times the context's mean change, ...
JUMP = 6.0
# ... after which the series has stayed away for at least this many steps.
_LASTING = 3


def outliers(
    x: Tensor, bounds: Tensor, seasons: Sequence[float], covariates: Tensor | None
) -> Tensor:
    """Where (B, T, C) values pass their (B, 2, C) bounds, with nothing to explain it.

    The same excess one season away explains it, and so does an unusual value among the standardised
    (B, T, K) `covariates`.
    """
    side = (x > bounds[:, 1:]).int() - (x < bounds[:, :1]).int()
    wild = side != 0
    for lag in {round(season) for season in seasons if round(season) < x.shape[1]}:
        new = (side[:, lag:] != side[:, :-lag]).int()
        wild = wild & (pad(new, (0, 0, lag, 0), value=1) * pad(new, (0, 0, 0, lag), value=1) > 0)
    if covariates is not None:
        wild = wild & (covariates.abs().amax(-1, keepdim=True) < _UNUSUAL)
    return wild


def at_newest_level(x: Tensor, least: Tensor, period: int, covariates: Tensor | None) -> Tensor:
    """(B, T, C): what to add to values with gaps, to move those before a lasting jump to the level
    after it.

    A jump lasts if no later value is within the range of the earlier ones. It must be `least` times
    the mean change, and none of the standardised (B, T, K) `covariates` may move with it.
    """

    def change(x: Tensor, lag: int) -> Tensor:
        return x - pad(x, (0, 0, lag, 0), value=torch.nan)[:, : x.shape[1]]

    def mean(x: Tensor, among: Tensor) -> Tensor:
        return torch.where(among, x, 0).sum(1, keepdim=True) / among.sum(1, keepdim=True)

    def highest(x: Tensor, among: Tensor) -> Tensor:
        return torch.where(among, x, -torch.inf).amax(1, keepdim=True)

    changes, seen = change(x, 1), ~x.isnan()
    known, steps = ~changes.isnan(), torch.arange(x.shape[1], device=x.device).unsqueeze(1)
    at = torch.where(known, changes.abs(), 0).argmax(1, keepdim=True)
    jump, before = changes.gather(1, at), steps < at
    upwards = x * jump.sign()
    lasts = -highest(-upwards, seen & ~before) > highest(upwards, seen & before)
    lasts = lasts & ((seen & ~before).sum(1, keepdim=True) >= _LASTING)
    lasts = lasts & (jump.abs() > least * mean(changes.abs(), known & (steps != at)))
    if covariates is not None:
        moves = change(covariates, 1)[:, 1:].abs().amax(-1, keepdim=True)
        lasts = lasts & (pad(moves, (0, 0, 1, 0)).expand_as(x).gather(1, at) < _MOVED)
    # Changes over a whole season tell the jump apart from the pattern, where there are any.
    by_season = change(x, period)
    size = mean(by_season, ~by_season.isnan() & ~before & (steps < at + period))
    return torch.where(lasts & before, torch.where(size.isnan(), jump, size), 0)
