"""A network with its objective, which together forecast in the data's units."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..engine import Windows, batch_capacity
from ..networks import Forecast, Surround
from .calibration import Scored, width_losses
from .objective import Objective, observed

# CUDA's attention kernels launch fewer than 65,536 sequences.
_MOST_SEQUENCES = 2**15


@dataclass(frozen=True)
class Forecaster:
    """`initialised` says whether an earlier fit has given it its start."""

    network: Surround
    objective: Objective
    initialised: bool = True

    @property
    def device(self) -> torch.device:
        return self.objective.widening.device

    def capacity(self, device: torch.device | None = None) -> int:
        """How many windows the network should be given at once when it needs no gradients."""
        most = max(_MOST_SEQUENCES // self.network.shapes.targets, 1)
        return min(batch_capacity(device or self.device, self.network.activations), most)

    def describe(self, w: Windows) -> Tensor:
        """(B, H, C, 1 + P): one chunk's point forecast and distribution, in the data's units."""
        return self.objective.describe(self.network(**w.inputs()))

    def floor(self, w: Windows) -> Tensor:
        """(B, 1, C): the least that may be forecast."""
        return self.network.floor(w.past_target, w.lowest)

    def loss(
        self, forecast: Forecast, w: Windows, widening: float = 1, skew: bool = False
    ) -> Tensor:
        """The objective's loss, in each series' own unit if that is known."""
        unit = self.network.normaliser.target.deviation if w.unit is None else w.unit
        return self.objective.loss(forecast, w, unit, widening, skew)

    def _total(self, forecast: Forecast, w: Windows, steps: slice, factor: float) -> Tensor:
        part = w.at_steps(steps)
        return observed(part).sum() * self.loss(forecast.at_steps(steps), part, factor)

    def _scored(self, batches: Iterable[Windows]) -> Iterator[Scored]:
        for w in batches:
            w = w.map(lambda x: x.to(self.device))
            weight = observed(w) if w.weight is None else observed(w) * w.weight
            yield Scored(weight, partial(self._total, self.network(**w.inputs()), w))

    @torch.no_grad()
    def width_losses(self, batches: Iterable[Windows]) -> Tensor:
        """`width_losses` of these windows."""
        modes = {layer: layer.training for layer in self.network.modules()}
        self.network.eval()
        losses = width_losses(self._scored(batches), self.network.shapes.horizon)
        for layer, training in modes.items():
            layer.training = training
        return losses
