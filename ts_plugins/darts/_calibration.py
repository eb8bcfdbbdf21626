"""Measuring a module's intervals on windows that it has not trained on."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..engine import Windows
from ..fitting.intervals import FACTORS, step_groups
from ._objective import observed

if TYPE_CHECKING:
    from ._module import ForecastModule


@torch.no_grad()
def width_losses(module: ForecastModule, batches: Iterable[Windows]) -> Tensor:
    """(factors, groups of steps): the mean loss with the widths multiplied by each factor."""
    network, objective = module.network, module.objective
    groups, modes = step_groups(network.shapes.horizon), {m: m.training for m in network.modules()}
    totals = torch.zeros(1 + len(FACTORS), len(groups), dtype=torch.float64, device=module.device)
    network.eval()
    for w in batches:
        w = w.map(lambda x: x.to(module.device))
        forecast = network(**w.inputs())
        unit = network.target.deviation if w.unit is None else w.unit
        for i, steps in enumerate(groups):
            part, scored = forecast.at_steps(steps), w.at_steps(steps)
            counted = observed(scored)
            share = (counted if scored.weight is None else counted * scored.weight).sum()
            if share > 0:
                losses = [objective.loss(part, scored, unit, factor) for factor in FACTORS]
                totals[1:, i] += counted.sum() * torch.stack(losses)
                totals[0, i] += share
    for layer, training in modes.items():
        layer.training = training
    return totals[1:] / totals[0]
