"""From a model and windows to point forecasts, sample paths and quantiles, for both hosts.

Paths add errors to the point forecast: correlated within a chunk and between series, and carried on
from chunk to chunk as a linear forecast would carry them.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..engine import Windows, one_chunk, roll_out, seeded
from ..networks.layers.interpolation import ROUNDING, between_quantiles
from ..networks.layers.normalisation import reciprocal
from .dependence import with_shared_shocks
from .forecaster import Forecaster
from .later_chunks import returning, unchanged
from .objective import TINY, Objective

# A distribution is sampled by rank among at least this many draws.
_FEWEST_DRAWS = 16
# Carried errors leave a positive level at least this share of its value.
_LEAST_LEVEL = 0.05
# Quantiles that the network does not give come from this many paths, always the same ones.
QUANTILE_PATHS, _SEED = 1024, 0


def _draw(objective: Objective, shape: Tensor, scores: Tensor) -> Tensor:
    """(R, H, C, S): samples of (R, H, C, P) distributions, ordered like the normal `scores`."""
    likelihood, count = objective.likelihood, scores.shape[-1]
    assert likelihood is not None
    if objective.has_quantiles:
        return between_quantiles(shape, objective.normal_scores, scores)
    draws = max(count, _FEWEST_DRAWS)
    pool = likelihood.sample(objective.raw(shape).repeat(draws, 1, 1, 1)).unflatten(0, (draws, -1))
    pool = pool.movedim(0, -1)
    if likelihood.name == "dirichlet":  # Ordering each column would break their sum.
        return pool[..., :count]
    if count == draws:
        ranks = scores.argsort().argsort()
    else:
        ranks = (torch.special.ndtr(scores) * draws).long().clamp(max=draws - 1)
    return pool.sort().values.gather(-1, ranks.expand(*pool.shape[:-1], -1))


class Rolled(NamedTuple):
    """A roll-out, as `describe` gives its steps."""

    first: Tensor  # (B, H, C, 1 + P), the first chunk without the `factor`
    steps: Tensor  # (B, n, C, 1 + P)
    factor: Tensor  # (B, n, C), that of the effects


def _sample(objective: Objective, rolled: Rolled, count: int, w: Windows | None) -> Tensor:
    """(B, n, C, count): paths around the roll-out of `w`, or else with the same scores for all."""
    first, errors = rolled.first, objective.errors
    (B, H, C, _), n = first.shape, rolled.steps.shape[1]
    assert errors is not None
    paths: list[Tensor] = []
    missed = first.new_zeros(B, errors.carry.shape[1], C, count)  # Each path less the forecast.
    for start in range(0, n, H):
        ahead, factor = (x[:, start : start + H] for x in (rolled.steps, rolled.factor))
        h = ahead.shape[1]
        scores = torch.randn(*((B, h, C) if w else (1, h, 1)), count, device=first.device)
        if w and w.loadings is not None and w.shock_seed is not None:
            scores = with_shared_shocks(scores, w.loadings, w.shock_seed + start)
        scores = torch.einsum("gh,bhcs->bgcs", errors.mixing[:h, :h], scores.to(errors.mixing))
        if objective.units == "none":  # These have no level that an error could move.
            values = _draw(objective, ahead[..., 1:], scores)
        elif not start:
            values = _draw(
                objective, _moved(objective, first[:, :h], ahead[..., 0], factor), scores
            )
        else:
            carried = factor * torch.einsum("hl,blcs->sbhc", errors.carry[:h].to(missed), missed)
            shapes = _moved(objective, first[:, :h], ahead[..., 0] + carried, factor).flatten(0, 1)
            own = scores.expand(B, h, C, count).movedim(-1, 0).flatten(0, 1).unsqueeze(-1)
            values = _draw(objective, shapes, own).view(count, B, h, C).movedim(0, -1)
        paths.append(values.to(first.dtype))
        if start + H < n:
            newest = (paths[-1] - ahead[..., :1]) * reciprocal(factor).unsqueeze(-1)
            missed = torch.cat([missed, newest], 1)[:, -missed.shape[1] :]
    return torch.cat(paths, 1)


def _moved(objective: Objective, chunk: Tensor, points: Tensor, factor: Tensor) -> Tensor:
    """The shapes (..., P) of a chunk's distributions, widened and moved to other points."""
    chunk = chunk * factor.unsqueeze(-1)
    locations, others = chunk[..., 1:].tensor_split([objective.locations], -1)
    if objective.units == "location":
        moved = locations + (points - chunk[..., 0]).unsqueeze(-1)
        return torch.cat([moved, others.clamp(min=TINY).expand(*moved.shape[:-1], -1)], -1)
    # A positive distribution keeps its form, and so its mean moves with the point.
    growth = (points * reciprocal(chunk[..., 0])).clamp(min=_LEAST_LEVEL)
    return (chunk[..., 1:] * growth.unsqueeze(-1)).clamp(min=TINY)


