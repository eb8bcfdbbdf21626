"""Weighing several members' forecasts, and calibrating the intervals of their blend.

A forecast is (windows, steps, C, 1 + Q): the point, and then the quantiles if they are wanted.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .calibration import Scored, width_losses
from .evidence import evidence, trust
from .likelihoods import pinball

# The weights are chosen in this many equal parts, on at most this many targets.
_PARTS, _MOST_TARGETS = 20, 2**15
# The chosen weights count at most this much against prior ones, and half of that with this much
# evidence. The newest rows are one stretch of time, which the future need not resemble.
_MOST_TRUST, _HALF_TRUST = 0.5, 20
# A member whose loss is this many times the best one's has no claim to its prior weight.
# With this little evidence, the factor is squared.
_HOPELESS, _HALF_JUDGED = 1.25, 10


class Truth(NamedTuple):
    """What some windows should have forecast. Each is (windows, H, C), or broadcasts to that."""

    target: Tensor
    per_unit: Tensor  # the factor that makes the errors of all series alike
    weight: Tensor  # zero for a target that does not count
    floor: Tensor

    def errors(self, forecast: Tensor) -> Tensor:
        """The truth less a forecast, in units."""
        return ((self.target[..., None] - forecast) * self.per_unit[..., None]).float()

    def mean_error(self, points: Tensor) -> float:
        """The mean absolute error, in units, of those (windows, H, C) points that are there."""
        sizes = self.errors(points.unsqueeze(-1))[..., 0].abs()
        return float((sizes * self.weight).nansum() / (self.weight * sizes.isfinite()).sum())

    @property
    def evidence(self) -> float:
        """About how many independent forecasts these are worth."""
        return evidence(len(self.target), self.target.shape[1])


def completed(forecast: Tensor, others: Tensor) -> Tensor:
    """A forecast with NaN for what it lacks, filled in from the `others`' blend.

    So a member with no quantiles takes theirs around its own point.
    """
    forecast = forecast.to(others.dtype)
    moved = others + (forecast[..., :1] - others[..., :1]).nan_to_num()
    return torch.where(forecast.isnan(), moved, forecast)


def blended(forecasts: Iterable[Tensor], weights: Sequence[float]) -> Tensor:
    """The weighted mean, level by level. The first forecast lacks nothing, and has some weight.

    Where half of the weight says zero, so does the blend. An interval that began just above zero
    would miss every day without a sale.
    """
    mean, zeros, total = None, torch.zeros(()), 0.0
    for forecast, weight in zip(forecasts, weights, strict=True):
        total += weight
        mean = forecast if mean is None else mean.lerp(completed(forecast, mean), weight / total)
        zeros = zeros + weight * (forecast == 0)
    assert mean is not None
    return mean.masked_fill(2 * zeros >= total, 0)


def median_of(forecast: Tensor) -> Tensor:
    """(windows, steps, C): the median, or the point of a member that has no quantiles."""
    median = forecast[..., forecast.shape[-1] // 2]
    return torch.where(median.isnan(), forecast[..., 0], median)


def widened(forecast: Tensor, factors: Tensor | float, floor: Tensor) -> Tensor:
    """The forecast with its quantiles spread by `factors` (steps, 1, 1), and above its floor."""
    point, quantiles, median = forecast[..., :1], forecast[..., 1:], median_of(forecast)[..., None]
    spread = (median + factors * (quantiles - median)).to(point.dtype)
    spread = spread.masked_fill(quantiles == 0, 0).sort().values  # No narrowing lifts one off zero.
    return torch.cat([point, spread], -1).maximum(floor.unsqueeze(-1))


def choose_weights(
    forecasts: Sequence[Tensor], truth: Truth, levels: Tensor, networks: int, prior: np.ndarray
) -> np.ndarray:
    """The weights whose blend has the lowest quantile loss, shrunk towards the `prior` ones.

    The first `networks` forecasts lack nothing, and the best of them always gets some weight.
    """
    usual = blended(forecasts[:networks], [1] * networks)
    counted = truth.weight.flatten().nonzero()[:, 0]
    counted = counted[np.random.default_rng(0).permutation(len(counted))[:_MOST_TARGETS]]
    errors = torch.stack(
        [truth.errors(completed(each, usual))[..., 1:].flatten(0, 2)[counted] for each in forecasts]
    )
    weight = truth.weight.flatten()[counted].float()

    # Each part goes to the member that helps the blend most (Caruana et al., ICML 2004).
    total, parts = torch.zeros_like(errors[0]), np.zeros(len(errors))
    for _ in range(_PARTS):
        best = int((pinball(total + errors, levels).mean(-1) @ weight).argmin())
        total += errors[best]
        parts[best] += 1

    losses = (pinball(errors, levels).mean(-1) @ weight).numpy()
    bound = _HOPELESS ** (1 / trust(truth.evidence, _HALF_JUDGED))
    claims, best = prior * (losses <= bound * losses.min()), int(losses[:networks].argmin())
    claims[best] = max(claims[best], claims.sum() / _PARTS)
    share = _MOST_TRUST * trust(truth.evidence, _HALF_TRUST)
    return share * parts / _PARTS + (1 - share) * claims / claims.sum()


def blend_width_losses(forecast: Tensor, truth: Truth, levels: Tensor) -> Tensor:
    """`width_losses` of a blend's forecast."""

    @cache
    def losses(factor: float) -> Tensor:
        errors = truth.errors(widened(forecast, factor, truth.floor)[..., 1:])
        return pinball(errors, levels).mean(-1) * truth.weight

    def total(steps: slice, factor: float) -> Tensor:
        return losses(factor)[:, steps].nansum()

    return width_losses([Scored(truth.weight, total)], forecast.shape[1])
