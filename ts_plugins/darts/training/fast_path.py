"""Who may replay a training step.

A replay runs none of the step's Python, so it is allowed only where nothing can depend on that.
"""

import threading
from contextvars import ContextVar

import pytorch_lightning as pl
import torch
from darts.models.forecasting.pl_forecasting_module import PLForecastingModule
from darts.utils.callbacks import TFMProgressBar
from pytorch_lightning import callbacks

from ...engine import Soap, has_hooks

# Recording takes about as long as this many replays save.
_FEWEST_REPLAYS = 10
# Captures share a stream, so only the main thread replays, or one that others take turns with.
SOLE_TRAINER = ContextVar("sole_trainer", default=False)
# The hooks of these classes only watch training.
_WATCHERS = (
    pl.Callback,
    callbacks.EarlyStopping,
    callbacks.LearningRateMonitor,
    callbacks.ModelCheckpoint,
    callbacks.ModelSummary,
    callbacks.ProgressBar,
    callbacks.RichProgressBar,
    callbacks.Timer,
    callbacks.TQDMProgressBar,
    TFMProgressBar,
)
_HOOKS_WITHIN_A_STEP = {
    "on_train_batch_start",
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_train_batch_end",
}
_HOOKS = [name for name in vars(pl.Callback) if name.startswith("on_")]


def _allows_replay(thing: object) -> bool:
    """A class must say so itself, since a subclass may do anything."""
    return vars(type(thing)).get("allows_replay", False)


def unknown_hooks(trainer: pl.Trainer) -> set[str]:
    """The hooks in which one of the callbacks runs code that might change the training."""
    return {
        name
        for callback in trainer.callbacks  # type: ignore[attr-defined]
        if not _allows_replay(callback)
        for name in _HOOKS
        if getattr(getattr(callback, name), "__func__", None)
        not in [getattr(watcher, name) for watcher in _WATCHERS]
    }


def _has_known_layers(module: PLForecastingModule) -> bool:
    architecture = module.network.architecture
    vouched = set(architecture.modules()) if _allows_replay(architecture) else set()
    return all(
        (layer in vouched or type(layer).__module__.startswith(("ts_plugins.", "torch.nn.")))
        and "forward" not in vars(layer)
        for layer in module.network.modules()
    )


def _has_known_optimizer(trainer: pl.Trainer) -> bool:
    """Another might move the weights to new memory, and L-BFGS asks for several passes a step."""
    optimizer = trainer.optimizers[0]
    return (
        (type(optimizer).__module__.startswith("torch.optim.") or type(optimizer) is Soap)
        and not isinstance(optimizer, torch.optim.LBFGS)
        and not (optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)
    )


def may_replay(module: PLForecastingModule) -> bool:
    """Whether the coming steps may be replayed, on either device.

    While there are `unknown_hooks`, the answer and the recording hold only until the next epoch
    starts or the next validation ends.
    """
    try:
        return _may_replay(module)
    except AttributeError:  # PyTorch lists hooks only under private names, which may move.
        return False


def _may_replay(module: PLForecastingModule) -> bool:
    trainer, unknown = module.trainer, unknown_hooks(module.trainer)
    steps = trainer.num_training_batches if unknown else trainer.estimated_stepping_batches
    return (
        steps not in range(_FEWEST_REPLAYS)  # An endless fit has -1.
        and (threading.current_thread() is threading.main_thread() or SOLE_TRAINER.get())
        and (module.on_gpu or (module.device.type == "cpu" and not module.settings.torch_compile))
        and trainer.world_size == 1
        and trainer.accumulate_grad_batches == 1
        and not unknown & _HOOKS_WITHIN_A_STEP
        and module.objective.measures_errors  # A distribution's checks read its values.
        and not (module.own_loss or module.train_metrics or torch.is_anomaly_enabled())
        and _has_known_layers(module)
        and _has_known_optimizer(trainer)
        and not has_hooks(module)
    )