def _tiled(x: Tensor, times: int) -> Tensor:
    return x.expand(times, *x.shape).flatten(0, 1)


@dataclass(frozen=True)
class Request:
    """What to forecast from each window."""

    model: Forecaster
    steps: int
    roll_size: int
    paths: int = 1

    def _roll(self, w: Windows) -> Rolled:
        network, objective, n = self.model.network, self.model.objective, self.steps
        forecast = network(**one_chunk(w, w.past_target, 0, network.shapes.horizon).inputs())
        first = objective.describe(forecast)
        if n <= self.roll_size:
            return Rolled(first, first[:, :n], torch.ones_like(first[:, :n, :, 0]))
        later = unchanged if objective.units == "none" else returning
        steps = roll_out(later(self.model, w, forecast), first, w, n, self.roll_size)
        effect = network.effect(w.past_target, w.future_covariates, w.dates, w.change)
        if effect is None or forecast.effect is None:
            return Rolled(first, steps, torch.ones_like(steps[..., 0]))
        unscaled = forecast.effect._replace(factor=torch.ones_like(forecast.effect.factor))
        factor = effect.factor[:, network.shapes.context :][:, :n]
        return Rolled(objective.describe(forecast._replace(effect=unscaled)), steps, factor)

    def _floored(self, w: Windows, values: Tensor) -> Tensor:
        return values.maximum(self.model.floor(w).unsqueeze(-1).to(values))

    def points(self, w: Windows) -> Tensor:
        """(B, n, C, 1): the point forecast."""
        return self._roll(w).steps[..., :1]

    def parameters(self, w: Windows) -> Tensor:
        """(B, n, C P, 1): the likelihood's parameters, within the chunk."""
        objective = self.model.objective
        return objective.parameters_of(self._roll(w).steps[..., 1:]).flatten(2).unsqueeze(-1)

    def samples(self, w: Windows) -> Tensor:
        """(B, n, C, paths). Without a likelihood, each path is the point forecast."""
        if self.model.objective.likelihood is None:
            return self.points(w).expand(-1, -1, -1, self.paths)
        return self._floored(w, _sample(self.model.objective, self._roll(w), self.paths, w))

    def dropout_samples(self, w: Windows, capacity: int) -> Tensor:
        """The same where the network itself is random, and runs on `capacity` windows at once."""
        single, groups = Request(self.model, self.steps, self.roll_size), []
        for group in torch.arange(self.paths).split(max(capacity // len(w.past_target), 1)):
            tiled = w.map(partial(_tiled, times=len(group)))
            groups.append(single.samples(tiled)[..., 0].unflatten(0, (len(group), -1)))
        return torch.cat(groups).movedim(0, -1)

    def quantiles(self, w: Windows, alpha: list[float]) -> Tensor:
        """(B, n, C, alpha), the same at every call."""
        objective, rolled = self.model.objective, self._roll(w)
        first = rolled.first
        wanted = torch.tensor(alpha, dtype=torch.float64, device=first.device)
        H, known = first.shape[1], rolled.steps[:, : first.shape[1], :, 1:]
        if self.paths > 1:
            with seeded(_SEED, first.device):
                paths = _sample(objective, rolled, self.paths, None).sort().values
            levels = objective.levels if objective.has_quantiles else wanted
            sampled = paths[..., (levels * self.paths).long().clamp(max=self.paths - 1)]
            if not objective.has_quantiles:
                return self._floored(w, sampled)
            known = torch.cat([known, sampled[:, H:]], 1)
        scores = torch.special.ndtri(wanted)
        return self._floored(w, between_quantiles(known, objective.normal_scores, scores))

    def outline(self, w: Windows) -> Tensor:
        """(B, n, C, 1 + Q): the point forecast, and the quantiles that the network trained on."""
        rolled = self._roll(w).steps
        if self.paths == 1:
            return rolled
        likelihood = self.model.objective.likelihood
        assert likelihood is not None
        return torch.cat([rolled[..., :1], self.quantiles(w, list(likelihood.levels))], -1)


def reordered_like(paths: Tensor, count: int) -> Tensor:
    """(N, n, C, count): normal scores that rise and fall together as some of the `paths` do."""
    total = paths.shape[-1]
    ranks = paths.argsort().argsort()[..., :count]
    shares = (ranks + torch.rand(ranks.shape)) / total
    return torch.special.ndtri(shares.clamp(ROUNDING, 1 - ROUNDING))
