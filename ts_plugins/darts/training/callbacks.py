"""The callbacks that a fit adds."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar
from tqdm.auto import tqdm

from ...engine import Windows
from ...fitting import procedure
from ...fitting.windows import Split
from .._module import ForecastModule
from ..data.datasets import TrainingWindows
from .pace import pace_of


class Follower(pl.Callback):
    """A callback of the fit itself. This one writes its history."""

    held_out = False  # whether the validation windows are ones that training has not seen
    validation_loss = math.nan

    def on_train_start(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        module.history = []

    def on_validation_end(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        if self.held_out and not trainer.sanity_checking:
            self.validation_loss = float(trainer.callback_metrics["val_loss"])

    def on_train_epoch_end(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        losses = module.steps.take_mean_loss(), self.validation_loss
        module.history.append([trainer.current_epoch + 1, trainer.global_step, *losses])
        self.validation_loss = math.nan


class Stages(Follower):
    """Trains the procedure's stages in turn. Another callback may define `on_unseen(module)`."""

    allows_replay = True

    def __init__(self, split: Split, dataset: TrainingWindows, initialised: bool) -> None:
        self.split, self.dataset, self.initialised = split, dataset, initialised
        self.stages: Iterator[procedure.Stage] = iter(())
        self.until = 0

    def on_train_start(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        super().on_train_start(trainer, module)

        def on_unseen() -> None:
            for callback in trainer.callbacks:  # type: ignore[attr-defined]
                if hasattr(callback, "on_unseen"):
                    callback.on_unseen(module)

        def hurried() -> bool:
            return (pace := pace_of(trainer)) is not None and pace.is_pressed

        batches = trainer.estimated_stepping_batches * trainer.accumulate_grad_batches
        epochs = int(batches // max(trainer.num_training_batches, 1))
        model = replace(module.forecaster, initialised=self.initialised)
        planned = module.steps.plan is not None
        self.stages = procedure.stages(model, self.split, epochs, planned, on_unseen, hurried)
        self._next_stage()

    def _next_stage(self) -> None:
        windows, self.until, self.held_out = next(self.stages)
        whole = len(windows) == len(self.dataset)  # An epoch then keeps the user's order.
        self.dataset.switch_to(windows if whole else windows.repeated_to(len(self.dataset)))

    def on_train_epoch_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self.held_out and trainer.current_epoch >= self.until:
            self._next_stage()

    def on_train_end(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        """However training has ended, the rest of the procedure follows."""
        module.steps.use_average()
        list(self.stages)
        self.stages = iter(())


class OnValidationSeries(Follower):
    """Calibrates on `unseen` windows at each validation, before any checkpoint is written.

    With `keep_best`, the fit ends with the weights that did best.
    """

    allows_replay = True

    def __init__(self, unseen: Sequence[Windows], held_out: bool, keep_best: bool) -> None:
        self.unseen, self.held_out, self.keep_best = unseen, held_out, keep_best
        self.best_loss = math.inf
        self.best_weights: dict[str, Any] | None = None

    def on_validation_end(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        super().on_validation_end(trainer, module)
        if self.unseen:
            count = sum(len(w.past_target) for w in self.unseen)
            procedure.calibrate(module.forecaster, self.unseen, count)
        if (
            self.keep_best
            and (loss := float(trainer.callback_metrics["val_loss"])) < self.best_loss
        ):
            self.best_loss, self.best_weights = loss, copy.deepcopy(module.state_dict())

    def on_train_end(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        module.steps.use_average()  # The average would otherwise be swapped in afterwards.
        if self.best_weights is not None:
            history = module.history
            module.load_state_dict(self.best_weights)
            module.history, self.best_weights = history, None


class OneBar(ProgressBar):
    """One bar for a whole fit, which appears only if the fit takes a while."""

    allows_replay = True

    def __init__(self) -> None:
        super().__init__()
        self.enabled = True
        self.bar: tqdm | None = None

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        epochs = (trainer.max_epochs or 0) - trainer.current_epoch
        total = None if epochs < 1 else epochs * trainer.num_training_batches
        self.bar = tqdm(
            desc="Training",
            total=total,
            unit="step",
            delay=1,
            mininterval=1,
            disable=not self.enabled,
        )

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        if self.bar is not None:
            self.bar.update()

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self.bar is not None:
            self.bar.set_postfix(trainer.progress_bar_metrics, refresh=False)

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
