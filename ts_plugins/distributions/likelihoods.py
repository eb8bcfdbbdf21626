"""How each of Darts' likelihoods takes the data's units.

A network forecasts a level and, where the family has one, a spread, both in the data's units.
Each row of the table turns those into the raw outputs that the Darts likelihood expects.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import torch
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


# A half-normal's sigma over its mean, which is about the square root of pi / 2.
_HALF_NORMAL_SIGMA = 1.25
# With this factor, a Weibull whose spread is about half its level starts as an exponential.
_WEIBULL_SPREAD = 3
# A negative binomial with no dispersion at all would need infinitely many trials.
_LEAST_DISPERSION = 1e-5
# A beta starts with at least this variance, and its concentration moves at this rate.
_LEAST_BETA_VARIANCE, _BETA_RATE = 1e-6, 0.5

_LOCATION_SCALE = Family(_REAL, lambda m, s: (m, _raw(s)))
FAMILIES: dict[str, Family] = {
    "quantile": Family(_REAL),
    "gaussian": _LOCATION_SCALE,
    "laplace": _LOCATION_SCALE,
    "cauchy": _LOCATION_SCALE,
    "gumbel": _LOCATION_SCALE,
    "exponential": Family(_NOT_NEGATIVE, lambda m: (_raw(1 / m),)),
    "halfnormal": Family(_NOT_NEGATIVE, lambda m: (_raw(_HALF_NORMAL_SIGMA * m),)),
    "gamma": Family(_POSITIVE, lambda m, s: (_raw((m / s) ** 2), _raw(m / s / s))),
    "lognormal": Family(_POSITIVE, lambda m, s: (m.log(), _raw((s / m).log1p()))),
    "weibull": Family(
        _POSITIVE,
        lambda m, s: (_raw(m), _raw(1 / (_WEIBULL_SPREAD * s / m).log1p())),
    ),
    "poisson": Family(_RATE, lambda m: (_raw(m),)),
    "negativebinomial": Family(
        _COUNT, lambda m, s: (_raw(m), _raw((s / m) ** 2 + _LEAST_DISPERSION))
    ),
    "geometric": Family(_COUNT, lambda m: (-m.log(),)),
    "bernoulli": Family(_BINARY),
    "continuousbernoulli": Family(_UNIT),
    "beta": Family(_OPEN_UNIT),
    "dirichlet": Family(_OPEN_UNIT),
}


def beta_start(mean: float, deviation: float, error: float) -> Tensor:
    """(3, 2): the affine map under which a standardised forecast and a second output give the two
    raw parameters of a beta distribution with that mean, and about that `error` in deviations."""
    variance = max((deviation * error) ** 2, _LEAST_BETA_VARIANCE)
    total = max(mean * (1 - mean) / variance - 1, 2)
    rows = [[deviation, -deviation], [_BETA_RATE * mean, _BETA_RATE * (1 - mean)], [mean, 1 - mean]]
    return total * torch.tensor(rows)


class Likelihood(NamedTuple):
    """What is needed of one of Darts' likelihoods. Each function takes its raw outputs."""

    name: str  # its key in `FAMILIES`
    parameters: int
    levels: tuple[float, ...]  # those of its quantiles, if that is what it gives
    is_pinball: bool  # whether its loss is the plain loss of those quantiles
    has_prior: bool
    loss: Callable[[Tensor, Tensor, Tensor | None], Tensor]  # given the targets and their weights
    mean: Callable[[Tensor], Tensor]
    sample: Callable[[Tensor], Tensor]
    parameters_of: Callable[[Tensor], Tensor]


def family_of(likelihood: Likelihood | None) -> Family:
    """A point forecast takes its units as a median does."""
    return FAMILIES[likelihood.name if likelihood else "quantile"]


def pinball(errors: Tensor, levels: Tensor) -> Tensor:
    """The loss of each quantile, from the truth less the (..., Q) quantiles at these `levels`."""
    return errors * (levels - (errors < 0).to(errors.dtype))
