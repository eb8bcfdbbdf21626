"""Each known covariate's effect: the slope that best explains the errors of a linear forecast.

The forecast reads the series less the effects, so a season or a level that a covariate happens to
share is not credited to it. It is solved for the values and for their logarithms, and the way that
forecasts better decides whether a column's effects add or multiply.
"""

from typing import NamedTuple

import torch
from scipy.stats import t as student
from torch import Tensor

from ...networks import Surround
from ...networks.layers.normalisation import bridge, reciprocal
from ..linear_start import linear_map
from ..windows import Sample

_PASSES, _REWEIGHTINGS, _MOST_STEPS = 2, 3, 16
# Covariates that move together share an effect, as under a ridge of this share of their variation.
_SHARING = 0.01
# A slope's error comes from leaving out each of at most this many stretches of windows, and one
# that chance would give with more than this probability is dropped.
_STRETCHES, _CHANCE = 64, 0.05


class _Fit(NamedTuple):
    slopes: Tensor  # (F, C)
    forecast: Tensor  # (n, h, C)


def _moments(x: Tensor, y: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Normal equations (G, C, F, F) and (G, C, F), of (G, n, F) inputs and (G, n, C) others."""
    weighted = weight.mT.unsqueeze(2) * x.mT.unsqueeze(1)
    return weighted @ x.unsqueeze(1), (weighted @ y.mT.unsqueeze(-1))[..., 0]


def _solve(gram: Tensor, moments: Tensor, penalty: Tensor) -> Tensor:
    return torch.linalg.solve(gram + torch.diag_embed(penalty + 1e-9), moments)


def _believed(grams: Tensor, moments: Tensor) -> Tensor:
    """(C, F): the slopes, each shrunk by its jackknife error over the stretches."""
    G, gram, total = len(grams), grams.sum(0), moments.sum(0)
    variation = gram.diagonal(0, -2, -1)
    without = _solve(gram - grams, total - moments, _SHARING * variation)
    error = (G - 1) * without.var(0, correction=0)
    doubt = student.isf(_CHANCE / 2, G - 1) ** 2 * error * reciprocal(without.mean(0).square())
    share = (1 - doubt).clamp(min=0) * (variation > 0)
    penalty = variation * (1 / share.clamp(min=1e-9) - 1)
    return _solve(gram, total, penalty) * (share > 0)


def _fit(
    network: Surround, sample: Sample, y: Tensor, x: Tensor, importance: Tensor, steps: Tensor
) -> _Fit:
    """For (n, L + H, C) targets and (n, L + H, F) covariates, at some `steps` of the horizon."""
    w, (n, _, C) = sample.windows, y.shape
    L, H = w.past_target.shape[1], network.shapes.horizon
    # Neighbouring windows have the same rows, so a stretch holds a horizon of them at least.
    G = max(min(n // H, _STRETCHES), 2)

    def by_stretch(z: Tensor) -> Tensor:
        return z[: n - n % G].reshape(G, -1, z.shape[-1])

    slopes, forecast = x.new_zeros(x.shape[-1], C), y[:, L + steps]
    for _ in range(_PASSES):
        base = y - x @ slopes
        context = bridge(base[:, :L])
        plain = w._replace(past_target=base[:, :L], future_target=base[:, L:], unit=y.new_ones(1))
        if (carry := linear_map(network, sample._replace(windows=plain))) is None:
            break
        carry = carry[steps, -L:]
        news = x[:, L + steps] - carry @ x[:, :L]
        expected = carry @ context + (carry @ x[:, :L]) @ slopes
        surprise = y[:, L + steps] - expected
        counted, surprise = importance * surprise.isfinite(), surprise.nan_to_num()
        for _ in range(_REWEIGHTINGS):  # Large errors count by their size, and not by its square.
            errors = (surprise - news @ slopes).abs()
            usual = (errors * counted).sum((0, 1)) * reciprocal(counted.sum((0, 1)))
            weight = counted * usual * reciprocal(errors.hypot(usual))
            slopes = _believed(*_moments(*map(by_stretch, (news, surprise, weight)))).T
        forecast = expected + news @ slopes
    return _Fit(slopes, forecast)


def find_slopes(network: Surround, sample: Sample) -> None:
    """From windows in the order of time, whose closed steps are gaps."""
    w, H = sample.windows, network.shapes.horizon
    assert w.future_covariates is not None
    L, y = w.past_target.shape[1], sample.joined(w.past_target.shape[1])
    if len(y) < 2:
        return
    x = network.normaliser.future(w.future_covariates).double()
    steps = torch.linspace(0, H - 1, min(H, _MOST_STEPS)).round().long()
    weight = torch.ones(1) if w.weight is None else w.weight[:, steps]
    assert w.change is not None
    unit, level = network.effects.unit(w.change), y.clamp(min=0).nanmean(1, keepdim=True)
    added = _fit(network, sample, y * reciprocal(unit), x, weight, steps)

    # Zeros have no logarithm, so a series is lifted as far as it has any.
    zeros = (y <= 0).sum(1, keepdim=True) / y.isfinite().sum(1, keepdim=True)
    lift = zeros * level / 2
    logarithms = (y.clamp(min=0) + lift).log().nan_to_num(torch.nan, torch.nan, torch.nan)
    # An error in a logarithm costs in proportion to the level there.
    size = (added.forecast * unit * reciprocal(level)).nan_to_num().clamp(min=0)
    multiplied = _fit(network, sample, logarithms, x, weight * size, steps)

    forecasts = added.forecast * unit, multiplied.forecast.exp() - lift
    errors = ((y[:, L + steps] - torch.stack(forecasts)) * reciprocal(unit)).abs()
    errors = (weight * errors.where(errors.isfinite().all(0), 0)).sum((1, 2))
    multiplies = errors[1] < errors[0]
    slopes = torch.stack([added.slopes * ~multiplies, multiplied.slopes * multiplies], 1)
    if slopes.any():
        network.effects.set(slopes=slopes.float())
