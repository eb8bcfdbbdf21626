"""From raw windows to a network's inputs, by the statistics that a fit has set."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ._base import Inputs, Shapes, join
from ._surround_config import SurroundConfig
from .layers import breaks
from .layers.doubt import doubt
from .layers.normalisation import Standardiser, bridge, moments, newest, reciprocal

# A window's deviation is floored at this share of a typical training window's, ...
_FLOOR = 0.1
# ... or, if that is lower, at this share of the usual range of its own series.
_RANGE_FLOOR = 0.03
# `quietness` tells windows apart down to this share of the typical one's.
_LEAST_QUIETNESS = 0.3
# Bridged gaps count this much in a window's statistics, so that an empty window still has some.
_GAP_WEIGHT = 1e-6


class Normaliser(nn.Module):
    """Holds the training statistics.

    A window's units come from its `recent` steps, and its gaps are bridged over the `linear_reach`.
    """

    typical_deviation: Tensor
    typical_variation: Tensor
    least_range: Tensor
    was_negative: Tensor
    counts: Tensor
    gap_weight: Tensor
    least_jump: Tensor
    doubt_weight: Tensor

    def __init__(
        self, shapes: Shapes, options: SurroundConfig, recent: int, linear_reach: int
    ) -> None:
        super().__init__()
        self.shapes, self.options = shapes, options
        self.recent, self.linear_reach = recent, linear_reach
        self.seasons: Sequence[float] = ()
        self.target = Standardiser(shapes.targets)
        self.past = Standardiser(shapes.past)
        self.future = Standardiser(shapes.future)
        self.static = Standardiser(shapes.static)
        self.typical_deviation = nn.Buffer(torch.zeros(shapes.targets))
        self.typical_variation = nn.Buffer(torch.zeros(shapes.targets))  # It is over the level.
        self.least_range = nn.Buffer(torch.zeros(shapes.targets))
        self.was_negative = nn.Buffer(torch.zeros(shapes.targets, dtype=torch.bool))
        # A column counts if it has touched zero, or holds whole numbers.
        self.counts = nn.Buffer(torch.zeros(shapes.targets, dtype=torch.bool))
        # These three are saved with the weights, which were trained to go with them.
        self.gap_weight = nn.Buffer(torch.full((1,), _GAP_WEIGHT))
        self.least_jump = nn.Buffer(torch.full((1,), breaks.JUMP))
        self.doubt_weight = nn.Buffer(torch.ones(1))

    @property
    def period(self) -> int:
        """The main season in whole steps, or 1 without any."""
        return round(self.seasons[0]) if self.seasons else 1

    def _covariates(
        self, past: Tensor | None, future: Tensor | None, steps: slice
    ) -> Tensor | None:
        roles = (self.past, past), (self.future, future)
        return join(*(standardise(x[:, steps]) for standardise, x in roles if x is not None))

    def outliers(
        self, target: Tensor, bounds: Tensor, past: Tensor | None, future: Tensor | None
    ) -> Tensor:
        """Where raw (B, T, C) targets are wild, given covariates that start at the same step."""
        covariates = self._covariates(past, future, slice(target.shape[1]))
        return breaks.outliers(target, bounds, self.seasons, covariates)

    def _without_breaks(
        self, target: Tensor, bounds: Tensor | None, past: Tensor | None, future: Tensor | None
    ) -> Tensor:
        """Raw contexts with gaps for their outliers, at the level after any lasting jump."""
        if bounds is not None:
            wild = self.outliers(target, bounds, past, future)
            # A context that held nothing else would be left with no level at all.
            wild = wild & ~(wild | target.isnan()).all(1, keepdim=True)
            target = target.masked_fill(wild, torch.nan)
        if self.training:  # Few training windows hold a jump, and every step would pay for them.
            return target
        # A step that came one season earlier too is no jump, so the longest season is looked at.
        L, longest = self.shapes.context, max(self.seasons, default=1)
        start = max(L - max(self.linear_reach, round(longest) + self.period), 0)
        covariates = self._covariates(past, future, slice(start, L))
        lift = breaks.at_newest_level(target[:, start:], self.least_jump, self.period, covariates)
        return target + torch.cat([lift[:, :1].expand(-1, start, -1), lift], 1)

    def _units(
        self, target: Tensor, gaps: Tensor | None, span: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The shift and scale (B, 1, C) of recent steps whose series usually cover `span`."""
        if not self.options.use_reversible_instance_norm:
            shift = self.target.mean(target.dtype).expand_as(target[:, :1])
            return shift, self.target.deviation.to(target.dtype).expand_as(shift)
        weight = None if gaps is None else torch.where(gaps[:, -self.recent :], self.gap_weight, 1)
        mean, deviation = moments(target, weight)
        span = self.least_range if span is None else span.unsqueeze(1)
        floor = torch.minimum(_FLOOR * self.typical_deviation, _RANGE_FLOOR * span)
        return mean, torch.maximum(deviation, floor.to(target.dtype))

    def normalise(
        self,
        past_target: Tensor,
        past_covariates: Tensor | None = None,
        future_covariates: Tensor | None = None,
        static_covariates: Tensor | None = None,
        span: Tensor | None = None,
        phase: Tensor | None = None,
        complete: bool = False,
        bounds: Tensor | None = None,
    ) -> tuple[Inputs, Tensor, Tensor]:
        """The inputs over the whole context, with the targets' shift and scale.

        `span` (B, C) is the usual range of each series up to the origin, and a target beyond its
        `bounds` (B, 2, C) may be an outlier, which is read as a gap. `complete` promises that there
        is neither a gap nor an outlier, which only saves time.
        """
        dtype, L = self.target.deviation.dtype, self.shapes.context
        gaps = blank = None
        past_target = self._without_breaks(past_target, bounds, past_covariates, future_covariates)
        recent = past_target[:, -self.linear_reach :]
        if not complete:
            gaps = blank = past_target.isnan()
            recent = bridge(newest(past_target, self.linear_reach))
            recent = torch.where(recent.isnan(), self.target.mean(recent.dtype), recent)
            for covariates in (past_covariates, future_covariates):
                if covariates is not None:
                    blank = blank & covariates[:, :L].isnan().all(-1, keepdim=True)

        def flagged(standardiser: Standardiser, x: Tensor | None) -> Tensor | None:
            if x is None:
                return None
            return torch.cat([standardiser(x), standardiser.flags(x.isnan()).to(dtype)], -1)

        if static_covariates is not None:
            static_covariates = self.static(static_covariates).expand(-1, self.shapes.targets, -1)
        shift, scale = self._units(recent[:, -self.recent :], gaps, span)
        # Only the parts that mask gaps read the older steps, so those need no bridges.
        older = past_target[:, : L - self.linear_reach] if self.linear_reach < L else None
        values = [
            ((x - shift) * reciprocal(scale)).to(dtype) for x in (older, recent) if x is not None
        ]
        inputs = Inputs(
            values[0] if older is None else torch.cat([values[0].nan_to_num(), values[1]], 1),
            flagged(self.past, past_covariates),
            flagged(self.future, future_covariates),
            static_covariates,
            None if gaps is None else self.target.flags(gaps).to(dtype),
            blank,
            phase,
            observed=None if gaps is None else ~gaps,
        )
        return inputs, shift, scale

    def quietness(self, scale: Tensor) -> Tensor:
        """(B, 1, C): the logarithm of the typical window's scale over that of these windows."""
        return (
            (self.typical_deviation * reciprocal(scale)).clamp(_LEAST_QUIETNESS, 1 / _FLOOR).log()
        )

    def floor(self, past_target: Tensor) -> Tensor:
        """(B, 1, C): the least that may be forecast from these raw contexts, zero or -inf."""
        floored = self.counts & ~self.was_negative & ~(past_target < 0).any(1, keepdim=True)
        if self.options.non_negative is not None:
            floored = torch.full_like(floored, self.options.non_negative)
        return torch.where(floored, 0, -torch.inf).to(past_target.dtype)

    def doubt(
        self, x: Inputs, level: Tensor, span: Tensor | None, future_covariates: Tensor | None
    ) -> Tensor | None:
        """(B, 1, C): the deviation that missing inputs add to a forecast's error, if any can."""
        if x.observed is None:
            return None
        # Series that are never negative vary in proportion to their level.
        proportional = ~self.was_negative & (level > 0)
        usual = torch.where(proportional, self.typical_variation * level, self.typical_deviation)
        span = self.least_range if span is None else span.unsqueeze(1)
        unknown = None
        if future_covariates is not None:
            absent = future_covariates[:, self.shapes.context :].isnan().all(1, keepdim=True)
            unknown = absent.to(level.dtype).mean(-1, keepdim=True)
        return self.doubt_weight * doubt(x.observed, span, usual, self.period, unknown)
