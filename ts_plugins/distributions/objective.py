"""From the network's outputs to forecasts in the data's units, and to the loss."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss, softplus

from ..engine import Windows
from ..networks import Forecast
from ..networks.layers.normalisation import reciprocal
from .calibration import ErrorModel, best_factors
from .likelihoods import Family, Likelihood, family_of, pinball

# Stands in for zero where a value must be positive.
TINY = 1e-20
# A spread is at least this share of the starting error, and this share of a positive level.
_LEAST_SPREAD, _LEAST_RELATIVE_SPREAD = 1e-3, 1e-6
# A positive level bends away from zero within this share of the window's scale, and stays above
# this share of that bend.
_BEND, _LEAST_LEVEL = 0.25, 1e-4
# The weight of the absolute error in the loss "mse_mae".
_MAE_WEIGHT = 0.5
# The mean's squared error counts this much beside each quantile's loss. Adam trains the skew's own
# weights as fast at any weight, and a larger one lets large errors sway the shared ones.
_SKEW_WEIGHT = 0.002
# For the mean, an invented window counts this much beside a real one.
_INVENTED_WEIGHT = 0.1
# Beyond this many deviations, an error pulls the mean no harder.
_WILD_ERROR = 20
# A series' deviation is taken to be this share of the usual size of its changes.
_CHANGE_SHARE = 0.4
_SOFTPLUS_OF_ONE = math.log(math.e - 1)


class Objective(nn.Module):
    """A point loss, or a Darts likelihood, with the units of its parameters."""

    error_size: Tensor
    widening: Tensor
    levels: Tensor
    normal_scores: Tensor
    to_raw: Tensor

    def __init__(
        self, horizon: int, reach: int, loss: str, likelihood: Likelihood | None, pretrained: bool
    ) -> None:
        """The errors of `reach` steps carry on. A `pretrained` network has good widths."""
        super().__init__()
        self.point_loss, self.likelihood = loss, likelihood
        self.units = self.family.support.units
        self.has_quantiles = bool(likelihood and likelihood.levels)
        levels = likelihood.levels if likelihood else ()
        self.levels = nn.Buffer(torch.tensor(levels or [0.5]), persistent=False)
        self.normal_scores = nn.Buffer(torch.special.ndtri(self.levels), persistent=False)
        self.locations = len(self.levels)
        # The linear start's error at each step; distributions start that wide.
        self.error_size = nn.Buffer(torch.ones(horizon, 1, 1))
        # Errors on unseen windows ask for this factor on each step's width.
        self.widening = nn.Buffer(torch.ones(horizon, 1, 1))
        # An affine map from the outputs to a bounded family's raw parameters, with its bias last.
        count = likelihood.parameters if likelihood and self.units == "none" else 0
        self.to_raw = nn.Buffer(torch.eye(count + 1, count))
        self.errors = None if likelihood is None else ErrorModel(horizon, reach, pretrained)

    @property
    def family(self) -> Family:
        """How the likelihood takes the data's units."""
        return family_of(self.likelihood)

    @property
    def measures_errors(self) -> bool:
        """Whether this is a point or quantile loss, and not one of `torch.distributions`."""
        return self.likelihood is None or self.likelihood.is_pinball

    @property
    def has_width(self) -> bool:
        """Whether the forecast is a distribution whose width is free of its level."""
        several = self.likelihood is not None and self.likelihood.parameters > 1
        return several and self.units != "none"

    def calibrate(self, losses: Tensor, evidence: float, forget: bool) -> None:
        """Set the widths by `width_losses`, which replace or else join those that came before."""
        assert self.errors is not None
        self.errors.learn(losses, evidence, forget)
        self.widening.copy_(self.errors.factors())

    def widen_to(self, losses: Tensor) -> None:
        """Take these `width_losses` for each group of steps in which they ask for more width."""
        assert self.errors is not None
        old, losses = self.errors.losses, losses.to(self.errors.losses)
        wider = losses.isfinite().all(0) & (losses.argmin(0) >= old.argmin(0))
        old.copy_(torch.where(wider, losses, old))
        self.widening.clamp_(min=self.errors.factors())

    def rescale(self, losses: Tensor) -> None:
        """Move the widths that training starts from to the best ones by `width_losses`."""
        self.error_size.mul_(best_factors(losses, len(self.error_size)))

    # Forecasts

    def _shape(
        self, forecast: Forecast, widening: Tensor | float = 1, added: Tensor | None = None
    ) -> Tensor:
        """(B, h, C, P): the point, the quantiles, or a level and a spread, in the data's units."""
        z, shift, scale = forecast.output, forecast.shift[..., None], forecast.scale[..., None]
        if self.units == "none":
            return (z @ self.to_raw[:-1] + self.to_raw[-1]).to(scale.dtype)
        if self.has_quantiles:
            z = z + self.error_size[forecast.steps] * self.normal_scores * forecast.width
            z = z.sort(-1).values
            median = z[..., self.locations // 2, None]
            offsets = scale * (widening * (z - median))
            if added is not None:
                offsets = _in_quadrature(
                    offsets.abs(), (added[..., None] * self.normal_scores).abs()
                )
                offsets = offsets * self.normal_scores.sign()
            return shift + scale * median + offsets
        level = shift + scale * z[..., :1]
        if self.likelihood is None:
            return level
        spread = softplus(z[..., 1:] + _SOFTPLUS_OF_ONE) + _LEAST_SPREAD
        spread = scale * (widening * self.error_size[forecast.steps] * forecast.width * spread)
        if added is not None:
            spread = _in_quadrature(spread, added[..., None])
        if self.units != "location":
            bend = (_BEND * scale).clamp(min=TINY)
            level = level.relu() + bend * (softplus(-level.abs() / bend) + _LEAST_LEVEL)
            spread = spread.maximum(_LEAST_RELATIVE_SPREAD * level)
        return torch.cat([level, spread.clamp(min=TINY)], -1)[..., : z.shape[-1]]

    def raw(self, shape: Tensor) -> Tensor:
        """The outputs that Darts' likelihood expects for distributions of this shape."""
        outputs = self.family.outputs
        return shape if outputs is None else torch.cat(outputs(*shape.split(1, -1)), -1)

    def forward(self, forecast: Forecast) -> Tensor:
        """(B, h, C, P): the raw outputs as training sees them."""
        return self.raw(self._shape(forecast.of_series()))

    def shape(self, forecast: Forecast) -> Tensor:
        """(B, H, C, P): the forecast as users get it, calibrated and above its floor."""
        forecast = forecast.of_series()
        shape = self._shape(forecast, self.widening, forecast.added_deviation)
        if self.likelihood is None:
            shape = self._centre(forecast, shape).unsqueeze(-1)
        if forecast.floor is None or self.units != "location":
            return shape
        locations, others = shape[..., : self.locations], shape[..., self.locations :]
        return torch.cat([locations.maximum(forecast.floor[..., None]), others], -1)

    def describe(self, forecast: Forecast) -> Tensor:
        """(B, H, C, 1 + P): the point forecast, and then the `shape`."""
        shape = self.shape(forecast := forecast.of_series())
        if self.likelihood is None:
            point = shape[..., 0]
        elif self.has_quantiles:
            point = self._centre(forecast, self._shape(forecast, self.widening))
        else:
            point = self.likelihood.mean(self.raw(shape))
            point = torch.where(point.isfinite(), point, shape[..., 0])  # A Cauchy has no mean.
        if forecast.floor is not None:
            point = point.maximum(forecast.floor)
        return torch.cat([point.unsqueeze(-1), shape], -1)

    def parameters_of(self, shape: Tensor) -> Tensor:
        """(B, H, C, P): a point as it is, or the likelihood's parameters as Darts gives them."""
        if self.likelihood is None:
            return shape
        return self.likelihood.parameters_of(self.raw(shape)).reshape(shape.shape)

    def _centre(self, forecast: Forecast, shape: Tensor) -> Tensor:
        """(B, h, C): the median of a point or quantile forecast, or its mean if that is wanted."""
        median = shape[..., self.locations // 2]
        if self.point_loss != "mean":
            return median
        if forecast.skew is not None:
            return median + forecast.scale * forecast.skew
        # Without a skew, each quantile stands for the probability around it.
        edges = torch.nn.functional.pad((self.levels[1:] + self.levels[:-1]) / 2, (0, 1), value=1)
        weights = edges.diff(prepend=edges.new_zeros(1))
        return median + ((shape - median.unsqueeze(-1)) * weights).sum(-1)

    # Losses

    def loss(
        self, forecast: Forecast, w: Windows, unit: Tensor, widening: float = 1, skew: bool = False
    ) -> Tensor:
        """The weighted mean loss of the observed targets, measured in `unit` (B, 1, C).

        With `skew`, it includes the squared error of the mean, which only training needs.
        """
        forecast, target, weight = forecast.of_series(), w.future_target, w.weight
        assert target is not None
        usable = None if w.complete else observed(w)
        # Priors are given in the data's units, so their loss cannot be rescaled.
        if self.units in ("location", "scale") and not (
            self.likelihood and self.likelihood.has_prior
        ):
            zero = forecast.shift if self.units == "location" else 0
            per_unit = reciprocal(unit)
            target = (target - zero) * per_unit
            shift, scale = (forecast.shift - zero) * per_unit, forecast.scale * per_unit
            forecast = forecast._replace(shift=shift, scale=scale)
        if self.family.outputs is not None:
            # A series that has been constant so far is forecast as certain, and teaches nothing.
            varies = (forecast.scale > 0).expand_as(target)
            usable = varies if usable is None else usable & varies
            forecast = forecast._replace(scale=torch.where(forecast.scale > 0, forecast.scale, 1))
        if usable is not None:
            filler = self.family.support.filler
            if self.likelihood and self.likelihood.name == "dirichlet":
                usable, filler = usable.all(-1, keepdim=True), 1 / target.shape[-1]
            target = torch.where(usable, target, filler)
            share = usable / usable.to(target.dtype).mean().clamp(min=TINY)
            weight = share if weight is None else weight * share
        output = self.raw(self._shape(forecast, widening))
        robust = forecast.skew is not None and self.point_loss == "mean" and self.measures_errors
        loss = self._mean_loss(output, target, weight, "mae" if robust else self.point_loss)
        if robust and skew:
            loss = loss + self._skew_loss(forecast, output.detach(), target, w, unit, weight)
        return loss

    def _skew_loss(
        self, f: Forecast, shape: Tensor, y: Tensor, w: Windows, unit: Tensor, weight: Tensor | None
    ) -> Tensor:
        """The mean's squared error. Invented windows have a skew that the data does not, so they
        teach that there is none, which also keeps a few real windows from making one up."""
        real = y.new_ones(()) * w.real
        aim = real * y + (1 - real) * shape[..., self.locations // 2]
        errors = (aim - self._centre(f, shape)) * _per_size(f, w, unit)
        squares = 2 * huber_loss(errors, torch.zeros_like(errors), "none", _WILD_ERROR)
        squares = squares * real.clamp(min=_INVENTED_WEIGHT) * (1 if weight is None else weight)
        return _SKEW_WEIGHT * self.locations * squares.mean()

    def _mean_loss(
        self, output: Tensor, target: Tensor, weight: Tensor | None, point_loss: str
    ) -> Tensor:
        if self.likelihood is not None and not self.measures_errors:
            if weight is not None and self.likelihood.name == "dirichlet":
                weight = weight.mean(-1)  # It has one density for all the columns.
            return self.likelihood.loss(output, target, weight)
        error = target.unsqueeze(-1) - output
        if self.has_quantiles:
            losses = pinball(error, self.levels).sum(-1, True)
        elif point_loss == "mse_mae":
            losses = error.square() + _MAE_WEIGHT * error.abs()
        else:
            losses = error.abs() if point_loss == "mae" else error.square()
        return (losses if weight is None else losses * weight.unsqueeze(-1)).mean()


def _per_size(forecast: Forecast, w: Windows, unit: Tensor) -> Tensor:
    """(B, 1, C): the factor from a loss's `unit` to one that only the past has set.

    A series' deviation is larger if a large sale is still to come, which would bias the mean low.
    A skew is in units of the window's scale, so under this geometric mean the errors sum to zero.
    """
    if w.change is None:
        return reciprocal(forecast.scale)
    usual = _CHANGE_SHARE * w.change.unsqueeze(1) * reciprocal(unit)
    return reciprocal((forecast.scale.maximum(usual) * usual).sqrt())


def _in_quadrature(a: Tensor, b: Tensor) -> Tensor:
    """The square root of the sum of two sizes' squares, which themselves might overflow."""
    larger = a.maximum(b)
    return larger * (1 + (a.minimum(b) * reciprocal(larger)) ** 2).sqrt()


def observed(w: Windows) -> Tensor:
    """(B, H, C): the targets that were observed, in columns that have a context."""
    assert w.future_target is not None
    return ~(w.future_target.isnan() | w.past_target.isnan().all(1, keepdim=True))
