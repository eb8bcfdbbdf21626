"""Attention over earlier seasons.

Each earlier season is a candidate forecast, shifted by its recent error. A small network weighs the
candidates by how well each has matched lately, so the pattern is read from the context and not
learned by heart. Here K counts the candidates, A the heads, and h the steps that are forecast.

For the lag k, whose errors y[s] - y[s - k] over the newest steps have the mean e_k:

    shifted_k[t] = y[t - r k] + r e_k, with the least r that reaches the context
    weight_k[t]  = softmax_k(lasting + early fading[t] + conformity apart[t] - mismatch - distance)
    copy[t]      = sum_k weight_k[t] shifted_k[t]

The scorer gives `lasting`, `early` and `conformity`. `apart` is a candidate's distance from the
others, `mismatch` the size of its errors, and `distance` that of its covariates from those at t.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._base import Shapes
from .features import SMALL_ERROR, Context, Layout, log_size, squash

# How many multiples of the main season are candidates, and how many of each other season.
MAIN_CANDIDATES, OTHER_CANDIDATES = 12, 8
HEADS = 2
# A candidate is matched against whole seasons that together have about this many steps.
_MATCHED_STEPS = 12
# Its latest errors are averaged with a half-life of one part in this many of those steps.
_LATELY = 8
# What the scorer is told about a candidate. Sizes are those of its last error, of its latest few,
# of all, and of their scatter; the means are over the first three of these.
_DESCRIPTION = Layout(relative_sizes=4, lasting_sizes=2, observed=1, mean_error=1, traits=4)
_SCORER_WIDTH = 24
# Its last layer starts this much smaller than usual, so that the preferences below prevail.
_START_GAIN = 0.3
# Keeps a mean over no observation finite.
_LEAST_WEIGHT = 1e-3
# What a candidate's logit loses where its value is a gap.
_GAP_PENALTY = 12
# At first, the heads prefer a good recent match this strongly, ...
_START_SHARPNESS = 1.0, 3.0
# ... and avoid candidates that stand apart, or whose covariates differ, this strongly.
_START_CONFORMITY, _START_LIKENESS = 0.3, 0.1
# The covariates' weights learn this much faster than other weights, since there are few of them.
_LIKENESS_RATE = 5
# A candidate's recent fit counts most in the first steps, and fades over about this many.
_FADING_STEPS = 8


def _at(x: Tensor, index: Tensor, dim: int = -1) -> Tensor:
    return x.index_select(dim, index.flatten()).unflatten(dim, index.shape)


def _mean(x: Tensor, weight: Tensor, dim: int) -> Tensor:
    weight = weight + _LEAST_WEIGHT
    return (x * weight).sum(dim, keepdim=True) / weight.sum(dim, keepdim=True)


def candidate_lags(seasons: Sequence[float], context: int) -> dict[int, int]:
    """Each candidate's lag, with the number of its season."""
    lags: dict[int, int] = {}
    for number, season in enumerate(seasons):
        for k in range(1, 1 + (OTHER_CANDIDATES if number else MAIN_CANDIDATES)):
            if round(k * season) < context:
                lags.setdefault(round(k * season), number)
    return lags or {min(round(seasons[0]), context): 0}


class Attended(NamedTuple):
    """What the heads make of the earlier seasons."""

    corrections: Tensor  # (B, C, n, h): amounts that might be added to the forecast
    features: Tensor  # (B, C, m, h): how the candidates matched, and how they differ


