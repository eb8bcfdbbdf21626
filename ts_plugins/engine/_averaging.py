"""A running average of the weights."""

from collections.abc import Iterable

import torch
from torch import Tensor


class RunningAverage:
    """An exponential average of parameters, which can stand in for them between steps.

    All copies are in place, since a recorded graph holds the parameters' addresses.
    """

    def __init__(self, parameters: Iterable[Tensor], rate: float) -> None:
        self.live = [parameter.data for parameter in parameters if parameter.requires_grad]
        self.average = [weight.clone() for weight in self.live]
        self.trained: list[Tensor] | None = None
        self.rate, self.steps = rate, 0

    def update(self) -> None:
        """Follow the parameters, more closely at first so that the start is soon forgotten."""
        self.steps += 1
        torch._foreach_lerp_(self.average, self.live, max(self.rate, 5 / (self.steps + 4)))

    def show(self) -> None:
        """Put the average in the parameters' place."""
        if self.trained is None:
            self.trained = [weight.clone() for weight in self.live]
            torch._foreach_copy_(self.live, self.average)

    def hide(self) -> None:
        """Put the trained parameters back."""
        if self.trained is not None:
            torch._foreach_copy_(self.live, self.trained)
            self.trained = None

    def adopt(self) -> None:
        """Continue from whatever the parameters hold now."""
        torch._foreach_copy_(self.average, self.live)
        self.trained = None
