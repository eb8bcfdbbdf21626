"""The module around every network: raw windows in, forecasts and their units out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ._base import Inputs, Network, NetworkConfig, Parts, Shapes
from ._normaliser import Normalised, Normaliser
from ._surround_config import SurroundConfig
from .layers import covariate_head
from .layers.changes import by_column, typical_change
from .layers.effects import Effect, Effects, change_of
from .layers.idle import Idle
from .layers.missing import pattern_unknown, size_unknown
from .layers.precision import without_autocast
from .layers.reversion import Reversion
from .layers.smoothing import period_smoother
from .layers.spread import Spread
from .pretrained import PretrainedTransformer
from .seasonal import LinearSkip, Refiner

# The share of the architecture's output that is let through at the start, beside a linear skip.
_START_GAIN = 0.05
# The linear skip is cheap, so it can read a week of half-hours or a year of days in any model.
_LINEAR_REACH = 400


class Forecast(NamedTuple):
    """Normalised outputs. In the data's units, the base is at `shift + scale * output`."""

    output: Tensor  # (B, h, C, P)
    shift: Tensor  # (B, 1, C)
    scale: Tensor  # (B, 1, C)
    width: Tensor | float = 1.0  # (B, h or 1, C, 1 or P), the unit of a distribution's width
    steps: Tensor | slice = slice(None)  # which h steps of the horizon these are
    skew: Tensor | None = None  # (B, h, C), the mean less the median
    effect: Effect | None = None  # what takes the base to the series
    # The rest is not given in training.
    floor: Tensor | None = None  # (B, 1, C), in the data's units
    added_deviation: Tensor | None = None  # (B, h or 1, C), in the base's, for unusual inputs
    inputs: Inputs | None = None
    terms: dict[str, Tensor] | None = None  # (B, h, C, locations or more): what each part added

    def at_steps(self, steps: slice) -> Forecast:
        """Some steps of a whole forecast, without what no loss reads."""
        width = self.width
        if isinstance(width, Tensor) and width.shape[1] > 1:
            width = width[:, steps]
        effect = self.effect and self.effect.at_steps(steps)
        return Forecast(self.output[:, steps], self.shift, self.scale, width, steps, None, effect)

    def of_series(self) -> Forecast:
        """The same with the effect taken into `shift` and `scale`, which then differ by step."""
        if self.effect is None:
            return self
        (factor, offset), added = self.effect, self.added_deviation
        return self._replace(
            shift=factor * self.shift + offset,
            scale=factor * self.scale,
            added_deviation=None if added is None else factor * added,
            effect=None,
        )