class SeasonalAttention(nn.Module):
    """Weighs the earlier seasons at each step. No weight depends on which seasons they are."""

    ahead: Tensor
    repeats: Tensor
    back: Tensor
    inside: Tensor
    phases: Tensor
    smoothers: Tensor
    traits: Tensor
    fading: Tensor

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self.context, self.leads = (
            shapes.context,
            range(shapes.shift, shapes.shift + shapes.horizon),
        )
        self.corrections = Layout(
            to_copy=HEADS, shift=HEADS, last_error=HEADS, phase_error=HEADS, to_last_season=1
        )
        self.features = Layout(
            spread=HEADS,
            error_size=HEADS,
            latest_errors=HEADS,
            shape=1,
            disagreement=HEADS - 1,
            present=1,
            covariate_changes=shapes.future,
        )
        last = nn.Linear(_SCORER_WIDTH, 3 * HEADS)
        last.weight.data.mul_(_START_GAIN)
        self.scorer = nn.Sequential(nn.Linear(_DESCRIPTION.width, _SCORER_WIDTH), nn.GELU(), last)
        self.sharpness = nn.Parameter(torch.linspace(*_START_SHARPNESS, HEADS))
        self.likeness = nn.Parameter(torch.zeros(shapes.future, HEADS)) if shapes.future else None
        self.set_seasons([1])

    def set_seasons(self, seasons: Sequence[float]) -> None:
        """Choose the candidates. The first season is the main one, and fits in the context."""
        L, period = self.context, round(seasons[0])
        candidates = candidate_lags(seasons, L)
        lags, kinds = torch.tensor(list(candidates.items())).T
        leads, matched = (
            torch.tensor(self.leads),
            min(period * max(round(_MATCHED_STEPS / period), 1), L),
        )
        repeats = leads // lags[:, None] + 1  # A lag shorter than the lead is taken several times.
        back = torch.arange(L - matched, L) - lags[:, None]
        age = torch.arange(matched - 1, -1, -1)
        second = round(seasons[min(1, len(seasons) - 1)])
        traits = (lags / L).log() / 2 + 1, lags % second == 0, kinds > 1, lags == period
        tables = {
            "ahead": L + leads - repeats * lags[:, None],
            "repeats": repeats.float(),
            "back": back.clamp(min=0),
            "inside": (back >= 0).float(),
            "phases": matched - period + leads % period,
            # These average an error over the last step, the last few, and all that are matched.
            "smoothers": torch.stack(
                [age == 0, 0.5 ** (age / max(matched / _LATELY, 1)), age >= 0], 1
            ),
            "traits": torch.stack(traits, 1),
            "fading": 2 * (-leads / _FADING_STEPS).exp() - 1,
        }
        for name, table in tables.items():
            dtype = self.sharpness.dtype if table.is_floating_point() else table.dtype
            self.register_buffer(name, table.to(self.sharpness.device, dtype), persistent=False)

    def _recent_errors(self, y: Tensor, seen: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each candidate's errors (B, C, K, matched); their three means and the logarithms of four
        sizes; and the share of them that was observed (B, C, K, 1)."""
        matched = self.back.shape[1]
        both = _at(seen, self.back) * self.inside * seen[..., None, -matched:]
        errors = (y[..., None, -matched:] - _at(y, self.back)) * both
        counts = both @ self.smoothers
        per_count = 1 / counts.clamp(min=_LEAST_WEIGHT)
        means, sizes = (
            errors @ self.smoothers * per_count,
            errors.abs() @ self.smoothers * per_count,
        )
        scatter = _mean((errors - means[..., 2:]).abs(), both, -1)
        return errors, means, log_size(torch.cat([sizes, scatter], -1)), counts[..., 2:] / matched

    def forward(self, c: Context, forecast: Tensor, steps: Tensor) -> Attended:
        """`forecast` (B, C, 1, h) is the one so far, at some `steps` of the horizon."""
        y, seen, known, ahead = c.y, c.seen, c.known, self.ahead[:, steps]
        values, present = _at(y, ahead), _at(seen, ahead)
        errors, means, sizes, share = self._recent_errors(y, seen)
        shifted = values + means[..., 2:] * self.repeats[:, steps]
        apart = (shifted - _mean(shifted, present, -2)).abs()
        apart = apart / (_mean(apart, present, -2) + SMALL_ERROR)

        relative = sizes - _mean(sizes, share, -2)
        traits = self.traits.expand(*share.shape[:-1], -1)
        description = _DESCRIPTION.join(
            -1,
            relative_sizes=2 * relative,
            lasting_sizes=sizes[..., 2:],
            observed=share,
            mean_error=squash(means[..., 2:]),
            traits=traits,
        )
        scores = self.scorer(description).mT.unsqueeze(-1)
        lasting, early, conformity = scores.chunk(3, -3)  # Each is (B, C, A, K, 1).
        mismatch = relative[..., 2:].mean(-1, keepdim=True).unsqueeze(-3)
        logits = (
            lasting
            - self.sharpness[:, None, None] * mismatch
            + early * self.fading[steps]
            + (conformity - _START_CONFORMITY) * apart.unsqueeze(-3)
            + _GAP_PENALTY * (present - 1).unsqueeze(-3)
        )
        changes = None
        if known is not None and self.likeness is not None:
            changes = known[:, None, self.context + steps] - _at(known, ahead, 1)  # (B, K, h, F)
            distances = changes.abs() @ (_LIKENESS_RATE * self.likeness + _START_LIKENESS)
            logits = logits - distances.movedim(-1, 1).unsqueeze(1)
        weights = logits.softmax(-2)

        def mixed(x: Tensor) -> Tensor:
            return (weights * x.unsqueeze(-3)).sum(-2)

        mean, same_phase = mixed(shifted), mixed(errors[..., self.phases[steps]])
        summaries = torch.cat([means, sizes[..., 2:3]], -1).mT.unsqueeze(-3) @ weights
        last, lately, overall, size = summaries.unbind(-2)
        spread = (weights * (shifted.unsqueeze(-3) - mean.unsqueeze(-2)).abs()).sum(-2)
        corrections = self.corrections.join(
            -2,
            to_copy=mean - forecast,
            shift=mean - mixed(values),
            last_error=last - (lately + overall) / 2,
            phase_error=same_phase - overall,
            to_last_season=(values[..., :1, :] - forecast) * present[..., :1, :],
        )
        level = y[..., None, -self.back.shape[1] :].mean(-1, keepdim=True)
        if changes is not None:
            changes = (weights[:, :, 0, ..., None] * changes.unsqueeze(1)).sum(2).mT
        features = self.features.join(
            -2,
            spread=log_size(spread),
            error_size=size,
            latest_errors=squash(lately),
            shape=squash(mean[..., :1, :] - level),
            disagreement=squash(mean.diff(dim=-2)),
            present=present.mean(-2, keepdim=True),
            covariate_changes=changes,
        )
        return Attended(corrections, features)
