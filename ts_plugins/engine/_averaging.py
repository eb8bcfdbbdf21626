"""A running average of the weights."""

from collections.abc import Iterable

import torch
from torch import Tensor

# Early on, the average spans about one step in this many, so that the start is soon forgotten.
_EARLY_SPAN = 5


class RunningAverage:
    """An exponential average of parameters, which can stand in for them between steps.

    All copies are in place, since a recorded step holds the parameters' addresses.
    """

    def __init__(self, parameters: Iterable[Tensor], rate: float) -> None:
        self.live = [parameter for parameter in parameters if parameter.requires_grad]
        self.average = [weight.detach().clone() for weight in self.live]
        self.trained: list[Tensor] | None = None
        self.rate, self.steps = rate, 0

    @torch.no_grad()
    def update(self) -> None:
        """Move the average towards the parameters."""
        rate = max(self.rate, _EARLY_SPAN / (self.steps + _EARLY_SPAN))
        torch._foreach_lerp_(self.average, self.live, rate)
        self.steps += 1

    def swap_in(self) -> None:
        """Put the average in the parameters' place."""
        if self.trained is None:
            self.trained = [weight.detach().clone() for weight in self.live]
            _copy(self.average, to=self.live)

    def swap_out(self) -> None:
        """Put the trained parameters back."""
        if self.trained is not None:
            _copy(self.trained, to=self.live)
            self.trained = None


@torch.no_grad()
def _copy(sources: list[Tensor], to: list[Tensor]) -> None:
    torch._foreach_copy_(to, sources)
