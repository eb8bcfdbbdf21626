"""The module around every architecture: raw windows in, forecasts and their units out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..arguments import Positive
from ._base import Inputs, Network, NetworkConfig, Shapes
from .layers.linear_skip import LinearSkip
from .layers.normalisation import Standardiser, bridge, reciprocal
from .layers.routes import Linear

# A window's deviation is floored at this share of a typical training window's, ...
_FLOOR = 0.1
# ... or, if that is lower, at this share of the range that its own series has covered.
_RANGE_FLOOR = 0.03
# The share of the architecture's output that is let through at the start, beside a linear skip.
_START_GAIN = 0.05
_HEAD_WIDTH = 64
_SMOOTHING = 0.3


@dataclass(kw_only=True, eq=False, repr=False)
class SurroundConfig:
    """
    Parameters
    ----------
    linear_skip : bool
        Add a linear map of the context to the forecast. The first fit solves it in closed form,
        so that training starts from the best linear forecast.
    use_reversible_instance_norm : bool
        Standardise each target by its own window, and not only by its training statistics.
    period_smoothing : int or None
        A period in steps. The forecast is blended, 0.7 to 0.3, with its own trend plus its mean
        at each phase of that period.
    """

    linear_skip: bool = True
    use_reversible_instance_norm: bool = True
    period_smoothing: Positive | None = None


class Forecast(NamedTuple):
    """Normalised outputs. A location parameter in the data's units is `shift + scale * output`."""

    output: Tensor  # (B, H, C, P)
    shift: Tensor  # (B, 1, C)
    scale: Tensor  # (B, 1, C)


class CovariateHead(nn.Sequential):
    """A correction at each horizon step, from that step's forecast and covariates."""

    def __init__(self, shapes: Shapes) -> None:
        output = Linear(_HEAD_WIDTH, shapes.parameters)
        output.weight.data.mul_(_START_GAIN)
        nn.init.zeros_(output.bias)
        inputs = shapes.parameters + shapes.future + shapes.static + 1
        super().__init__(
            *(Linear(inputs, _HEAD_WIDTH), nn.GELU()),
            *(Linear(_HEAD_WIDTH, _HEAD_WIDTH), nn.GELU()),
            output,
        )
        # Shared weights could not otherwise let a covariate raise one target and lower another.
        self.columns = nn.Parameter(torch.randn(shapes.targets, _HEAD_WIDTH) / 2)

    def forward(self, forecast: Tensor, x: Inputs, quietness: Tensor) -> Tensor:  # type: ignore[override]
        B, H, C, _ = forecast.shape
        known, static = x.known(-H), x.static_covariates
        features = [forecast, quietness.unsqueeze(-1)]
        features += [] if known is None else [known.unsqueeze(2)]
        features += [] if static is None else [static.unsqueeze(1)]
        first, *rest = self
        hidden = first(torch.cat([feature.expand(B, H, C, -1) for feature in features], -1))
        hidden = hidden + self.columns.to(hidden.dtype)
        for layer in rest:
            hidden = layer(hidden)
        return hidden


def period_smoother(horizon: int, period: int) -> Tensor:
    """(H, H): blends a forecast with its least-squares fit by a line and a value per phase."""
    steps = torch.arange(horizon, dtype=torch.float64)[:, None]
    design = torch.cat([steps % period == torch.arange(min(period, horizon)), steps / horizon], 1)
    fitted = design @ torch.linalg.pinv(design)
    return ((1 - _SMOOTHING) * torch.eye(horizon) + _SMOOTHING * fitted).float()


