"""Muon in float32. PyTorch's own works in bfloat16, which many CPUs only emulate."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

# The quintic Newton-Schulz iteration of Jordan et al., "Muon", 2024.
_COEFFICIENTS, _ITERATIONS = (3.4445, -4.775, 2.0315), 4


def orthogonalised(x: Tensor) -> Tensor:
    """A stack of wide matrices with their singular values moved near to one."""
    a, b, c = _COEFFICIENTS
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, whose step is orthogonalised for each matrix."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95})

    @torch.no_grad()
    def step(self) -> None:
        (group,), alike = self.param_groups, defaultdict(list)
        for weight in group["params"]:
            mean = self.state[weight].setdefault("mean", torch.zeros_like(weight))
            ahead = weight.grad.lerp(
                mean.lerp_(weight.grad, 1 - group["momentum"]), group["momentum"]
            )
            tall = weight.shape[0] > weight.shape[1]
            size = max(weight.shape[0] / weight.shape[1], 1) ** 0.5
            pair = (weight.T, ahead.T) if tall else (weight, ahead)
            alike[pair[0].shape].append((*pair, size))
        for each in alike.values():
            steps = orthogonalised(torch.stack([ahead for _, ahead, _ in each]))
            for (weight, _, size), step in zip(each, steps, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(step, alpha=-group["lr"] * size)
