"""SOAP: Adam along the principal axes of each weight matrix's gradients.

Adam scales each weight by itself, so it crawls where weights must move together, as when attention
learns to copy a season precisely. See Vyas et al., "SOAP: Improving and Stabilizing Shampoo using
Adam", 2024.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

# A step keeps this share of the gradients' second moments.
_MEMORY = 0.99
# The axes follow those moments once in this many steps.
_STEPS_PER_TURN = 10
# Turning a side costs the square of its length, so a longer one keeps its own axes.
_LONGEST_SIDE = 512


class Moments:
    """What a weight's gradients have been: a covariance and its axes for each side of a matrix,
    and along those axes Adam's mean and mean square."""

    def __init__(self, weight: Tensor) -> None:
        self.mean = torch.zeros(weight.shape, dtype=torch.float32, device=weight.device)
        self.square, self.count = torch.zeros_like(self.mean), self.mean.new_zeros(())
        sides = enumerate(weight.shape if weight.ndim > 1 else ())
        self.covariances = {
            i: self.mean.new_zeros(n, n) for i, n in sides if 1 < n <= _LONGEST_SIDE
        }
        self.axes = {i: x.clone().fill_diagonal_(1) for i, x in self.covariances.items()}

    def turned(self, x: Tensor, back: bool = False) -> Tensor:
        """`x` along the axes or, with `back`, from them along the weight's own."""
        for side, axes in self.axes.items():
            x = (x.transpose(side, -1) @ (axes.T if back else axes)).transpose(side, -1)
        return x

    def observe(self, gradient: Tensor) -> Tensor:
        """Add a gradient to the covariances, and give it along the axes."""
        for side, covariance in self.covariances.items():
            rows = gradient.transpose(0, side).flatten(1)
            covariance.addmm_(rows, rows.T, beta=_MEMORY, alpha=1 - _MEMORY)
        return self.turned(gradient).contiguous()

    def follow(self) -> None:
        """Move the axes towards the covariances' eigenvectors, by one orthogonal iteration."""
        mean = self.turned(self.mean, back=True)
        for side, axes in self.axes.items():
            image = self.covariances[side] @ axes
            order = (axes * image).sum(0).argsort(descending=True, stable=True)
            self.square = self.square.index_select(side, order)
            self.axes[side] = torch.linalg.qr(image[:, order].cpu()).Q.to(axes.device)
        self.mean = self.turned(mean).contiguous()

    def forget(self) -> None:
        """Start Adam anew. Before the first turn, the largest direction has swamped every axis."""
        for moment in (self.mean, self.square, self.count):
            moment.zero_()


class Soap(torch.optim.Adam):
    """Adam on turned gradients, whose steps are turned back. Vectors get plain Adam.

    The moments are left out of its `state_dict`, so Adam can go on from a checkpoint of it.
    """

    def __init__(self, params: Iterable[Tensor], lr: float = 1e-3) -> None:
        super().__init__(params, lr, betas=(0.9, _MEMORY))
        self.moments: dict[Tensor, Moments] = {}
        self.count = 0

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure and closure()
        self.count += 1
        for group in self.param_groups:
            self._move(group, {p: p.grad for p in group["params"] if p.grad is not None})
        if self.count % _STEPS_PER_TURN == 0:
            for moments in self.moments.values():
                moments.follow()
                if self.count == _STEPS_PER_TURN:
                    moments.forget()
        return loss

    @torch.no_grad()
    def _move(self, group: dict[str, Any], gradients: dict[Tensor, Tensor]) -> None:
        self.moments |= {p: Moments(p) for p in gradients if p not in self.moments}
        moments = [self.moments[p] for p in gradients]
        steps = [torch.zeros_like(each.mean) for each in moments]
        adam(
            steps,
            [self.moments[p].observe(gradient.float()) for p, gradient in gradients.items()],
            [each.mean for each in moments],
            [each.square for each in moments],
            [],
            [each.count for each in moments],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            fused=True,
            **{key: group[key] for key in ("lr", "eps", "weight_decay", "amsgrad", "maximize")},
        )
        for p, each, step in zip(gradients, moments, steps, strict=True):
            p += each.turned(step, back=True)
