"""The callbacks that a fit adds: one that follows its plan, and its progress bar."""

from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar
from tqdm.auto import tqdm

from ..fitting.intervals import best_widening
from ..fitting.plan import Progress
from ._datasets import TrainingWindows
from ._module import ForecastModule


class FollowPlan(pl.Callback):
    """Reports each validation to a fit's `progress`, and does what follows from it."""

    allows_replay = True

    def __init__(self, progress: Progress, dataset: TrainingWindows | None) -> None:
        self.progress, self.dataset = progress, dataset
        self.closing_rounds_left: int | None = None
        self.widening = 1.0

    def on_validation_end(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        if self.closing_rounds_left is None:
            loss = float(trainer.callback_metrics["val_loss"])
            self.progress.record(loss, module.network, trained=not trainer.sanity_checking)
            if not self.progress.exhausted:
                return
            self._end_rounds(trainer, module)
            self.closing_rounds_left = self.progress.closing_rounds
        else:
            self.closing_rounds_left -= 1
        if self.closing_rounds_left == 0:
            trainer.should_stop = True
            self._finish(module)

    def on_train_end(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        """Complete the plan if something else has stopped the training."""
        if self.closing_rounds_left is None:
            self._end_rounds(trainer, module.eval())
        if self.closing_rounds_left != 0:
            module.steps.use_average()
            self._finish(module)

    def _end_rounds(self, trainer: pl.Trainer, module: ForecastModule) -> None:
        self.progress.restore_best(module.network)
        if module.objective.has_width:
            batches = map(module.windows, trainer.val_dataloaders or ())
            widening = best_widening(batches, module.steps.widened_losses)
            self.widening = trainer.strategy.broadcast(widening)
        if self.dataset is not None and self.progress.plan.held_out:
            self.progress.admit_held_out(module.network)
            self.dataset.switch_to(self.progress.plan.closing_windows())
        module.steps.restart_average()

    def _finish(self, module: ForecastModule) -> None:
        """Correct for what the validation windows showed of errors on unseen data."""
        module.objective.widening.fill_(self.widening)
        # Only errors have a meaningful ratio: a log-likelihood or a user's loss has no fixed zero.
        if module.objective.measures_errors and not module.own_loss:
            self.progress.shrink(module.network)
            module.steps.restart_average()


class OneBar(ProgressBar):
    """One bar for a whole fit, which appears only if the fit takes a while."""

    allows_replay = True

    def __init__(self, open_ended: bool) -> None:
        super().__init__()
        self.open_ended, self.enabled = open_ended, True
        self.bar: tqdm | None = None

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        epochs = (trainer.max_epochs or 0) - trainer.current_epoch
        total = None if self.open_ended or epochs < 1 else epochs * trainer.num_training_batches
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
