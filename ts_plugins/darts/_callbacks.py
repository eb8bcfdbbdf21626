"""Deciding how long to train, and showing progress."""

import math
from typing import Any

import numpy as np
import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar
from torch import Tensor
from tqdm.auto import tqdm

from ._datasets import TrainingWindows

MOST_ROUNDS = 24
_PATIENCE = 4
# A round must improve on the best by this share to reset the patience.
_PROGRESS = 1e-3
# The closing rounds, as a share of those that led to the best weights.
_CLOSING_SHARE = 0.3
MOST_EPOCHS = MOST_ROUNDS + math.ceil(_CLOSING_SHARE * MOST_ROUNDS)


def steps_in_a_round(batches: int) -> int:
    """About an epoch, but worth a validation, and short enough to catch the best weights."""
    return min(max(batches, 20), max(100, batches // MOST_ROUNDS))


class HeldOut:
    """The newest windows, which judge training first and join it afterwards."""

    def __init__(
        self, training: TrainingWindows, newest: np.ndarray, everything: np.ndarray
    ) -> None:
        self.training, self.newest, self.everything = training, newest, everything
        self.linear_start: Tensor | None = None

    def admit(self, module: Any) -> None:
        """Take the linear start of all the windows, and train on them, favouring the newest."""
        if self.linear_start is not None:
            module.network.linear_skip.restart(self.linear_start)
        rng, size = np.random.default_rng(0), len(self.training)
        draws = rng.choice(self.newest, size // 6), rng.choice(self.everything, size - size // 6)
        self.training.ids = np.concatenate(draws)


class SelfStopping(pl.Callback):
    """Stops when validation no longer improves, and keeps the best weights, the first included."""

    def __init__(self, held_out: HeldOut | None) -> None:
        self.held_out = held_out
        self.best_loss = self.mark = math.inf
        self.best_weights: dict[str, Any] | None = None
        self.round = self.best_round = self.marked_round = 0
        self.rounds_left: int | None = None

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        if self.rounds_left is None:
            self.round += not trainer.sanity_checking
            self._judge(float(trainer.callback_metrics["val_loss"]), module)
            if self.round - self.marked_round < _PATIENCE and self.round < MOST_ROUNDS:
                return
            self._keep_best(module)
            self.rounds_left = math.ceil(_CLOSING_SHARE * self.best_round) if self.held_out else 0
        else:
            self.rounds_left -= 1
        trainer.should_stop |= self.rounds_left <= 0

    def _judge(self, loss: float, module: Any) -> None:
        if loss < self.best_loss:
            self.best_loss, self.best_round = loss, self.round
            state = module.network.state_dict()
            self.best_weights = {name: x.clone() for name, x in state.items()}
        if self.mark == math.inf or loss < self.mark - _PROGRESS * abs(self.mark):
            self.mark, self.marked_round = loss, self.round

    def _keep_best(self, module: Any) -> None:
        if self.best_weights is not None:
            module.network.load_state_dict(self.best_weights)
            self.best_weights = None
        if self.held_out:
            self.held_out.admit(module)
        if module.average:
            module.average.adopt()

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        if self.rounds_left is None:  # Something else stopped the training.
            self._keep_best(module)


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
