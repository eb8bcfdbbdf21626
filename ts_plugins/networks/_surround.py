"""The module around every architecture: raw windows in, forecasts and their units out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ._base import Inputs, Network, NetworkConfig, Shapes
from ._normaliser import Normaliser
from ._refiner import Parts, Refiner
from ._surround_config import SurroundConfig
from .layers import covariate_head
from .layers.linear_skip import LinearSkip
from .layers.smoothing import period_smoother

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


class Forecast(NamedTuple):
    """Normalised outputs. A location parameter in the data's units is `shift + scale * output`."""

    output: Tensor  # (B, h, C, P)
    shift: Tensor  # (B, 1, C)
    scale: Tensor  # (B, 1, C)
    width: Tensor | float = 1.0  # (B, h or 1, C, 1), the unit of a distribution's width
    steps: Tensor | slice = slice(None)  # which h steps of the horizon these are
    skew: Tensor | None = None  # (B, h, C), the mean less the median
    floor: Tensor | None = None  # (B, 1, C), in the data's units; not in training
    doubt: Tensor | None = None  # (B, 1, C), likewise

    def at_steps(self, steps: slice) -> "Forecast":
        """Some steps of a whole forecast, without what no loss reads."""
        width = self.width
        if isinstance(width, Tensor) and width.shape[1] > 1:
            width = width[:, steps]
        return Forecast(self.output[:, steps], self.shift, self.scale, width, steps)


class Surround(Normaliser):
    """normalise -> architecture + linear skip -> seasons and step head -> covariate head.

    `shapes` counts the data's own columns; the architecture gets a gap flag per covariate too.
    """

    smoother: Tensor | None

    def __init__(
        self,
        architecture: type[Network],
        shapes: Shapes,
        config: NetworkConfig | None = None,
        options: SurroundConfig | None = None,
    ) -> None:
        config, options = config or architecture.config_class(), options or SurroundConfig()
        L, wanted = shapes.context, options.recent_length
        recent = wanted or (
            config.recent_steps(shapes.horizon) if options.seasonal_attention else L
        )
        super().__init__(
            shapes, options, min(recent, L), min(wanted or max(recent, _LINEAR_REACH), L)
        )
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

    def parts(self, x: Inputs, scale: Tensor, steps: Tensor | slice = slice(None)) -> Parts:
        """The forecast at some `steps` of the horizon."""
        shapes, dtype = self.shapes, x.past_target.dtype
        own = self.architecture(x.newest(self.recent))[:, steps].to(dtype)
        parts = Parts({"architecture": own})
        if self.linear_skip is not None and self.gain is not None:
            if self.training and self.refiner is not None:
                kept = torch.rand_like(own[:, :1, :, :1]) >= _DROP_ARCHITECTURE
                own = own * kept / (1 - _DROP_ARCHITECTURE)
            linear = shapes.as_parameters(self.linear_skip(x.past_target)[:, steps])
            parts = Parts({"architecture": self.gain * own, "linear_skip": linear})
        if self.refiner is not None:
            numbers = torch.arange(shapes.horizon, device=own.device)[steps]
            refined = self.refiner(x, parts.total()[..., shapes.locations // 2], numbers)
            parts = refined._replace(terms=parts.terms | refined.terms)
        if self.covariate_head is not None:
            # A covariate's effect is often absolute, so the head must know the window's scale.
            known = None if (ahead := x.known(shapes.context)) is None else ahead[:, steps]
            inputs = parts.total(), known, x.static_covariates, self.quietness(scale).to(dtype)
            parts.terms["covariate_head"] = self.covariate_head(*inputs).to(dtype)
        return parts

    def smooth(self, output: Tensor) -> Tensor:
        """Apply `period_smoothing`. Not in training, which would learn to undo it."""
        if self.smoother is None or self.training:
            return output
        return torch.einsum("gh,bhcp->bgcp", self.smoother, output).to(output.dtype)

    def forward(
        self,
        past_target: Tensor,
        past_covariates: Tensor | None = None,
        future_covariates: Tensor | None = None,
        static_covariates: Tensor | None = None,
        span: Tensor | None = None,
        *others: Any,
        steps: Tensor | slice = slice(None),
        **named: Any,
    ) -> Forecast:
        """Forecast some `steps` from raw windows. The other arguments are those of `normalise`."""
        windows = past_target, past_covariates, future_covariates, static_covariates
        x, shift, scale = self.normalise(*windows, span, *others, **named)
        parts = self.parts(x, scale, steps)
        forecast = Forecast(
            self.smooth(parts.total()), shift, scale, parts.width, steps, parts.skew
        )
        if self.training:
            return forecast
        doubt = self.doubt(x, shift, span, future_covariates)
        return forecast._replace(floor=self.floor(past_target), doubt=doubt)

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