class Surround(nn.Module):
    """normalise -> architecture + linear skip -> covariate head.

    `shapes` counts the data's own columns; the architecture gets a gap flag per covariate too.
    """

    typical_deviation: Tensor
    least_range: Tensor
    smoother: Tensor | None

    def __init__(
        self,
        architecture: type[Network],
        shapes: Shapes,
        config: NetworkConfig | None = None,
        options: SurroundConfig | None = None,
    ) -> None:
        super().__init__()
        self.shapes, self.options = shapes, options or SurroundConfig()
        flagged = replace(shapes, past=2 * shapes.past, future=2 * shapes.future)
        self.target = Standardiser(shapes.targets)
        self.past = Standardiser(shapes.past)
        self.future = Standardiser(shapes.future)
        self.static = Standardiser(shapes.static)
        self.typical_deviation = nn.Buffer(torch.zeros(shapes.targets))
        self.least_range = nn.Buffer(torch.zeros(shapes.targets))

        self.architecture = architecture(flagged, config)
        self.linear_skip, self.gain = None, None
        if self.options.linear_skip:
            self.linear_skip = LinearSkip(shapes.context, shapes.horizon)
            self.gain = nn.Parameter(torch.full((1,), _START_GAIN))
        self.covariate_head = CovariateHead(flagged) if shapes.future or shapes.static else None
        period = self.options.period_smoothing
        smoother = period_smoother(shapes.horizon, period) if period else None
        self.register_buffer("smoother", smoother, persistent=False)

    @property
    def activations(self) -> int:
        """About how many numbers the widest stage holds for a window. It sizes batches."""
        shapes, architecture = self.shapes, self.architecture
        config, steps = architecture.config, shapes.horizon * shapes.targets
        # A feed-forward block of the usual width holds twice the tokens, and is allowed for.
        inside = architecture.activations * max(config.hidden_width // (2 * config.token_width), 1)
        columns = shapes.targets + shapes.past + shapes.future
        head_inputs = shapes.parameters + 2 * shapes.future + shapes.static + 1
        head = 0 if self.covariate_head is None else steps * max(_HEAD_WIDTH, head_inputs)
        inputs = (shapes.context + shapes.horizon) * columns
        return max(inside, head, inputs, steps * shapes.parameters)

    def _units(self, target: Tensor, span: Tensor | None) -> tuple[Tensor, Tensor]:
        """The shift and scale (B, 1, C) of gapless windows whose series have covered `span`."""
        if not self.options.use_reversible_instance_norm:
            shift = self.target.mean(target.dtype).expand_as(target[:, :1])
            return shift, self.target.deviation.to(target.dtype).expand_as(shift)
        # Measured from the last value, a flat window has exactly its level and no deviation.
        change = target - target[:, -1:]
        mean = change.mean(1, keepdim=True)
        deviation = (change - mean).square().mean(1, keepdim=True).sqrt()
        span = self.least_range if span is None else span.unsqueeze(1)
        floor = torch.minimum(_FLOOR * self.typical_deviation, _RANGE_FLOOR * span)
        return target[:, -1:] + mean, torch.maximum(deviation, floor.to(target.dtype))

    def normalise(
        self,
        past_target: Tensor,
        past_covariates: Tensor | None = None,
        future_covariates: Tensor | None = None,
        static_covariates: Tensor | None = None,
        span: Tensor | None = None,
        phase: Tensor | None = None,
        complete: bool = False,
    ) -> tuple[Inputs, Tensor, Tensor]:
        """The architecture's inputs, with the targets' shift and scale.

        `span` (B, C) is the range that each series has covered up to the origin, where it is known.
        `complete` promises that nothing is NaN, which only saves time.
        """
        dtype, L = self.target.deviation.dtype, self.shapes.context
        gaps = blank = None
        if not complete:
            gaps = blank = past_target.isnan()
            past_target = bridge(past_target)
            unseen = self.target.mean(past_target.dtype)
            past_target = torch.where(past_target.isnan(), unseen, past_target)
            for covariates in (past_covariates, future_covariates):
                if covariates is not None:
                    blank = blank & covariates[:, :L].isnan().all(-1, keepdim=True)

        def flagged(standardiser: Standardiser, x: Tensor | None) -> Tensor | None:
            if x is None:
                return None
            return torch.cat(
                [standardiser(x).to(dtype), standardiser.flags(x.isnan()).to(dtype)], -1
            )

        if static_covariates is not None:
            static_covariates = self.static(static_covariates).to(dtype)
            static_covariates = static_covariates.expand(-1, self.shapes.targets, -1)
        shift, scale = self._units(past_target, span)
        inputs = Inputs(
            ((past_target - shift) * reciprocal(scale)).to(dtype),
            flagged(self.past, past_covariates),
            flagged(self.future, future_covariates),
            static_covariates,
            None if gaps is None else self.target.flags(gaps).to(dtype),
            blank,
            phase,
        )
        return inputs, shift, scale

    def parts(self, x: Inputs, scale: Tensor) -> dict[str, Tensor]:
        """The normalised (B, H, C, P) terms that add up to the forecast."""
        parts = {"architecture": self.architecture(x).to(x.past_target.dtype)}
        if self.linear_skip is not None and self.gain is not None:
            parts["architecture"] = self.gain * parts["architecture"]
            parts["linear_skip"] = self.shapes.as_parameters(self.linear_skip(x.past_target))
        if self.covariate_head is not None:
            # A covariate's effect is often absolute, so the head must know the window's scale.
            quietness = (self.typical_deviation * reciprocal(scale)).clamp(0.3, 1 / _FLOOR).log()
            correction = self.covariate_head(
                sum(parts.values()), x, quietness.to(x.past_target.dtype)
            )
            parts["covariate_head"] = correction.to(x.past_target.dtype)
        return parts

    @torch.no_grad()
    def shrink(self, share: float) -> None:
        """Keep only this share of what the trainable parts add to the linear start."""
        assert self.linear_skip is not None and self.gain is not None
        head = self.covariate_head[-1].parameters() if self.covariate_head else ()
        for parameter in (self.gain, self.linear_skip.change, *head):
            if parameter.requires_grad:
                parameter.mul_(share)

    def smooth(self, output: Tensor) -> Tensor:
        """Apply `period_smoothing`. Not in training, which would learn to undo it."""
        if self.smoother is None or self.training:
            return output
        return torch.einsum("gh,bhcp->bgcp", self.smoother, output).to(output.dtype)

    def forward(
        self, past_target: Tensor, *args: Tensor | None, **kwargs: Tensor | bool | None
    ) -> Forecast:
        """Forecast from raw windows; the arguments are those of `normalise`."""
        x, shift, scale = self.normalise(past_target, *args, **kwargs)  # type: ignore[arg-type]
        output, *others = self.parts(x, scale).values()
        return Forecast(self.smooth(sum(others, output)), shift, scale)
