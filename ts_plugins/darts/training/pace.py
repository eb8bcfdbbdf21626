"""Fitting a whole schedule of training into the time that there is."""

import time

import pytorch_lightning as pl

# This share of the time is left for what follows the last step.
_RESERVE = 0.1


class Pace(pl.Callback):
    """Gives each round an equal share of the time up to a `deadline`, and ends it after that.

    The learning rate then skips to where the next round would have begun, so a fit that is cut
    short still validates, trains on the newest rows and winds down.
    """

    allows_replay = True

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline - _RESERVE * (deadline - time.time())
        self.round_began = self.round_ends = self.seconds = 0.0
        self.taken = self.planned = 0  # steps

    def __deepcopy__(self, memo: dict) -> Pace:
        return self  # Darts copies a model's callbacks.

    def on_train_epoch_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        rounds_left = max((trainer.max_epochs or 0) - trainer.current_epoch, 1)
        self.round_began = time.time()
        self.round_ends = self.round_began + (self.deadline - self.round_began) / rounds_left
        for config in trainer.lr_scheduler_configs:
            config.scheduler.last_epoch = self.planned
        self.planned += int(trainer.num_training_batches)

    def ends_round(self) -> bool:
        """The module asks this before each step."""
        over = time.time() > self.round_ends
        self.taken += not over
        return over

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.seconds += time.time() - self.round_began
