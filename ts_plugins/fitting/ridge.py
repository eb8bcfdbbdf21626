"""The closed-form linear forecast that the linear skip starts from.

A plain ridge regression shrinks towards the window's mean, which is a poor forecast just when data
is short and shrinking matters. These shrink towards simple forecasts instead, the *anchors*.
"""

import torch
from torch import Tensor

from ..distributions.evidence import evidence, trust

# Penalties, as shares of the mean eigenvalue of the contexts' Gram matrix. The first two are for
# data without noise.
_PENALTIES = torch.tensor([-8, -5, *(k / 2 for k in range(-6, 5))], dtype=torch.float64)
_PENALTIES = 10**_PENALTIES
# How quickly the anchors' levels forget.
_RATES = torch.tensor([0.1, 0.3, 0.9], dtype=torch.float64)
# Reversed windows and the anchors count half with this many windows for each step of one.
_PLENTY = 5


def anchors(context: int, horizon: int, period: int, shift: int = 0) -> Tensor:
    """(rates, L, H): the context's mean at each phase, plus an exponentially smoothed level."""
    age = torch.arange(context - 1, -1, -1)
    phases = torch.cat([-1 - age, shift + torch.arange(horizon)]) % period
    alike = (phases[:context, None] == phases) & (age < context // period * period)[:, None]
    seasonal = alike.double() / alike.sum(0)
    level = (1 - _RATES[:, None]) ** age
    level = level / level.sum(1, keepdim=True)
    return seasonal[:, context:] + (level - level @ seasonal[:, :context].T).unsqueeze(-1)


def _scarcity(windows: Tensor) -> float:
    """Near 1 for a few windows, and near 0 for many more than each has steps."""
    return 1 - trust(len(windows), _PLENTY * windows.shape[1])


def _gram(windows: Tensor, context: int, reversible: bool) -> Tensor:
    """The Gram matrix. Time's direction does not change a covariance, so scarce windows also
    count backwards."""
    gram = windows.T @ windows
    if not reversible:
        return gram
    backwards = gram.flip(0, 1)
    backwards = backwards - backwards[:context].mean(0)
    backwards = backwards - backwards[:, :context].mean(1, keepdim=True)
    return gram + backwards * _scarcity(windows)


def _regress(gram: Tensor, priors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Factors of each solution: `priors[a] + basis @ (inverses[p, :, None] * moments[a])`."""
    L = priors.shape[1]
    eigenvalues, basis = torch.linalg.eigh(gram[:L, :L])
    penalties = _PENALTIES[:, None] * eigenvalues.mean().clamp(min=1e-30)
    moments = basis.T @ (gram[:L, L:] - gram[:L, :L] @ priors)
    return basis, 1 / (eigenvalues.clamp(min=0) + penalties), moments


def _errors(
    validation: Tensor, priors: Tensor, basis: Tensor, inverses: Tensor, moments: Tensor
) -> Tensor:
    """(anchors, penalties): squared errors from the `validation` windows' Gram matrix alone."""
    L = priors.shape[1]
    xx, xy, yy = validation[:L, :L], validation[:L, L:], validation[L:, L:].trace()
    left = xy - xx @ priors
    constant = yy - (priors * (xy + left)).sum((1, 2))
    linear = (basis.T @ left * moments).sum(2) @ inverses.T
    quadratic = (inverses @ (basis.T @ xx @ basis * (moments @ moments.mT)) * inverses).sum(2)
    return (constant[:, None] - 2 * linear + quadratic).clamp(min=1e-12 * yy + 1e-300)


def ridge(
    windows: Tensor, context: int, older: Tensor, newest: Tensor, period: int = 1, shift: int = 0
) -> Tensor:
    """The map (H, L) of (n, L + H) float64 windows, each less its context's mean.

    It averages the regressions of every anchor and penalty, by how well a fit to the `older`
    windows forecasts the `newest`. The more of those there are, the more the best one prevails.
    As windows become plentiful the plain ridge takes over, since one spell of newest windows says
    less about how far a series returns to its mean than all of them do.
    """
    L, H = context, windows.shape[1] - context
    everything, earlier = (_gram(w, L, reversible=not shift) for w in (windows, windows[older]))
    priors = [anchors(L, H, each, shift) for each in {1, period} if each <= L]
    candidates = torch.cat([torch.zeros_like(priors[0][:1]), *priors])

    validation = windows[newest]
    errors = _errors(validation.T @ validation, candidates, *_regress(earlier, candidates))
    forecasts, scarcity = evidence(len(validation), H), _scarcity(windows)
    plain, anchored = ((x / x.min()) ** -forecasts for x in errors.tensor_split([1]))
    shares = torch.cat([(1 - scarcity) * plain / plain.sum(), scarcity * anchored / anchored.sum()])

    basis, inverses, moments = _regress(everything, candidates)
    learned = basis @ ((shares @ inverses).unsqueeze(-1) * moments).sum(0)
    return (torch.tensordot(shares.sum(1), candidates, 1) + learned).T
