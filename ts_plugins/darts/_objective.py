"""From the network's outputs to forecasts in the data's units, and to the loss."""

import math

import torch
from darts.utils.likelihood_models.base import LikelihoodType
from darts.utils.likelihood_models.torch import QuantileRegression, TorchLikelihood
from torch import Tensor, nn
from torch.nn.functional import softplus

from ..engine import Windows
from ..networks import Forecast
from ..networks.layers.normalisation import reciprocal
from ._likelihoods import FAMILIES, Family

# Stands in for zero where a value must be positive.
_TINY = 1e-20
# A spread is at least this share of the starting error, and this share of a positive level.
_LEAST_SPREAD, _LEAST_RELATIVE_SPREAD = 1e-3, 1e-6
# A positive level bends away from zero within this share of the window's scale, and stays above
# this share of that bend.
_BEND, _LEAST_LEVEL = 0.25, 1e-4
# The weight of the absolute error in the loss "mse_mae".
_MAE_WEIGHT = 0.5
_SOFTPLUS_OF_ONE = math.log(math.e - 1)


class Objective(nn.Module):
    """A point loss, or a Darts likelihood, with the units of its parameters."""

    error_size: Tensor
    widening: Tensor
    levels: Tensor
    normal_scores: Tensor

    def __init__(self, horizon: int, loss: str, likelihood: TorchLikelihood | None) -> None:
        super().__init__()
        self.point_loss, self.likelihood = loss, likelihood
        self.units = self.family.support.units
        levels = likelihood.quantiles if isinstance(likelihood, QuantileRegression) else [0.5]
        self.levels = nn.Buffer(torch.tensor(levels), persistent=False)
        self.normal_scores = nn.Buffer(torch.special.ndtri(self.levels), persistent=False)
        self.locations = len(levels)
        self.has_quantiles = isinstance(likelihood, QuantileRegression)
        # The linear start's error at each step; distributions start that wide.
        self.error_size = nn.Buffer(torch.ones(horizon, 1, 1))
        # Errors on new windows exceed those in training, so distributions are this much wider.
        self.widening = nn.Buffer(torch.ones(1))

    @property
    def family(self) -> Family:
        """A point forecast takes its units as a median does."""
        return FAMILIES[self.likelihood.type if self.likelihood else LikelihoodType.Quantile]

    @property
    def measures_errors(self) -> bool:
        """Whether this is a point or quantile loss, and not one of `torch.distributions`."""
        return self.likelihood is None or type(self.likelihood) is QuantileRegression

    @property
    def has_width(self) -> bool:
        """Whether the forecast is a distribution whose width is free of its level."""
        return self.likelihood is not None and self.likelihood.num_parameters > 1

    def draw(self, output: Tensor, parameters: bool) -> Tensor:
        """From raw outputs to the point forecast, a sample, or the distribution's `parameters`."""
        if self.likelihood is None:
            return output.squeeze(-1)
        if parameters:
            return self.likelihood.predict_likelihood_parameters(output)
        return self.likelihood.sample(output)

    def quantile_offsets(self, forecast: Forecast) -> Tensor:
        """How far from the median the quantiles start, in window units."""
        return self.error_size[forecast.steps] * self.normal_scores * forecast.width

    def forward(self, forecast: Forecast) -> Tensor:
        """(B, H, C, P): the raw outputs that Darts expects, in the units of `forecast`."""
        z, shift, scale = forecast.output, forecast.shift[..., None], forecast.scale[..., None]
        if self.units == "none":
            return z.to(scale.dtype)
        if self.has_quantiles:
            z = (z + self.quantile_offsets(forecast)).sort(-1).values
            median = z[..., self.locations // 2, None]
            z = median + self.widening * (z - median)
        if self.family.outputs is None:
            return shift + scale * z
        level = shift + scale * z[..., :1]
        spread = softplus(z[..., 1:] + _SOFTPLUS_OF_ONE) + _LEAST_SPREAD
        spread = scale * (self.widening * self.error_size[forecast.steps] * forecast.width * spread)
        if self.units != "location":
            bend = (_BEND * scale).clamp(min=_TINY)
            level = level.relu() + bend * (softplus(-level.abs() / bend) + _LEAST_LEVEL)
            spread = spread.maximum(_LEAST_RELATIVE_SPREAD * level)
        parts = (level, spread.clamp(min=_TINY))[: z.shape[-1]]
        return torch.cat(self.family.outputs(*parts), -1)

    def loss(self, forecast: Forecast, w: Windows, unit: Tensor) -> Tensor:
        """The weighted mean loss of the observed targets, measured in `unit` (B, 1, C)."""
        target, weight = w.future_target, w.weight
        assert target is not None
        usable = None if w.complete else observed(w)
        if self.units in ("location", "scale") and not self._has_prior():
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
            if self.likelihood and self.likelihood.type is LikelihoodType.Dirichlet:
                usable, filler = usable.all(-1, keepdim=True), 1 / target.shape[-1]
            target = torch.where(usable, target, filler)
            share = usable / usable.to(target.dtype).mean().clamp(min=_TINY)
            weight = share if weight is None else weight * share
        return self._mean_loss(self(forecast), target, weight)

    def _has_prior(self) -> bool:
        """Priors are given in the data's units, so their loss cannot be rescaled."""
        settings = vars(self.likelihood).items() if self.likelihood else ()
        return any(
            k.startswith("prior_") and k != "prior_strength" and v is not None for k, v in settings
        )

    def _mean_loss(self, output: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        if self.likelihood is not None and not self.measures_errors:
            if weight is not None and self.likelihood.type is LikelihoodType.Dirichlet:
                weight = weight.mean(-1)  # It has one density for all the columns.
            return self.likelihood.compute_loss(output, target, weight)
        error = target.unsqueeze(-1) - output
        if self.has_quantiles:
            losses = torch.maximum(self.levels * error, (self.levels - 1) * error).sum(-1, True)
        elif self.point_loss == "mse_mae":
            losses = error.square() + _MAE_WEIGHT * error.abs()
        else:
            losses = error.square() if self.point_loss == "mse" else error.abs()
        return (losses if weight is None else losses * weight.unsqueeze(-1)).mean()


def observed(w: Windows) -> Tensor:
    """(B, H, C): the targets that were observed, in columns that have a context."""
    assert w.future_target is not None
    return ~(w.future_target.isnan() | w.past_target.isnan().all(1, keepdim=True))
