"""From raw windows to a network's inputs, by the statistics that a fit has set."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ._base import Inputs, Shapes, join
from .layers.missing import size_unknown
from .layers.normalisation import Standardiser, bridge, moments, newest, reciprocal
from .layers.wild_values import GAP, LEAST_REACH, wild_values

# A window's deviation is floored at this share of a typical training window's, or of its own
# series' running change if that is less.
_FLOOR = 0.1
# `relative_scale` tells windows apart up to this many times the typical one's.
_LARGEST_SCALE = 1 / 0.3
# Bridged gaps count this much in a window's statistics, so that an empty window still has some.
_GAP_WEIGHT = 1e-6


class Normalised(NamedTuple):
    """A value in the data's units is `shift + scale * x`."""

    x: Inputs
    shift: Tensor  # (B, 1, C)
    scale: Tensor  # (B, 1, C)


class Normaliser(nn.Module):
    """Holds the training statistics.

    A window's units come from its `recent` steps, and its gaps are bridged over the newest
    `bridged`. Without `by_window`, the units are those of the training data.
    """

    typical_deviation: Tensor
    typical_variation: Tensor
    least_change: Tensor
    reach: Tensor
    was_negative: Tensor
    counts: Tensor
    gap_weight: Tensor

    def __init__(self, shapes: Shapes, recent: int, bridged: int, by_window: bool) -> None:
        super().__init__()
        self.shapes, self.recent, self.bridged, self.by_window = shapes, recent, bridged, by_window
        self.target = Standardiser(shapes.targets)
        self.past = Standardiser(shapes.past, shapes.context)
        self.future = Standardiser(shapes.future, shapes.context)
        self.static = Standardiser(shapes.static)
        self.usual = Standardiser(shapes.future)  # This is of the usual values of relative ones.
        self.typical_deviation = nn.Buffer(torch.zeros(shapes.targets))
        self.typical_variation = nn.Buffer(torch.zeros(shapes.targets))  # It is over the level.
        self.least_change = nn.Buffer(torch.zeros(shapes.targets))
        # Half of how many running changes training windows strayed from their medians, unmasked.
        self.reach = nn.Buffer(torch.full((shapes.targets,), LEAST_REACH))
        self.was_negative = nn.Buffer(torch.zeros(shapes.targets, dtype=torch.bool))
        # A column counts if it has touched zero, or holds whole numbers.
        self.counts = nn.Buffer(torch.zeros(shapes.targets, dtype=torch.bool))
        # This is saved with the weights, which were trained to go with it.
        self.gap_weight = nn.Buffer(torch.full((1,), _GAP_WEIGHT))

    def covariates(self, past: Tensor | None, future: Tensor | None, steps: int) -> Tensor | None:
        """The first `steps` of both kinds of covariate, standardised."""
        roles = (self.past, past), (self.future, future)
        return join(*(standardise(x[:, :steps]) for standardise, x in roles if x is not None))

    def usual_values(self, future: Tensor) -> Tensor:
        """(B, 1, F): what reading covariates as relative leaves out, standardised."""
        if self.future.relative.columns is None:
            return self.usual.limits.new_zeros(future.shape[0], 1, future.shape[2])
        return self.usual(self.future.relative.usual(future[:, : self.shapes.context]))

    def wild(
        self,
        target: Tensor,
        past: Tensor | None,
        future: Tensor | None,
        change: Tensor | None,
        seasons: Sequence[float],
    ) -> Tensor | None:
        """Where raw contexts are wild, or None if they are nowhere."""
        usual = self.reach * (self.least_change if change is None else change.unsqueeze(1))
        exporting = torch.compiler.is_exporting()
        # Most batches are too narrow to hold a wide gap, and are spared the sorting.
        if not exporting and (target.amax(1, True) - target.amin(1, True) <= GAP * usual).all():
            return None
        wild = wild_values(target, usual, seasons, self.covariates(past, future, target.shape[1]))
        return wild if exporting or wild.any() else None

    def _units(
        self, target: Tensor, gaps: Tensor | None, change: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if not self.by_window:
            shift = self.target.mean(target.dtype).expand_as(target[:, :1])
            return shift, self.target.deviation.to(target.dtype).expand_as(shift)
        weight = None if gaps is None else torch.where(gaps[:, -self.recent :], self.gap_weight, 1)
        mean, deviation = moments(target, weight)
        change = self.least_change if change is None else change.unsqueeze(1)
        floor = _FLOOR * torch.minimum(self.typical_deviation, change)
        return mean, torch.maximum(deviation, floor.to(target.dtype))

    def forward(
        self,
        past_target: Tensor,
        past_covariates: Tensor | None = None,
        future_covariates: Tensor | None = None,
        static_covariates: Tensor | None = None,
        change: Tensor | None = None,
        phase: Tensor | None = None,
        complete: bool = False,
    ) -> Normalised:
        """`change` (B, C) is each series' `running_change` at the origin. `complete` promises that
        there is no gap, which only saves time."""
        dtype, L = self.target.deviation.dtype, self.shapes.context
        gaps = blank = None
        recent = past_target[:, -self.bridged :]
        if not complete:
            gaps = blank = past_target.isnan()
            recent = bridge(newest(past_target, self.bridged))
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
        shift, scale = self._units(recent[:, -self.recent :], gaps, change)
        # Only the parts that mask gaps read the older steps, so those need no bridges.
        older = past_target[:, : L - self.bridged] if self.bridged < L else None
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
        return Normalised(inputs, shift, scale)

    def relative_scale(self, scale: Tensor) -> Tensor:
        """(B, 1, C): the logarithm of the typical window's scale over that of these windows."""
        ratio = self.typical_deviation * reciprocal(scale)
        return ratio.clamp(1 / _LARGEST_SCALE, 1 / _FLOOR).log()

    def deviation(self, n: Normalised) -> Tensor:
        """(B, 1, C): the windows' own or, as far as they are too thin, that of their like."""
        assert n.x.observed is not None
        # Series that are never negative vary in proportion to their level.
        proportional = ~self.was_negative & (n.shift > 0)
        usual = torch.where(proportional, self.typical_variation * n.shift, self.typical_deviation)
        return n.scale + size_unknown(n.x.observed) * (usual - n.scale)

    def never_negative(self, context: Tensor, lowest: Tensor | None) -> Tensor:
        """(B, 1, C): whether these are counts that have not been negative. `lowest` (B, C) is each
        series' least value so far."""
        negative = (context < 0).any(1, keepdim=True)
        # Where training saw no negative value, an older one was wild.
        earlier = self.was_negative & (True if lowest is None else lowest.unsqueeze(1) < 0)
        return self.counts & ~(negative | earlier)
