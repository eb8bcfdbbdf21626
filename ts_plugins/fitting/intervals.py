"""What is known of a model's errors: their size, their course along the horizon, and by how much
the network's own widths miss them on unseen data."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..networks import Surround
from ..networks.layers.normalisation import reciprocal
from .windows import Sample, WindowSet, sample_size

# The median absolute error of a normal distribution, in deviations.
_NORMAL_MEDIAN_ERROR = 0.6745
# A distribution that started narrower than this could hardly learn to widen.
_LEAST_ERROR = 0.05
# Errors are cut off at this many deviations, so that a few cannot set their correlation.
_CUT = 4
# This share of each step's variance is taken to be its own, which keeps the correlation valid.
_OWN_VARIANCE = 0.01
# This many windows of single columns show whether series return to their mean.
_REVERSION_WINDOWS = 2**13
# The factors on the widths that are tried: from a half to sixteen, and finer near one.
FACTORS = tuple(2**x for x in (-1, -0.6, -0.3, -0.15, 0, 0.15, 0.3, 0.6, 1, 1.5, 2, 3, 4))
# Steps are calibrated in at most this many groups, which are longer further ahead.
_GROUPS = 4
# Evidence is counted in horizons of unseen rows. With this much, half of a factor is believed, ...
_DOUBT = 0.4
# ... and no more than this much is remembered when new errors come.
_MEMORY = 10.0


def step_groups(horizon: int) -> list[slice]:
    """Stretches of the horizon that share one factor."""
    edges = np.unique(np.round(horizon * np.linspace(0, 1, _GROUPS + 1) ** 2).astype(int)).tolist()
    return list(map(slice, edges, edges[1:]))


class ErrorModel(nn.Module):
    """What intervals and sample paths need to know of the errors."""

    mixing: Tensor
    carry: Tensor
    losses: Tensor
    evidence: Tensor

    def __init__(self, horizon: int, reach: int) -> None:
        super().__init__()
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
        return believed_factors(self.losses, float(self.evidence), len(self.mixing)).to(self.mixing)


def remembered(
    old: Tensor, old_evidence: float, losses: Tensor, evidence: float
) -> tuple[Tensor, float]:
    """Two tables of losses as one, and its evidence. The new one may have NaN for some groups."""
    kept, losses = min(old_evidence, _MEMORY), losses.to(old)
    joined = old.lerp(losses, evidence / (evidence + kept))
    return torch.where(losses.isfinite().all(0), joined, old * (kept > 0)), kept + evidence


def believed_factors(losses: Tensor, evidence: float, horizon: int) -> Tensor:
    """`best_factors`, as far as this much evidence supports them."""
    return best_factors(losses, horizon) ** (evidence / (evidence + _DOUBT))


def best_factors(losses: Tensor, horizon: int) -> Tensor:
    """(H, 1, 1): the factors on the widths at which `losses` (factors, groups) are lowest."""
    table = losses.double().nan_to_num().cpu().numpy()
    table = table + table.mean(1, keepdims=True)  # Each group also hears the others.
    best = [_lowest(np.log(FACTORS), column) for column in table.T]
    centres = [(group.start + group.stop - 1) / 2 for group in step_groups(horizon)]
    return torch.from_numpy(np.exp(np.interp(np.arange(horizon), centres, best))).view(-1, 1, 1)


def _lowest(x: np.ndarray, y: np.ndarray) -> float:
    """Where a parabola through the lowest of the points and its neighbours has its minimum."""
    if np.ptp(y) == 0:
        return 0.0
    if (i := int(y.argmin())) in (0, len(x) - 1):
        return x[i]
    a, b, _ = np.polyfit(x[i - 1 : i + 2], y[i - 1 : i + 2], 2)
    return -b / (2 * a)


def carry_of(weight: Tensor, network: Surround, windows: WindowSet) -> Tensor:
    """How errors carry on: as under a linear map, less the share of a level that does not last.

    The map takes every change of level to last, but a stationary series returns to its past mean.
    """
    L, store = max(int((weight != 0).any(0).sum()), 1), windows.store
    drawn = windows.with_context(L).at_most(sample_size(network.shapes, _REVERSION_WINDOWS))
    w = drawn.store.gather(torch.from_numpy(drawn.ids))
    assert w.future_target is not None
    past, rows = w.past_target.double(), store.rows[:, store.columns["target"]].double()
    totals = pad(torch.stack([rows.nan_to_num(), rows.isfinite()]).cumsum(1), (0, 0, 1, 0))
    origins = store.origins[drawn.ids]
    total, count = totals[:, origins] - totals[:, origins - torch.from_numpy(drawn.room()[0])]
    per_span = reciprocal(store.span[store.series[drawn.ids]].double())
    raised = (past.mean(1) - total / count) * per_span
    missed = (w.future_target.double() - weight[:, -L:].double() @ past).nanmean(1) * per_span
    known = (missed * raised).isfinite()
    lost = -(missed * raised)[known].sum() / raised[known].square().sum()
    return weight - pad(lost.nan_to_num().clamp(0, 1).expand(L) / L, (weight.shape[1] - L, 0))


@torch.no_grad()
def start_errors(network: Surround, sample: Sample, by_width: bool) -> tuple[Tensor, Tensor]:
    """The size (H, 1, 1) of the untrained model's errors, and the (n, H) errors over that size.

    The size is in window units or, `by_width`, in those of a `Forecast.width`.
    """
    w = sample.windows
    x, shift, scale = network.normalise(w.past_target, span=w.span, complete=w.complete)
    assert w.future_target is not None
    error = (w.future_target - shift) / scale
    if network.linear_skip is not None:
        error = error - network.linear_skip(x.past_target)
    if by_width and network.refiner is not None:
        error = error / network.refiner.read(x).unit.mT
    error = error.nan_to_num(torch.nan, torch.nan, torch.nan).mT.flatten(0, 1)
    size = error.abs().nanmedian(0).values / _NORMAL_MEDIAN_ERROR
    size = size.nan_to_num(1).clamp(min=_LEAST_ERROR)
    return size.view(-1, 1, 1), error / size
