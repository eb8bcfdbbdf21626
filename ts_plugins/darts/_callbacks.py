"""The callbacks that a fit adds: one that follows its plan, and its progress bar."""

from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar
from tqdm.auto import tqdm

from ..fitting.intervals import best_widening
from ..fitting.plan import FIRST_STAGE, Progress
from ._datasets import TrainingWindows
from ._module import ForecastModule


class FollowPlan(pl.Callback):
    """Reports each validation to a fit's `progress`, and does what follows from it."""

    allows_replay = True

    def __init__(self, progress: Progress, dataset: TrainingWindows | None) -> None:
        self.progress, self.dataset = progress, dataset
        self.unseen = True  # This holds until the held-out windows join the training.
        self.widening = 1.0

    def on_validation_end(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        if self.unseen:
            self.progress.record(float(trainer.callback_metrics["val_loss"]), module.network)

    def on_train_epoch_start(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        if self.unseen and self.progress.plan.held_out and trainer.current_epoch >= FIRST_STAGE:
            self._use_unseen_windows(trainer, module)

    def on_train_end(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        """Keep what the unseen windows support, however the training has ended."""
        module.steps.use_average()
        self.progress.restore_best(module.network)
        if self.unseen:
            self._use_unseen_windows(trainer, module)
        module.objective.widening.fill_(self.widening)
        # Only errors have a meaningful ratio: a log-likelihood or a user's loss has no fixed zero.
        if module.objective.measures_errors and not module.own_loss:
            self.progress.shrink(module.network)

    def _use_unseen_windows(self, trainer: pl.Trainer, module: ForecastModule) -> None:
        """Measure the intervals on the validation windows, and admit those that were held out."""
        self.unseen = False
        if module.objective.has_width:
            modes = {layer: layer.training for layer in module.modules()}
            batches = map(module.eval().windows, trainer.val_dataloaders or ())
            widening = best_widening(batches, module.steps.widened_losses)
            self.widening = trainer.strategy.broadcast(widening)
            for layer, training in modes.items():
                layer.training = training
        if self.dataset is not None and self.progress.plan.held_out:
            self.dataset.switch_to(self.progress.admit_held_out(module.network))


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
