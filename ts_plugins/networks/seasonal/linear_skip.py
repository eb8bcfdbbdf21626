"""The linear map from context to horizon."""

import torch
from torch import Tensor, nn

from ..layers.precision import without_autocast


class LinearSkip(nn.Module):
    """A map L -> H of mean-centred windows, shared by the targets: a closed-form `start`, plus
    the `change` that training makes."""

    start: Tensor

    def __init__(self, context: int, horizon: int) -> None:
        super().__init__()
        self.start = nn.Buffer(torch.zeros(horizon, context))
        self.change = nn.Parameter(torch.zeros(horizon, context))

    def forward(self, x: Tensor, trained: bool = True) -> Tensor:
        """The newest steps of (B, L, C) -> (B, H, C), by the trained map or else by the start."""
        x = x[:, -self.start.shape[1] :]
        mean = x.mean(1, keepdim=True)
        with without_autocast(x):
            weight = self.start + self.change if trained else self.start
            return nn.functional.linear((x - mean).mT, weight).mT + mean