class Surround(nn.Module):
    """take effects out -> normalise -> architecture -> covariate head -> distribution.

    The `options` may add the seasonal model's parts after the architecture. With no `architecture`,
    they are the whole model. `shapes` counts the data's own columns; the architecture gets a gap
    flag for each covariate too. If `compact`, it gives a `Spread` in place of each quantile.
    """

    smoother: Tensor | None
    missing_weight: Tensor

    def __init__(
        self,
        architecture: type[Network] | None,
        shapes: Shapes,
        config: NetworkConfig | None = None,
        options: SurroundConfig | None = None,
        compact: bool = True,
    ) -> None:
        super().__init__()
        self.config = config or (architecture or Network).config_class()
        self.shapes, self.options = shapes, (options := options or SurroundConfig())
        L, H, wanted = shapes.context, shapes.horizon, options.recent_length
        recent = wanted or (self.config.recent_steps(H) if options.seasonal_attention else L)
        self.recent, self.linear_reach = (
            min(recent, L),
            min(wanted or max(recent, _LINEAR_REACH), L),
        )
        by_window = options.use_reversible_instance_norm
        self.normaliser = Normaliser(shapes, self.recent, self.linear_reach, by_window)
        self.idle, self.reversion, self.effects = Idle(shapes), Reversion(shapes.targets), Effects()

        self.spread = None
        if compact and shapes.levels and not (options.step_head or self.config.is_pretrained):
            self.spread = Spread(shapes.levels, shapes.skewed)
            shapes = replace(shapes, parameters=self.spread.outputs, locations=1)
        self.inner = replace(shapes, past=2 * shapes.past, future=2 * shapes.future)
        self.architecture, self.linear_skip, self.gain = None, None, None
        if architecture is not None:
            self.architecture = architecture(replace(self.inner, context=self.recent), self.config)
        if options.linear_skip:
            self.linear_skip = LinearSkip(self.linear_reach, H)
            self.gain = nn.Parameter(torch.full((1,), _START_GAIN)) if architecture else None
        self.covariate_head = None
        if shapes.future or shapes.static:
            self.covariate_head = covariate_head.CovariateHead(self.inner)
        self.refiner = None
        if options.seasonal_attention or options.step_head:
            self.refiner = Refiner(shapes, options.seasonal_attention, options.step_head)
        # An architecture is slow to learn how noisy a window is, so its widths start from that.
        has_width = compact and self.shapes.parameters > 1 and not self.config.is_pretrained
        self.width_by_change = has_width or self.refiner is not None

        period = options.period_smoothing
        smoother = period_smoother(H, period) if period else None
        self.register_buffer("smoother", smoother, persistent=False)
        # Models of the first file format did not widen their intervals for missing inputs.
        self.missing_weight = nn.Buffer(torch.ones(1))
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
        if tuple(seasons) != self.seasons:
            self.seasons = tuple(seasons)
            for part in (self.architecture, self.refiner):
                if part is not None:
                    part.set_seasons(self.seasons)

    def get_extra_state(self) -> list[float]:
        return list(self.seasons)

    def set_extra_state(self, state: list[float]) -> None:
        self.set_seasons(state)

    @property
    def period(self) -> int:
        """The main season in whole steps, or 1 without any."""
        return round(self.seasons[0]) if self.seasons else 1

    @property
    def activations(self) -> int:
        """About how many numbers the widest stage holds for a window. It sizes batches."""
        shapes, config = self.shapes, self.config
        # A feed-forward block of the usual width holds twice the tokens, and is allowed for.
        widening = max(config.hidden_width // (2 * config.token_width), 1)
        head = max(covariate_head.WIDTH, 2 * shapes.future + shapes.static)
        return max(
            self.architecture.activations * widening if self.architecture else 0,
            self.refiner.activations if self.refiner else 0,
            shapes.horizon * shapes.targets * (head if self.covariate_head else shapes.parameters),
            (shapes.context + shapes.horizon) * (shapes.targets + shapes.past + shapes.future),
        )

    def quick_parameters(self) -> set[nn.Parameter]:
        """Those that start from nothing beside a good start, and so need a higher learning rate."""
        if isinstance(self.architecture, PretrainedTransformer):
            return set(self.parameters()) - set(self.architecture.core.parameters())
        return set(self.refiner.parameters()) if self.refiner else set()

    def effect(
        self, context: Tensor, future: Tensor | None, dates: Tensor | None, change: Tensor | None
    ) -> Effect | None:
        """What the covariates and the calendar do at each of their steps, if a fit found any."""
        linear = future is not None and self.effects.slopes is not None
        known = self.normaliser.future(future) if linear else None
        with without_autocast(context):
            return self.effects(context, future, known, dates, change)

    def parts(
        self,
        x: Inputs,
        scale: Tensor,
        steps: Tensor | slice = slice(None),
        usual: Tensor | None = None,
    ) -> Parts:
        """The forecast at some `steps` of the horizon, as what each part adds."""
        shapes, dtype, parts = self.inner, x.past_target.dtype, Parts({})
        if self.architecture is not None:
            parts = self.architecture.parts(x.newest(self.recent), steps)
        if self.gain is not None:
            parts.terms["architecture"] = self.gain * parts.terms["architecture"]
        if self.linear_skip is not None:
            linear = self.linear_skip(x.past_target)[:, steps]
            parts.terms["linear_skip"] = shapes.as_parameters(linear)
        if self.refiner is not None:
            numbers = torch.arange(shapes.horizon, device=scale.device)[steps]
            refined = self.refiner(x, parts.total()[..., shapes.locations // 2], numbers)
            parts = refined._replace(terms=parts.terms | refined.terms)
        if self.covariate_head is not None:
            # A covariate's effect is often absolute, so the head must know the window's scale.
            known = None if (ahead := x.known(shapes.context)) is None else ahead[:, steps]
            size = self.normaliser.relative_scale(scale).to(dtype)
            correction = self.covariate_head(parts.total(), known, x.static_covariates, size, usual)
            parts.terms["covariate_head"] = correction.to(dtype)
        # Training would learn to undo the smoothing.
        if self.smoother is not None and not self.training:
            for name, term in parts.terms.items():
                parts.terms[name] = torch.einsum("gh,bhcp->bgcp", self.smoother, term).to(dtype)
        return parts

    def width_unit(self, x: Inputs) -> Tensor | float:
        """(B, 1, C, 1): what a distribution's width starts in proportion to, in window units."""
        if not self.width_by_change:
            return 1.0
        y, seen = by_column(x.past_target, x.observed)
        return typical_change(y, seen, self.period)[0].unsqueeze(1)

    def floor(self, context: Tensor, lowest: Tensor | None) -> Tensor:
        """(B, 1, C): the least that may be forecast from these raw contexts, zero or -inf."""
        floored = self.normaliser.never_negative(context, lowest)
        if self.options.non_negative is not None:
            floored = torch.full_like(floored, self.options.non_negative)
        return torch.where(floored, 0, -torch.inf).to(context.dtype)

    def _added_deviation(
        self, n: Normalised, context: Tensor, future: Tensor | None, change: Tensor | None
    ) -> Tensor | None:
        """(B, H or 1, C): what missing and untried inputs add to the errors' deviation."""
        L, added = self.shapes.context, None
        if (observed := n.x.observed) is not None:
            share = size_unknown(observed)
            if not self.config.is_pretrained:  # That one has learned from thin and gappy contexts.
                share = share.maximum(pattern_unknown(observed, self.period))
            if future is not None:
                absent = future[:, L:].isnan().all(1, keepdim=True)
                share = share.maximum(absent.to(share.dtype).mean(-1, keepdim=True).sqrt())
            added = self.missing_weight * share * self.normaliser.deviation(n)
        if future is None or self.effects.slopes is None:
            return added
        # A covariate that is missing is one of its deviations from its mean.
        unknown = (self.normaliser.future.excess(future) + future.isnan())[:, L:]
        untried = self.effects.untried(unknown, n.shift, change_of(context, change))
        return untried if added is None else added + untried

    def _obscure(self, context: Tensor, future: Tensor, change: Tensor | None) -> Tensor:
        """(B, L, C): steps whose base is unknown, since a covariate was briefly far out there."""
        excess = self.normaliser.future.excess(future)[:, : self.shapes.context]
        change = change_of(context, change)
        brief = (excess - 2 * excess.mean(1, keepdim=True)).clamp(min=0)
        return self.effects.untried(brief, context, change) > self.effects.unit(change)

    def _with_idle(self, f: Forecast, idle: Tensor) -> Forecast:
        """The forecast, with that of `Idle` for the (B, 1, C) windows that are."""
        at, known = idle.unsqueeze(-1), self.idle
        skew = known.mean - known.outputs[:, self.shapes.locations // 2]
        return f._replace(
            output=torch.where(at, known.outputs, f.output),
            scale=torch.where(idle, known.scale.to(f.scale.dtype), f.scale),
            width=torch.where(at, float(not self.shapes.levels), f.width),
            skew=None if f.skew is None else torch.where(idle, skew, f.skew),
        )

    def forward(
        self,
        past_target: Tensor,
        past_covariates: Tensor | None = None,
        future_covariates: Tensor | None = None,
        static_covariates: Tensor | None = None,
        change: Tensor | None = None,
        lowest: Tensor | None = None,
        phase: Tensor | None = None,
        complete: bool = False,
        dates: Tensor | None = None,
        steps: Tensor | slice = slice(None),
    ) -> Forecast:
        """Forecast some `steps` from raw windows. The other arguments are those of `Windows`."""
        covariates, base = (past_covariates, future_covariates), past_target
        if effect := self.effect(past_target, future_covariates, dates, change):
            base, complete = effect.removed_from(base), complete and self.effects.closers is None
            effect = effect.at_steps(slice(self.shapes.context, None)).at_steps(steps)
        if not self.training:  # A fit has taken the wild values out of its whole series.
            wild = self.normaliser.wild(base, *covariates, change, self.seasons)
            if future_covariates is not None and self.effects.slopes is not None:
                obscure = self._obscure(past_target, future_covariates, change)
                wild = obscure if wild is None else wild | obscure
            if wild is not None:
                base, past_target = (x.masked_fill(wild, torch.nan) for x in (base, past_target))
                complete = False
        n = self.normaliser(base, *covariates, static_covariates, change, phase, complete)
        usual = (
            None if future_covariates is None else self.normaliser.usual_values(future_covariates)
        )
        parts = self.parts(n.x, n.scale, steps, usual)
        output, width, skew = parts.total(), parts.width, parts.skew
        if self.width_by_change and self.refiner is None:
            width = self.width_unit(n.x)
        if self.spread is not None:
            output, factors, skew = self.spread(output)
            width = width * factors
        forecast = Forecast(output, n.shift, n.scale, width, steps, skew, effect)
        if self.training:
            return forecast
        forecast = self._with_idle(forecast, (n.scale == 0) & (n.shift == 0))
        return forecast._replace(
            floor=self.floor(past_target, lowest),
            added_deviation=self._added_deviation(n, past_target, future_covariates, change),
            inputs=n.x,
            terms=parts.terms,
        )
