"""Showing a fit's progress."""

from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar
from tqdm.auto import tqdm


class OneBar(ProgressBar):
    """One bar for a whole fit, which appears only if the fit takes a while."""

    def __init__(self, open_ended: bool) -> None:
        super().__init__()
        self.open_ended, self.enabled = open_ended, True
        self.bar: Any = None

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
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
        self.bar.update()

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        self.bar.set_postfix(trainer.progress_bar_metrics, refresh=False)

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
