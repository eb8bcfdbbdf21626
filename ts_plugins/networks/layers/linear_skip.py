"""The linear map from context to horizon, and its closed-form solution."""

import torch
from torch import Tensor, nn

from .precision import without_autocast

# Ridge penalties, as shares of the mean eigenvalue of the contexts' Gram matrix.
_PENALTIES = torch.logspace(-8, 2, 21, dtype=torch.float64)


class LinearSkip(nn.Module):
    """A map L -> H of mean-centred windows, shared by the targets."""

    start: Tensor

    def __init__(self, context: int, horizon: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(horizon, context))
        self.start = nn.Buffer(torch.zeros(horizon, context))

    @torch.no_grad()
    def restart(self, solution: Tensor) -> None:
        """Take a new closed-form solution, and keep what training has added to the last one."""
        self.weight.add_(solution.to(self.weight) - self.start)
        self.start.copy_(solution)

    def forward(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        """(B, L, C) -> (B, H, C), by the trained weight or by another, such as `start`."""
        mean = x.mean(1, keepdim=True)
        with without_autocast(x):
            weight = self.weight if weight is None else weight
            return nn.functional.linear((x - mean).mT, weight).mT + mean


def ridge(contexts: Tensor, targets: Tensor, older: Tensor, newest: Tensor) -> Tensor:
    """Regress (n, H) targets on (n, L) contexts, giving (H, L).

    The penalty is the one whose fit to the `older` rows best forecasts the `newest`.
    """

    def factorise(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        eigenvalues, basis = torch.linalg.eigh(x.T @ x)
        penalties = _PENALTIES[:, None] * eigenvalues.mean().clamp(min=1e-30)
        return basis, 1 / (eigenvalues.clamp(min=0) + penalties), basis.T @ (x.T @ y)

    basis, inverses, moment = factorise(contexts[older], targets[older])
    rotated = contexts[newest] @ basis
    # The squared error, less a constant, without forming a forecast for each penalty.
    quadratic = (rotated.T @ rotated) * (moment @ moment.T)
    linear = ((rotated.T @ targets[newest]) * moment).sum(1)
    best = (((inverses @ quadratic) * inverses).sum(1) - 2 * inverses @ linear).argmin()

    basis, inverses, moment = factorise(contexts, targets)
    return (basis * inverses[best] @ moment).T
