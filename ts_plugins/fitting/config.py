"""The arguments of training, which both hosts share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from ..arguments import Count, Magnitude, Positive, Rate

# The batch size of a fit of a given length, as in Darts.
USUAL_BATCH_SIZE = 32
# How all the papers train.
PAPER_TRAINING: dict[str, Any] = {"loss": "mse", "augmentation": False, "weight_averaging": 0.0}


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingConfig:
    """
    Parameters
    ----------
    n_epochs : int or None
        Train on all the data for exactly this many epochs. With None the model plans its own
        training, for a number of steps that follows the amount of data.
    effort : float
        Multiplies the steps of a planned fit. It does nothing with `n_epochs`.
    batch_size : int or None
        Windows in a training step. None is 32, and in a planned fit follows the number of target
        columns.
    augmentation : bool
        Put outages, promotions and shifts into some training windows. A planned fit on scarce data
        also mixes windows, lets them drift, and adds synthetic series. It does nothing with a
        bounded likelihood, or a loss or metrics of your own.
    loss : {"mean", "mae", "mse", "mse_mae"}
        What a point forecast aims at. "mean" trains the median, which is robust, and its distance
        to the mean. "mae" gives the median, and "mse_mae" is MSE + 0.5 MAE. With quantiles, the
        point forecast is the mean for "mean" and else the median. It does nothing with another
        likelihood or a loss of your own.
    weight_averaging : float
        Rate of a running average of the weights, which validation and forecasts use. 0 is none.
    lr_schedule : {"constant", "cosine", None}
        How the learning rate moves after the warm-up. None is constant, except that in a planned
        fit it falls to zero.
    warmup_steps : int
        Steps over which the learning rate rises from zero. A planned fit takes a twentieth of its
        steps for 0.
    gradient_clip_val : float or None
        Clip the gradients to this norm. None is no clipping, and 1 in a planned fit.
    fast_path : bool
        Train with replayed steps, bfloat16 and fused Adam where they apply. They change only the
        time and the rounding. False is plain eager training in float32.
    torch_compile : bool
        Compile the training step. That takes tens of seconds, so it suits long runs.
    random_state : int or None
        Seed of the weights, the batch order, dropout and sampling.
    """

    n_epochs: Count | None = None
    effort: Magnitude = 1.0
    batch_size: Positive | None = None
    augmentation: bool = True
    loss: Literal["mean", "mae", "mse", "mse_mae"] = "mean"
    weight_averaging: Rate = 0.01
    lr_schedule: Literal["constant", "cosine"] | None = None
    warmup_steps: Count = 0
    gradient_clip_val: Magnitude | None = None
    fast_path: bool = True
    torch_compile: bool = False
    random_state: Any = None
