"""How each of Darts' likelihoods takes the data's units.

A network forecasts a level and, where the family has one, a spread, both in the data's units.
Each row of the table turns those into the raw outputs that the Darts likelihood expects.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import torch
from darts.utils.likelihood_models.base import LikelihoodType
from darts.utils.likelihood_models.torch import QuantileRegression, TorchLikelihood
from torch import Tensor


class Support(NamedTuple):
    """The values that a family can give, and how its loss may be rescaled."""

    units: Literal["location", "scale", "count", "none"]
    words: str
    excludes: Callable[[np.ndarray], np.ndarray]
    filler: float  # a value inside it, to stand in a gap


_REAL = Support("location", "finite", np.isinf, 0.0)
_POSITIVE = Support("scale", "above 0", lambda y: y <= 0, 1.0)
_NOT_NEGATIVE = Support("scale", "at least 0", lambda y: y < 0, 1.0)
_RATE = Support("count", "at least 0", lambda y: y < 0, 1.0)
_COUNT = Support("count", "a whole number of at least 0", lambda y: (y < 0) | (y % 1 > 0), 1.0)
_BINARY = Support("none", "0 or 1", lambda y: np.abs(y * (1 - y)) > 0, 0.0)
_UNIT = Support("none", "in [0, 1]", lambda y: (y < 0) | (y > 1), 0.5)
_OPEN_UNIT = Support("none", "in (0, 1)", lambda y: (y <= 0) | (y >= 1), 0.5)


def _raw(x: Tensor) -> Tensor:
    """The inverse of the softplus that Darts applies to a positive parameter."""
    return x + torch.log(-torch.expm1(-x))


class Family(NamedTuple):
    """A likelihood's support, and its raw outputs for a level `m` and a spread `s`."""

    support: Support
    outputs: Callable[..., tuple[Tensor, ...]] | None = None  # None: the network's own outputs
    centred: bool = True  # whether the level is its centre, so that a linear forecast can start it


# A half-normal's sigma over its mean, which is about the square root of pi / 2.
_HALF_NORMAL_SIGMA = 1.25
# With this factor, a Weibull whose spread is about half its level starts as an exponential.
_WEIBULL_SPREAD = 3
# A negative binomial with no dispersion at all would need infinitely many trials.
_LEAST_DISPERSION = 1e-5
# A beta starts with at least this variance, and its concentration moves at this pace.
_LEAST_BETA_VARIANCE, _BETA_PACE = 1e-6, 0.5

_LOCATION_SCALE = Family(_REAL, lambda m, s: (m, _raw(s)))
_Type = LikelihoodType
FAMILIES: dict[LikelihoodType, Family] = {
    _Type.Quantile: Family(_REAL),
    _Type.Gaussian: _LOCATION_SCALE,
    _Type.Laplace: _LOCATION_SCALE,
    _Type.Cauchy: _LOCATION_SCALE,
    _Type.Gumbel: _LOCATION_SCALE._replace(centred=False),
    _Type.Exponential: Family(_NOT_NEGATIVE, lambda m: (_raw(1 / m),)),
    _Type.HalfNormal: Family(_NOT_NEGATIVE, lambda m: (_raw(_HALF_NORMAL_SIGMA * m),)),
    _Type.Gamma: Family(_POSITIVE, lambda m, s: (_raw((m / s) ** 2), _raw(m / s / s))),
    _Type.LogNormal: Family(
        _POSITIVE, lambda m, s: (m.log(), _raw((s / m).log1p())), centred=False
    ),
    _Type.Weibull: Family(
        _POSITIVE,
        lambda m, s: (_raw(m), _raw(1 / (_WEIBULL_SPREAD * s / m).log1p())),
        centred=False,
    ),
    _Type.Poisson: Family(_RATE, lambda m: (_raw(m),)),
    _Type.NegativeBinomial: Family(
        _COUNT, lambda m, s: (_raw(m), _raw((s / m) ** 2 + _LEAST_DISPERSION))
    ),
    _Type.Geometric: Family(_COUNT, lambda m: (-m.log(),)),
    _Type.Bernoulli: Family(_BINARY, centred=False),
    _Type.ContinuousBernoulli: Family(_UNIT, centred=False),
    _Type.Beta: Family(_OPEN_UNIT, centred=False),
    _Type.Dirichlet: Family(_OPEN_UNIT, centred=False),
}


def beta_start(mean: float, deviation: float, error: float) -> Tensor:
    """(3, 2): the affine map under which a standardised forecast and a second output give the two
    raw parameters of a beta distribution with that mean, and about that `error` in deviations."""
    variance = max((deviation * error) ** 2, _LEAST_BETA_VARIANCE)
    total = max(mean * (1 - mean) / variance - 1, 2)
    rows = [[deviation, -deviation], [_BETA_PACE * mean, _BETA_PACE * (1 - mean)], [mean, 1 - mean]]
    return total * torch.tensor(rows)


def family_of(likelihood: TorchLikelihood | None) -> Family:
    """A point forecast takes its units as a median does."""
    return FAMILIES[likelihood.type if likelihood else LikelihoodType.Quantile]


def levels_of(likelihood: TorchLikelihood | None) -> list[float]:
    """The levels of the outputs that move with a series' level."""
    return likelihood.quantiles if isinstance(likelihood, QuantileRegression) else [0.5]
