"""The module around every architecture: raw windows in, forecasts and their units out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ._base import Inputs, Network, NetworkConfig, Shapes, join
from ._refiner import Refiner
from ._surround_config import SurroundConfig
from .layers import breaks, covariate_head
from .layers.linear_skip import LinearSkip
from .layers.normalisation import Standardiser, bridge, moments, newest, reciprocal
from .layers.smoothing import period_smoother

# A window's deviation is floored at this share of a typical training window's, ...
_FLOOR = 0.1
# ... or, if that is lower, at this share of the usual range of its own series.
_RANGE_FLOOR = 0.03
# The covariate head tells windows apart down to this share of the typical one's quietness.
_LEAST_QUIETNESS = 0.3
# The share of the architecture's output that is let through at the start, beside a linear skip.
_START_GAIN = 0.05
# The linear start is good already, so training moves it this much more slowly than other weights.
# A step head makes the same corrections with far fewer weights, and then it hardly needs to move.
_PACE, _PACE_WITH_HEAD = 0.1, 0.005
# The linear skip is cheap, so it can read a week of half-hours or a year of days in any model.
_LINEAR_REACH = 400
# This share of the training windows does without the architecture. The shared parts then learn
# all that they can, and leave less for it to learn by heart.
_DROP_ARCHITECTURE = 0.5
# Bridged gaps count this much in a window's statistics, so that an empty window still has some.
_GAP_WEIGHT = 1e-6


class Forecast(NamedTuple):
    """Normalised outputs. A location parameter in the data's units is `shift + scale * output`."""

    output: Tensor  # (B, h, C, P)
    shift: Tensor  # (B, 1, C)
    scale: Tensor  # (B, 1, C)
    width: Tensor | float = 1.0  # (B, h or 1, C, 1), the unit of a distribution's width
    steps: Tensor | slice = slice(None)  # which h steps of the horizon these are


