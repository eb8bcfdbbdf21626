"""From a series to tokens. Each token depends only on the steps up to its end, and on no unit."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .lags import PATCH, Lags, at, delayed

# The typical change is measured over this many tokens.
_RECENT_TOKENS = 10
# Levels are means of these numbers of seasons, and slopes of these numbers of seasonal changes.
_LEVEL_SEASONS, _SLOPE_SEASONS = (1, 3, 12, 4096), (1, 4, 4096)
# A series without a season counts as having one of this many steps.
_SHORTEST_SEASON = 4
# The least unit: a share of the mean change, and a share of the window's deviation.
_LEAST_SHARE, _LEAST_UNIT = 2e-3, 1e-6
LEVELS, SLOPES = len(_LEVEL_SEASONS), len(_SLOPE_SEASONS)
FEATURES = 10 * PATCH + 36


def compress(x: Tensor) -> Tensor:
    """Nearly x up to 2 and like a logarithm beyond: 2 asinh(x / 2), in vectorised operations."""
    half = x / 2
    sign = torch.where(x < 0, -2.0, 2.0)
    return sign * (half * sign / 2 + (half * half + 1).sqrt()).log()


def log_size(x: Tensor) -> Tensor:
    """The logarithm of a size, in typical changes, that may be zero."""
    return (x + 0.1).log()


class Summary(NamedTuple):
    """What is known of a series at the end of each token. All but `unit` are in its own units."""

    unit: Tensor  # (B, T), the typical change
    change: Tensor  # (B, T), the mean absolute change from step to step, over the whole history
    last: Tensor  # (B, T), the newest observation
    lowest: Tensor  # (B, T)
    observations: Tensor  # (B, T), their number
    levels: Tensor  # (B, T, LEVELS)
    slopes: Tensor  # (B, T, SLOPES), by step

    def newest(self, tokens: int) -> Summary:
        """The same at only the newest tokens."""
        return Summary(*(x[:, -tokens:] for x in self))


class Tokens(NamedTuple):
    """A batch of series as the trunk and the head read it."""

    features: Tensor  # (B, T, FEATURES)
    empty: Tensor  # (B, T), True where a token has no observation
    summary: Summary
    anomaly: Tensor  # (B, L), each value less the median of the three seasons before it
    surprise: Tensor  # (B, L), the size of that, or of the change over the second season if less


class _Trailing:
    """Means of the observed values among the steps before each token's end."""

    def __init__(self, x: Tensor, ends: Tensor) -> None:
        both = torch.stack([x.nan_to_num(), 1 - x.isnan().to(x.dtype)])
        self.totals, self.ends = pad(both.cumsum(-1), (1, 0)), ends

    def sums(self, steps: int | None = None) -> Tensor:
        """(2, ..., T): the sum and the count of so many steps, or of all."""
        totals = self.totals.index_select(-1, self.ends)
        if steps is None:
            return totals
        return totals - self.totals.index_select(-1, (self.ends - steps).clamp(min=0))

    def mean(self, steps: int | None, prior: Tensor | float, weight: float = 1e-3) -> Tensor:
        """(..., T), where the `prior` counts as `weight` observations."""
        total, count = self.sums(steps)
        return (total + weight * prior) / (count + weight)


def _either(x: Tensor, other: Tensor) -> Tensor:
    return torch.where(x.isnan(), other, x)


def _seasonal_median(y: Tensor, period: int) -> Tensor:
    a, b, c = (delayed(y, k * period) for k in (1, 2, 3))
    a = _either(a, _either(b, c))
    b, c = _either(b, a), _either(c, a)
    return a.minimum(b).maximum(a.maximum(b).minimum(c))


def _held(y: Tensor) -> Tensor:
    """Each gap filled with the last observation before it."""
    steps = torch.arange(y.shape[-1], device=y.device)
    return y.gather(-1, torch.where(y.isnan(), 0, steps).cummax(-1).values)


