"""Attention over earlier seasons.

Each earlier season is a candidate forecast, shifted by its recent error. A small network weighs the
candidates by how well each has matched lately, so the pattern is read from the context and not
learned by heart. Here K counts the candidates, A the heads, and h the steps that are forecast.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._base import Shapes

# How many multiples of the main season are candidates, and how many of each other season.
MAIN_CANDIDATES, OTHER_CANDIDATES = 12, 8
HEADS = 2
# A candidate is judged on whole seasons that together have about this many steps.
_JUDGED_STEPS = 12
# Its latest errors are averaged with a half-life of one part in this many of those steps.
_LATELY = 8
# The scorer is told this many things about a candidate, and has this many hidden features.
_DESCRIPTORS, _SCORER_WIDTH = 12, 24
# Its last layer starts this much smaller than usual, so that the preferences below prevail.
_START_GAIN = 0.3
# Added to an error before its logarithm is taken, in units of the series' typical change.
_SMALL_ERROR = 0.1
# Keeps a mean over no observation finite.
_LEAST_WEIGHT = 1e-3
# What a candidate's logit loses where its value is a gap.
_GAP_PENALTY = 12
# At first, the heads prefer a good recent match this strongly, ...
_START_SHARPNESS = 1.0, 3.0
# ... and avoid candidates that stand apart, or whose covariates differ, this strongly.
_START_CONFORMITY, _START_LIKENESS = 0.3, 0.1
# The covariates' weights learn this much faster than other weights, since there are few of them.
_LIKENESS_PACE = 5
# A candidate's recent fit counts most in the first steps, and fades over about this many.
_FADING_STEPS = 8


def squash(x: Tensor) -> Tensor:
    """Nearly x up to 1 and like a square root beyond, so that no feature is overwhelming."""
    return x * (1 + x.abs() / 2).rsqrt()


def log_size(x: Tensor) -> Tensor:
    """The logarithm of a size that may be zero."""
    return (x + _SMALL_ERROR).log()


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


class Context(NamedTuple):
    """Windows with time as their last axis, in units of their typical change."""

    y: Tensor  # (B, C, L); a gap holds some finite value
    seen: Tensor  # (B, C, L), 1 where observed
    known: Tensor | None  # (B, L + H, F)
    unit: Tensor  # (B, C, 1), the typical change in window units
    seasonality: Tensor  # (B, C, 1), the logarithm of a step's change over a season's

    @property
    def last(self) -> Tensor:
        """(B, C, 1): the newest value."""
        return self.y[..., -1:]


class Attended(NamedTuple):
    """What the heads make of the earlier seasons."""

    corrections: Tensor  # (B, C, n, h): amounts that might be added to the forecast
    features: (
        Tensor  # (B, C, m, h): how the candidates matched, and how they and their covariates differ
    )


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
        self.sizes = 4 * HEADS + 1, 3 * HEADS + 3 + shapes.future  # These are `Attended`'s.
        last = nn.Linear(_SCORER_WIDTH, 3 * HEADS)
        last.weight.data.mul_(_START_GAIN)
        self.scorer = nn.Sequential(nn.Linear(_DESCRIPTORS, _SCORER_WIDTH), nn.GELU(), last)
        self.sharpness = nn.Parameter(torch.linspace(*_START_SHARPNESS, HEADS))
        self.likeness = nn.Parameter(torch.zeros(shapes.future, HEADS)) if shapes.future else None
        self.set_seasons([1])

    def set_seasons(self, seasons: Sequence[float]) -> None:
        """Choose the candidates. The first season is the main one, and fits in the context."""
        L, period = self.context, round(seasons[0])
        candidates = candidate_lags(seasons, L)
        lags, kinds = torch.tensor(list(candidates.items())).T
        leads, judged = (
            torch.tensor(self.leads),
            min(period * max(round(_JUDGED_STEPS / period), 1), L),
        )
        repeats = leads // lags[:, None] + 1  # A lag shorter than the lead is taken several times.
        back = torch.arange(L - judged, L) - lags[:, None]
        age = torch.arange(judged - 1, -1, -1)
        second = round(seasons[min(1, len(seasons) - 1)])
        traits = (lags / L).log() / 2 + 1, lags % second == 0, kinds > 1, lags == period
        tables = {
            "ahead": L + leads - repeats * lags[:, None],
            "repeats": repeats.float(),
            "back": back.clamp(min=0),
            "inside": (back >= 0).float(),
            "phases": judged - period + leads % period,
            # These average an error over the last step, the last few, and all that are judged.
            "smoothers": torch.stack(
                [age == 0, 0.5 ** (age / max(judged / _LATELY, 1)), age >= 0], 1
            ),
            "traits": torch.stack(traits, 1),
            "fading": 2 * (-leads / _FADING_STEPS).exp() - 1,
        }
        for name, table in tables.items():
            dtype = self.sharpness.dtype if table.is_floating_point() else table.dtype
            self.register_buffer(name, table.to(self.sharpness.device, dtype), persistent=False)

    def _recent_errors(self, y: Tensor, seen: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each candidate's errors (B, C, K, judged); their three means and the logarithms of four
        sizes; and the share of them that was observed (B, C, K, 1)."""
        judged = self.back.shape[1]
        both = _at(seen, self.back) * self.inside * seen[..., None, -judged:]
        errors = (y[..., None, -judged:] - _at(y, self.back)) * both
        counts = both @ self.smoothers
        per_count = 1 / counts.clamp(min=_LEAST_WEIGHT)
        means, sizes = (
            errors @ self.smoothers * per_count,
            errors.abs() @ self.smoothers * per_count,
        )
        scatter = _mean((errors - means[..., 2:]).abs(), both, -1)
        return errors, means, log_size(torch.cat([sizes, scatter], -1)), counts[..., 2:] / judged

    def forward(self, c: Context, forecast: Tensor, steps: Tensor) -> Attended:
        """`forecast` (B, C, 1, h) is the one so far, at some `steps` of the horizon."""
        y, seen, known, ahead = c.y, c.seen, c.known, self.ahead[:, steps]
        values, present = _at(y, ahead), _at(seen, ahead)
        errors, means, sizes, share = self._recent_errors(y, seen)
        shifted = values + means[..., 2:] * self.repeats[:, steps]
        apart = (shifted - _mean(shifted, present, -2)).abs()
        apart = apart / (_mean(apart, present, -2) + _SMALL_ERROR)

        relative = sizes - _mean(sizes, share, -2)
        traits = self.traits.expand(*share.shape[:-1], -1)
        description = [2 * relative, sizes[..., 2:], share, squash(means[..., 2:]), traits]
        scores = self.scorer(torch.cat(description, -1)).mT.unsqueeze(-1)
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
            distances = changes.abs() @ (_LIKENESS_PACE * self.likeness + _START_LIKENESS)
            logits = logits - distances.movedim(-1, 1).unsqueeze(1)
        weights = logits.softmax(-2)

        def mixed(x: Tensor) -> Tensor:
            return (weights * x.unsqueeze(-3)).sum(-2)

        mean, same_phase = mixed(shifted), mixed(errors[..., self.phases[steps]])
        judgements = torch.cat([means, sizes[..., 2:3]], -1).mT.unsqueeze(-3) @ weights
        last, lately, overall, size = judgements.unbind(-2)
        spread = (weights * (shifted.unsqueeze(-3) - mean.unsqueeze(-2)).abs()).sum(-2)
        corrections = [
            mean - forecast,
            mean - mixed(values),
            last - (lately + overall) / 2,
            same_phase - overall,
            (values[..., :1, :] - forecast) * present[..., :1, :],
        ]
        level = y[..., None, -self.back.shape[1] :].mean(-1, keepdim=True)
        outline = torch.cat([lately, mean[..., :1, :] - level, mean.diff(dim=-2)[..., :1, :]], -2)
        features = [log_size(spread), size, squash(outline), present.mean(-2, keepdim=True)]
        if changes is not None:
            features += [(weights[:, :, 0, ..., None] * changes.unsqueeze(1)).sum(2).mT]
        return Attended(torch.cat(corrections, -2), torch.cat(features, -2))