class Surround(nn.Module):
    """normalise -> architecture + linear skip -> seasons and step head -> covariate head.

    `shapes` counts the data's own columns; the architecture gets a gap flag per covariate too.
    """

    typical_deviation: Tensor
    least_range: Tensor
    gap_weight: Tensor
    least_jump: Tensor
    smoother: Tensor | None

    def __init__(
        self,
        architecture: type[Network],
        shapes: Shapes,
        config: NetworkConfig | None = None,
        options: SurroundConfig | None = None,
    ) -> None:
        super().__init__()
        config, options = config or architecture.config_class(), options or SurroundConfig()
        self.shapes, self.options = shapes, options
        self.target = Standardiser(shapes.targets)
        self.past = Standardiser(shapes.past)
        self.future = Standardiser(shapes.future)
        self.static = Standardiser(shapes.static)
        self.typical_deviation = nn.Buffer(torch.zeros(shapes.targets))
        self.least_range = nn.Buffer(torch.zeros(shapes.targets))
        self.gap_weight = nn.Buffer(torch.full((1,), _GAP_WEIGHT))
        self.least_jump = nn.Buffer(torch.full((1,), breaks.JUMP))

        usual = (
            config.recent_steps(shapes.horizon) if options.seasonal_attention else shapes.context
        )
        self.recent = min(options.recent_length or usual, shapes.context)
        self.linear_reach = self.recent
        if options.recent_length is None:
            self.linear_reach = min(max(self.recent, _LINEAR_REACH), shapes.context)
        flagged = replace(shapes, past=2 * shapes.past, future=2 * shapes.future)
        self.architecture = architecture(replace(flagged, context=self.recent), config)
        self.linear_skip, self.gain = None, None
        if options.linear_skip:
            pace = _PACE_WITH_HEAD if options.step_head else _PACE
            self.linear_skip = LinearSkip(self.linear_reach, shapes.horizon, pace)
            self.gain = nn.Parameter(torch.full((1,), _START_GAIN))
        self.covariate_head = None
        if shapes.future or shapes.static:
            self.covariate_head = covariate_head.CovariateHead(flagged)
        self.refiner = None
        if options.seasonal_attention or options.step_head:
            self.refiner = Refiner(shapes, options.seasonal_attention, options.step_head)
        period = options.period_smoothing
        smoother = period_smoother(shapes.horizon, period) if period else None
        self.register_buffer("smoother", smoother, persistent=False)
        self.seasons: tuple[float, ...] = ()
        self.set_seasons(options.seasons or ())

    def set_seasons(self, seasons: Sequence[float]) -> None:
        """Read these seasons from now on. The first is the main one."""
        if any(not 1 <= season <= self.shapes.context for season in seasons):
            raise ValueError(
                f"`seasons` ({list(seasons)}) must lie between 1 and `input_chunk_length` "
                f"({self.shapes.context})."
            )
        # A recorded step holds the addresses of the tables, so the same seasons keep theirs.
        if self.refiner is not None and tuple(seasons) != self.seasons:
            self.refiner.set_seasons(seasons)
        self.seasons = tuple(seasons)

    @property
    def period(self) -> int:
        """The main season in whole steps, or 1 without any."""
        return round(self.seasons[0]) if self.seasons else 1

    def get_extra_state(self) -> list[float]:
        return list(self.seasons)

    def set_extra_state(self, state: list[float]) -> None:
        self.set_seasons(state)

    @property
    def activations(self) -> int:
        """About how many numbers the widest stage holds for a window. It sizes batches."""
        shapes, config = self.shapes, self.architecture.config
        # A feed-forward block of the usual width holds twice the tokens, and is allowed for.
        widening = max(config.hidden_width // (2 * config.token_width), 1)
        head = max(covariate_head.WIDTH, 2 * shapes.future + shapes.static)
        return max(
            self.architecture.activations * widening,
            self.refiner.activations if self.refiner else 0,
            shapes.horizon * shapes.targets * (head if self.covariate_head else shapes.parameters),
            (shapes.context + shapes.horizon) * (shapes.targets + shapes.past + shapes.future),
        )

    # From the data's units to the network's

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

    # Forecasting

    def parts(
        self, x: Inputs, scale: Tensor, steps: Tensor | slice = slice(None)
    ) -> tuple[dict[str, Tensor], Tensor | float]:
        """The normalised (B, h, C, P) terms that add up to the forecast, and its `width`."""
        shapes, recent, dtype = self.shapes, x.newest(self.recent), x.past_target.dtype
        parts = {"architecture": self.architecture(recent)[:, steps].to(dtype)}
        width: Tensor | float = 1.0
        if self.linear_skip is not None and self.gain is not None:
            parts["architecture"] = self.gain * parts["architecture"]
            if self.training and self.refiner is not None:
                kept = torch.rand_like(parts["architecture"][:, :1, :, :1]) >= _DROP_ARCHITECTURE
                parts["architecture"] = parts["architecture"] * kept / (1 - _DROP_ARCHITECTURE)
            linear = self.linear_skip(x.past_target)[:, steps]
            parts["linear_skip"] = shapes.as_parameters(linear)
        if self.refiner is not None:
            centre = _total(parts)[..., shapes.locations // 2]
            numbers = torch.arange(shapes.horizon, device=centre.device)[steps]
            terms, width = self.refiner(x, centre, numbers)
            parts |= terms
        if self.covariate_head is not None:
            # A covariate's effect is often absolute, so the head must know the window's scale.
            quietness = self.typical_deviation * reciprocal(scale)
            quietness = quietness.clamp(_LEAST_QUIETNESS, 1 / _FLOOR).log().to(dtype)
            known = None if (ahead := x.known(shapes.context)) is None else ahead[:, steps]
            term = self.covariate_head(_total(parts), known, x.static_covariates, quietness)
            parts["covariate_head"] = term.to(dtype)
        return parts, width

    def smooth(self, output: Tensor) -> Tensor:
        """Apply `period_smoothing`. Not in training, which would learn to undo it."""
        if self.smoother is None or self.training:
            return output
        return torch.einsum("gh,bhcp->bgcp", self.smoother, output).to(output.dtype)

    def forward(self, *windows: Any, steps: Tensor | slice = slice(None), **named: Any) -> Forecast:
        """Forecast some `steps` from raw windows. The other arguments are those of `normalise`."""
        x, shift, scale = self.normalise(*windows, **named)
        parts, width = self.parts(x, scale, steps)
        return Forecast(self.smooth(_total(parts)), shift, scale, width, steps)

    @torch.no_grad()
    def shrink(self, share: float) -> None:
        """Keep only this share of what the trainable parts add to the linear start."""
        assert self.linear_skip is not None and self.gain is not None
        last = [self.gain, self.linear_skip.change]
        last += self.covariate_head[-1].parameters() if self.covariate_head else ()
        last += self.refiner.last_weights() if self.refiner else ()
        for parameter in last:
            if parameter.requires_grad:
                parameter.mul_(share)


def _total(parts: dict[str, Tensor]) -> Tensor:
    first, *others = parts.values()
    return sum(others, first)