def _summary(y: Tensor, held: Tensor, changes: Tensor, lags: Lags) -> tuple[Summary, Tensor]:
    """`changes` (B, 3, L) are over a step, the main season and the second. Also gives the
    logarithms (B, T, 9) of their sizes over the unit."""
    sizes = changes.detach().abs()
    plain, roots = _Trailing(sizes, lags.ends), _Trailing(sizes.sqrt(), lags.ends)
    change = plain.mean(None, 0)[:, :1]
    recent = _RECENT_TOKENS * lags.stride
    # The squared mean of square roots hardly notices a few large changes.
    lasting = roots.mean(None, change.sqrt(), 1)
    robust, mean = roots.mean(recent, lasting, 1).square(), plain.mean(recent, change, 1)
    least = _LEAST_SHARE * change[:, 0] + _LEAST_UNIT
    by_step, by_season, by_second = (robust + least.unsqueeze(1)).unbind(1)
    unit = by_step**0.3 * by_season**0.4 * by_season.minimum(by_second) ** 0.3 + 0.05 * mean[:, 1]
    ratios = torch.cat([robust, lasting.square(), mean], 1) / unit.unsqueeze(1)

    season = lags.period * math.ceil(_SHORTEST_SEASON / lags.period)
    last, values = at(held, lags.ends - 1).nan_to_num(), _Trailing(y, lags.ends)
    drifts = _Trailing(changes[:, 1] / lags.period, lags.ends)
    levels = torch.stack([values.mean(k * season, last) for k in _LEVEL_SEASONS], -1)
    slopes = torch.stack([drifts.mean(k * season, 0) for k in _SLOPE_SEASONS], -1)
    lowest = -at((-y).nan_to_num(-torch.inf).cummax(-1).values, lags.ends - 1)
    count = values.sums()[1]
    lowest = torch.where(count > 0, lowest, last)
    return Summary(unit, change[:, 0], last, lowest, count, levels, slopes), log_size(ratios).mT


def read(y: Tensor, effect: Tensor | None, lags: Lags) -> Tokens:
    """`y` (B, L) has NaN for gaps, and the covariates' `effect` (B, L) is already taken out."""
    held = _held(y)
    changes = [y - delayed(held, 1), y - delayed(y, lags.period), y - delayed(y, lags.second)]
    anomaly = y - _seasonal_median(y, lags.period)
    s, sizes = _summary(y, held, torch.stack(changes, 1), lags)
    unit = s.unit.unsqueeze(-1)

    moved = torch.zeros_like(y) if effect is None else effect - delayed(effect, lags.period)
    echoes = delayed(anomaly, lags.second), delayed(anomaly, lags.third), moved
    patches = at(torch.stack([*changes, anomaly, *echoes], 1), lags.patches).transpose(1, 2)
    present = 1 - patches.isnan().to(y.dtype)  # (B, T, 7, PATCH)
    patches = compress(patches.nan_to_num() / unit.unsqueeze(-1))
    counts = present.sum(-1)
    per_count = 1 / counts.clamp(min=1)
    typical = patches.abs().sum(-1) * per_count
    # Whether an anomaly comes again a season later, and whether it follows the covariates.
    agreement = (patches[:, :, 3:4] * patches[:, :, 4:]).sum(-1) * per_count[..., 4:]

    values = at(y, lags.patches)
    seen = 1 - values.isnan().to(y.dtype)
    centred = (values - s.levels[..., :1]).nan_to_num()
    spread = centred.abs().sum(-1, keepdim=True) / seen.sum(-1, keepdim=True).clamp(min=1) + unit
    at_lowest = (values <= s.lowest.unsqueeze(-1)).to(y.dtype)
    anchors = torch.cat([s.levels[..., 1:], s.lowest.unsqueeze(-1), s.last.unsqueeze(-1)], -1)
    features = [
        *(patches.flatten(2) / 1.5, compress(centred / spread), 1 - seen, at_lowest),
        *(log_size(typical), compress(agreement), counts[..., 1::2] / PATCH, sizes),
        compress((anchors - s.levels[..., :1]) / unit) / 2,
        compress(s.slopes * lags.stride / unit),
        (spread / unit).log(),
        log_size(s.change.unsqueeze(-1) / unit),
        (1 + s.observations.unsqueeze(-1)).log() / 2 - 2,
        torch.full_like(unit, math.log(lags.period) / 2 - 1),
        torch.full_like(unit, lags.period == 1),
        torch.full_like(unit, lags.stride / PATCH),
    ]
    surprise = _either(anomaly.abs().minimum(changes[2].abs()), anomaly.abs()).detach()
    return Tokens(torch.cat(features, -1), seen.sum(-1) == 0, s, anomaly, surprise)
