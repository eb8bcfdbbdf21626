"""The arguments of training, which both hosts share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from ..arguments import Count, Magnitude, Positive, Rate


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingConfig:
    """
    Parameters
    ----------
    n_epochs : int or None
        Train on all the data for exactly this many epochs. With None the model decides: it stops
        when its error on the validation series, or else on the newest windows, stops falling, and
        keeps its best weights.
    batch_size : int
        Windows in a training step.
    loss : {"mse", "mae", "mse_mae"}
        Loss of a point forecast, in units of each series' and column's standard deviation.
        "mse_mae" is MSE + 0.5 MAE. Quantiles, a likelihood and a loss of your own replace it.
    weight_averaging : float
        Rate of a running average of the weights, which validation and forecasts use. 0 is none.
    lr_schedule : {"constant", "cosine"}
        How the learning rate moves from step to step after the warm-up.
    warmup_steps : int
        Steps over which the learning rate rises from zero.
    gradient_clip_val : float or None
        Clip the gradients to this norm.
    fast_path : bool
        Train with replayed steps, bfloat16 and fused Adam where they apply. They change only the
        time and the rounding. False is plain eager training in float32.
    torch_compile : bool
        Compile the training step. That takes tens of seconds, so it suits long runs.
    random_state : int or None
        Seed of the weights, the batch order, dropout and sampling.
    """

    n_epochs: Count | None = None
    batch_size: Positive = 32
    loss: Literal["mse", "mae", "mse_mae"] = "mae"
    weight_averaging: Rate = 0.01
    lr_schedule: Literal["constant", "cosine"] = "constant"
    warmup_steps: Count = 0
    gradient_clip_val: Magnitude | None = None
    fast_path: bool = True
    torch_compile: bool = False
    random_state: Any = None
