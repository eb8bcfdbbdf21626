"""Fitting a whole schedule of training into the time that there is."""

import time

import pytorch_lightning as pl

# At least this share of the time is left for what follows the last step.
_RESERVE = 0.1


class Pace(pl.Callback):
    """Gives each round an equal share of the time up to a `deadline`, and ends it after that.

    The learning rate then skips to where the next round would have begun, so a fit that is cut
    short still trains on the newest rows and winds down.
    """

    allows_replay = True

    def __init__(self, deadline: float, reserve: float) -> None:
        self.deadline, self.reserve = deadline, max(reserve, _RESERVE * (deadline - time.time()))
        self.round_began = self.round_ends = self.seconds = 0.0
        self.taken = self.planned = 0  # steps
        self.is_pressed = False  # whether the latest round ran out of time

    def __deepcopy__(self, memo: dict) -> Pace:
        return self  # Darts copies a model's callbacks.

    def on_train_epoch_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        rounds_left = max((trainer.max_epochs or 0) - trainer.current_epoch, 1)
        self.round_began = now = time.time()
        if trainer.current_epoch:  # A pause was a calibration, and scoring the fit takes as long.
            self.reserve = max(self.reserve, now - self.round_ends)
        self.round_ends = now + (self.deadline - self.reserve - now) / rounds_left
        for config in trainer.lr_scheduler_configs:
            config.scheduler.last_epoch = self.planned
        self.planned += int(trainer.num_training_batches)

    def ends_round(self) -> bool:
        """The module asks this before each step."""
        self.is_pressed = time.time() > self.round_ends
        self.taken += not self.is_pressed
        return self.is_pressed

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.round_ends = time.time()
        self.seconds += self.round_ends - self.round_began


def pace_of(trainer: pl.Trainer) -> Pace | None:
    """That of a fit with a deadline."""
    return next((each for each in trainer.callbacks if isinstance(each, Pace)), None)  # type: ignore[attr-defined]
