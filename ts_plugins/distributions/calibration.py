"""What is known of a model's errors: their size, their course along the horizon, and by how much
the network's own widths miss them on unseen data."""

from collections.abc import Callable, Iterable
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .evidence import trust

# Errors are cut off at this many deviations, so that a few cannot set their correlation.
_CUT = 4
# This share of each step's variance is taken to be its own, which keeps the correlation valid.
_OWN_VARIANCE = 0.01
# The factors on the widths that are tried: from a quarter to sixteen, and finer near one.
FACTORS = tuple(2**x for x in (-2, -1.4, -1, -0.6, -0.3, -0.15, 0, 0.15, 0.3, 0.6, 1, 1.5, 2, 3, 4))
# Steps are calibrated in at most this many groups, which are longer further ahead.
_GROUPS = 4
# Evidence is counted in horizons of unseen rows. With this much, half of a factor is believed, or
# with the second amount if the network's own widths come from pretraining.
HALF_TRUST, _HALF_TRUST_IF_PRETRAINED = 0.4, 10
# No more than this much evidence is remembered when new errors come.
_MEMORY = 10.0


def step_groups(horizon: int) -> list[slice]:
    """Stretches of the horizon that share one factor."""
    edges = np.unique(np.round(horizon * np.linspace(0, 1, _GROUPS + 1) ** 2).astype(int)).tolist()
    return list(starmap(slice, pairwise(edges)))


class Scored(NamedTuple):
    """A batch of forecasts whose truths are known."""

    weight: Tensor  # (B, H, C)
    # The weighted sum of the losses at some steps, with the widths multiplied by a factor.
    total: Callable[[slice, float], Tensor]


def width_losses(batches: Iterable[Scored], horizon: int) -> Tensor:
    """(factors, groups of steps): the mean loss with the widths multiplied by each factor."""
    groups = step_groups(horizon)
    totals = torch.zeros(len(FACTORS), len(groups), dtype=torch.float64)
    weights = torch.zeros_like(totals[0])
    for weight, total in batches:
        for i, steps in enumerate(groups):
            if share := float(weight[:, steps].sum()):
                totals[:, i] += torch.stack([total(steps, factor) for factor in FACTORS]).cpu()
                weights[i] += share
    return totals / weights


class ErrorModel(nn.Module):
    """What intervals and sample paths need to know of the errors."""

    mixing: Tensor
    carry: Tensor
    losses: Tensor
    evidence: Tensor

    def __init__(self, horizon: int, reach: int, pretrained: bool) -> None:
        super().__init__()
        self.half_trust = _HALF_TRUST_IF_PRETRAINED if pretrained else HALF_TRUST
        # This takes independent normal scores to those of a chunk's errors.
        self.mixing = nn.Buffer(torch.eye(horizon))
        # This takes the errors of the newest steps to what they add to the next chunk's.
        self.carry = nn.Buffer(torch.full((horizon, reach), 1 / reach))
        # The mean loss on unseen windows, for each factor on the widths and each group of steps.
        self.losses = nn.Buffer(torch.zeros(len(FACTORS), len(step_groups(horizon))))
        self.evidence = nn.Buffer(torch.zeros(()))

    def set_correlation(self, errors: Tensor) -> None:
        """From (n, H) errors in deviations, with gaps."""
        errors = errors.double().clamp(-_CUT, _CUT).nan_to_num()
        covariance = errors.T @ errors
        covariance += torch.diag(_OWN_VARIANCE * covariance.diag() + (covariance.diag() == 0))
        size = covariance.diag().rsqrt()
        self.mixing.copy_(torch.linalg.cholesky(covariance * size * size.unsqueeze(1)))

    def learn(self, losses: Tensor, evidence: float, forget: bool = False) -> None:
        """Take in the `losses` of more unseen windows, which may have none for some groups."""
        old = self.losses, 0.0 if forget else float(self.evidence)
        joined, total = remembered(*old, losses, evidence)
        self.losses.copy_(joined)
        self.evidence.fill_(total)

    def factors(self) -> Tensor:
        """(H, 1, 1): by how much the widths should be multiplied."""
        weight = trust(float(self.evidence), self.half_trust)
        return (best_factors(self.losses, len(self.mixing)) ** weight).to(self.mixing)


def remembered(
    old: Tensor, old_evidence: float, losses: Tensor, evidence: float
) -> tuple[Tensor, float]:
    """Two tables of losses as one, and its evidence. The new one may have NaN for some groups."""
    kept, losses = min(old_evidence, _MEMORY), losses.to(old)
    joined = old.lerp(losses, evidence / (evidence + kept))
    return torch.where(losses.isfinite().all(0), joined, old * (kept > 0)), kept + evidence


def best_factors(losses: Tensor, horizon: int) -> Tensor:
    """(H, 1, 1): the factors on the widths at which `losses` (factors, groups) are lowest."""
    table = losses.double().nan_to_num().cpu().numpy()
    table = table + table.mean(1, keepdims=True)  # Shrink each factor towards the shared one.
    best = [_lowest(np.log(FACTORS), column) for column in table.T]
    centres = [(group.start + group.stop - 1) / 2 for group in step_groups(horizon)]
    return torch.from_numpy(np.exp(np.interp(np.arange(horizon), centres, best))).view(-1, 1, 1)


def _lowest(x: np.ndarray, y: np.ndarray) -> float:
    """Where a parabola through the lowest of the points and its neighbours has its minimum."""
    if np.ptp(y) == 0:
        return 0.0
    i = np.clip(y.argmin(), 1, len(x) - 2)
    a, b, _ = np.polyfit(x[i - 1 : i + 2], y[i - 1 : i + 2], 2)
    return np.clip(-b / (2 * a), x[0], x[-1]) if a > 0 else x[y.argmin()]
