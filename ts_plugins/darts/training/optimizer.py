"""What a fit adds to the optimiser that Darts builds."""

import math
from functools import partial
from typing import Any

import torch
from darts.models.forecasting.pl_forecasting_module import PLForecastingModule
from torch.optim import Optimizer

from ...engine import Soap
from ...fitting.schedules import FURTHER_WARMUP, QUICK_ADAM, SOAP_PEAK, trapezoid, warmup_cosine

ADAMS = torch.optim.Adam, torch.optim.AdamW


def suits_soap(module: PLForecastingModule, given: dict[str, Any]) -> bool:
    """Whether a planned fit on our own windows takes SOAP, with these `given` arguments.

    From a good start it gains nothing over Adam, and without mixed and synthetic windows it learns
    scarce data by heart.
    """
    network, own_code = module.network, module.own_loss or module.train_metrics
    trained = module.initialised or network.config.is_pretrained
    bare = not (trained or network.linear_skip or network.refiner)
    mixed = module.settings.augmentation and module.objective.units == "location" and not own_code
    chosen = given.get("optimizer_cls") or module.lr_scheduler_cls
    return bare and mixed and not (chosen or set(module.optimizer_kwargs) - {"lr"})


def completed(configured: Any, module: PLForecastingModule) -> Any:
    """Darts' optimiser or SOAP, fused where it may be, with our schedule or else the user's."""
    optimizer = configured[0][0] if module.lr_scheduler_cls else configured
    if module.steps.soap:
        optimizer = Soap(module.parameters(), **module.optimizer_kwargs)
    chosen = {"fused", "foreach", "differentiable"} & set(module.optimizer_kwargs)
    if module.steps.fast and module.optimizer_cls in ADAMS and not chosen:
        for group in (optimizer.defaults, *optimizer.param_groups):
            group["fused"] = True
    if module.lr_scheduler_cls:
        return configured
    if module.default_rate and (quick := module.network.quick_parameters()):
        _give_own_rate(optimizer, quick)

    warmup, schedule = module.settings.warmup_steps, module.settings.lr_schedule
    if module.steps.further and module.default_rate:
        warmup = warmup or FURTHER_WARMUP
    if schedule is None and module.steps.plan is not None:
        total = module.trainer.estimated_stepping_batches
        ours = module.steps.plan.rate * (SOAP_PEAK if module.steps.soap else 1)
        peak = ours if module.default_rate else 1
        factor = partial(trapezoid, warmup=warmup, total=total, peak=peak)
    elif warmup or schedule == "cosine":
        total = module.trainer.estimated_stepping_batches if schedule == "cosine" else math.inf
        factor = partial(warmup_cosine, warmup=warmup, total=total)
    else:
        return optimizer
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def _give_own_rate(optimizer: Optimizer, quick: set[torch.nn.Parameter]) -> None:
    """The rate of the other weights would hold these back."""
    (group,) = optimizer.param_groups
    everything, group["params"] = group["params"], [p for p in group["params"] if p not in quick]
    optimizer.add_param_group({"params": [p for p in everything if p in quick], **QUICK_ADAM})
