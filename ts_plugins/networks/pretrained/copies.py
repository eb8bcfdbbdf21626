"""Attention that copies the raw values of earlier seasons, as Autoformer aggregates periods."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from ..layers.routes import Linear
from .lags import TRAITS, Lags, at, delayed
from .tokens import Tokens, compress, log_size

# The second round of attention knows how far each candidate is from the result of the first.
ROUNDS = 2
# A copy is proposed as it is, moved by each of five means of its errors, and with a drift.
PROPOSALS, ADJUSTMENTS, FEATURES = 7 * ROUNDS, 9, 3 * ROUNDS + 5
_WIDTH = 32
# The robust mean cuts errors off at this many typical changes.
_CUT = 2
# The change over the second season is averaged at the same phase of this many main seasons.
_PHASES = 4
_GAP_PENALTY = 30
_TINY = 1e-3


class Copied(NamedTuple):
    """Each is (B, O, n, h), and values are in typical changes from the newest level."""

    proposals: Tensor  # forecasts
    adjustments: Tensor  # amounts that might be added to a forecast
    features: Tensor


class Match(NamedTuple):
    """How each candidate has done over the newest steps. Each is (B, O, K, n)."""

    errors: Tensor  # the mean over the last step, a few, a season and all; and the robust mean
    size: Tensor  # the logarithm of the errors' size over a season
    level: Tensor  # the mean of the candidate's own values
    growth: Tensor  # by how much the pattern has grown since
    turn: Tensor  # the last error less the one before
    description: Tensor


def _mean(x: Tensor, weight: Tensor, dim: int) -> Tensor:
    return (x * weight).sum(dim, keepdim=True) / (weight.sum(dim, keepdim=True) + _TINY)


def _match(recent: Tensor, earlier: Tensor, lags: Lags) -> Match:
    """From the newest steps (B, O, 1, n), and the same steps at each lag (B, O, K, n)."""
    errors = recent - earlier
    both, errors = 1 - errors.isnan().to(errors.dtype), errors.nan_to_num()
    counts, sums, sizes = (x @ lags.spans for x in (both, errors, errors.abs()))
    per_count = 1 / (counts + _TINY)
    # A span without an observation falls back on the longest.
    means, sizes = ((x + _TINY * (x * per_count)[..., 3:]) * per_count for x in (sums, sizes))

    def average(x: Tensor) -> Tensor:
        return x.sum(-1, keepdim=True) * per_count[..., 3:]

    earlier = earlier.nan_to_num()
    level = average(earlier * both)
    pattern = (earlier - level) * both
    growth = (average(errors * pattern) / (average(pattern * pattern) + 1)).clamp(-1, 2)
    scatter = average((errors - means[..., 3:]).abs() * both)
    robust = average(errors.clamp(-_CUT, _CUT))

    share, sizes = counts[..., 3:] / len(lags.spans), log_size(torch.cat([sizes, scatter], -1))
    relative = (sizes - _mean(sizes, share, -2)) * (share > 0)
    traits = lags.traits.expand(*share.shape[:-1], -1)
    description = [2 * relative, sizes[..., 3:], compress(means) / 2, share, growth, traits]
    means, turn = torch.cat([means, robust], -1), errors[..., -2:].diff() * both[..., -2:-1]
    return Match(means, sizes[..., 2:3], level, growth, turn, torch.cat(description, -1))


class Copies(nn.Module):
    """Weighs the candidates at each step, by how they have matched and by the trunk's state."""

    def __init__(self, state_width: int) -> None:
        super().__init__()
        self.describe = Linear(13 + TRAITS, _WIDTH)
        self.state = Linear(state_width, _WIDTH, bias=False)
        self.score = Linear(_WIDTH, 5 * ROUNDS)
        self.score.weight.data.mul_(0.3)

    def forward(
        self,
        y: Tensor,
        effect: Tensor | None,
        tokens: Tokens,
        state: Tensor,
        lags: Lags,
        leads: Tensor,
        effect_ahead: Tensor | None,
    ) -> Copied:
        """`y` and `effect` are (B, L), `state` (B, O, D), `leads` (O, h) count from zero, and
        `effect_ahead` (B, O, h) is at those."""
        s = tokens.summary.newest(state.shape[1])
        origins, lag = lags.ends[-state.shape[1] :, None, None], lags.lags.unsqueeze(1)
        level, per_unit = s.levels[..., :1, None], 1 / s.unit[..., None, None]

        def scaled(x: Tensor) -> Tensor:
            return x * per_unit

        newest = origins - len(lags.spans) + torch.arange(len(lags.spans), device=y.device)
        match = _match(scaled(at(y, newest) - level), scaled(at(y, newest - lag) - level), lags)
        hidden = gelu(self.describe(match.description) + self.state(state).unsqueeze(2))
        scores = self.score(hidden).unsqueeze(-1).unbind(-2)  # Each is (B, O, K, 1).

        # A lag that is shorter than the lead is taken several times.
        leads = leads.unsqueeze(1)
        repeats = leads // lag + 1
        steps = origins + leads - repeats * lag  # (O, K, h)
        values = at(y, steps) - level
        values, present = scaled(values.nan_to_num()), 1 - values.isnan().to(y.dtype)
        surprise = (scaled(at(tokens.surprise, steps).nan_to_num()) + 1).log()
        fading = 2 / (1 + leads / lags.stride) - 1
        unlike = None
        if effect is not None and effect_ahead is not None:
            unlike = scaled(effect_ahead.unsqueeze(2) - at(effect, steps).nan_to_num())

        proposals, features, errors = [], [], torch.cat([match.errors, match.size], -1).mT
        moved, drift = values + match.errors[..., 2:3], match.errors[..., 3:4] * repeats
        apart, absent = repeats.to(y.dtype).log(), _GAP_PENALTY * (present - 1)
        for first in range(0, len(scores), 5):
            lasting, early, by_surprise, by_distance, by_effect = scores[first : first + 5]
            logits = 2 * lasting + early * fading + by_surprise * surprise + by_distance * apart
            if unlike is not None:
                logits = logits + by_effect * (unlike.abs() + 1).log()
            weights = (logits + absent).softmax(2)
            copy = (weights * values).sum(2, keepdim=True)
            means, size = (errors @ weights).split([5, 1], 2)
            distance = (moved - (copy + means[:, :, 2:3])).detach().abs()
            apart = (distance + 1).log()
            proposals += [copy, copy + means, copy + (weights * drift).sum(2, keepdim=True)]
            features += [size, log_size((weights * distance).sum(2, keepdim=True))]
            features += [(weights * surprise).sum(2, keepdim=True)]

        def mixed(x: Tensor) -> Tensor:
            return (weights * x).sum(2, keepdim=True)

        # The step after the newest is not known, so the newest step has no curvature.
        curvature = (delayed(y, 1) + pad(y[:, 1:], (0, 1), value=torch.nan)) / 2 - y
        curvature = at(curvature, torch.where(steps < origins - 1, steps, -1)).nan_to_num()
        anomalies = at(tokens.anomaly, steps)
        known, anomalies = 1 - anomalies.isnan().to(y.dtype), scaled(anomalies.nan_to_num())
        counts = lags.of_season @ known
        echo, size = (lags.of_season @ x / (counts + _TINY) for x in (anomalies, anomalies.abs()))
        # What a copy missed at the same phase of the last season, it may miss again.
        phase = origins - lags.period + leads % lags.period
        missed = scaled((at(y, phase) - at(y, phase - lag)).nan_to_num()) - match.errors[..., 2:3]
        phases = phase - lags.period * torch.arange(_PHASES, device=y.device).unsqueeze(1)
        moves = at(y, phases) - at(y, phases - lags.second)
        lately = scaled(_mean(moves.nan_to_num(), 1 - moves.isnan().to(y.dtype), 2))
        adjustments = [
            mixed(match.growth * (values - match.level)),
            scaled(mixed(curvature)),
            mixed(missed),
            scaled(at(tokens.anomaly, phase).nan_to_num()),
            lately,
            mixed(match.turn),
            echo,
            torch.zeros_like(copy) if unlike is None else mixed(unlike),
        ]
        features += [log_size(size - echo.abs()), (counts + 1).log(), mixed(present)]
        return Copied(*(torch.cat(x, 2) for x in (proposals, adjustments, features)))
