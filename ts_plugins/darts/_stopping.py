"""Deciding how long to train, and what to keep of it."""

import math
from typing import Any

import numpy as np
import pytorch_lightning as pl
from torch import Tensor

from ._datasets import TrainingWindows

MOST_ROUNDS = 24
_PATIENCE = 4
# A round must improve on the best by this share to reset the patience.
_PROGRESS = 1e-3
# The closing rounds, as a share of those that led to the best weights.
_CLOSING_SHARE = 0.3
# How strongly the linear start is favoured until the held-out windows speak.
_ODDS_AGAINST = 3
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
        # Of all the windows. Only a first fit with a linear skip has one.
        self.linear_start: Tensor | None = None

    def admit(self, module: Any) -> None:
        """Take the linear start of all the windows, and train on them, favouring the newest."""
        if self.linear_start is not None:
            module.network.linear_skip.start.copy_(self.linear_start)
        rng, size = np.random.default_rng(0), len(self.training)
        draws = rng.choice(self.newest, size // 6), rng.choice(self.everything, size - size // 6)
        self.training.ids = np.concatenate(draws)

    def trust(self, loss_ratio: float) -> float:
        """The share of training to keep, given its loss here over the linear start's.

        On a short series, the best of many rounds often wins by chance. Windows overlap, so the
        evidence grows by one for each horizon's worth of them.
        """
        evidence = 1 + len(self.newest) / self.training.store.horizon
        return 1 / (1 + _ODDS_AGAINST * loss_ratio**evidence)


class SelfStopping(pl.Callback):
    """Stops when validation no longer improves, and keeps the best weights, the first included."""

    def __init__(self, held_out: HeldOut | None) -> None:
        self.held_out = held_out
        self.first_loss = self.best_loss = self.mark = math.inf
        self.best_weights: dict[str, Any] | None = None
        self.round = self.best_round = self.marked_round = 0
        self.rounds_left: int | None = None
        self.widening = 1.0

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        if self.rounds_left is None:
            self.round += not trainer.sanity_checking
            self._judge(float(trainer.callback_metrics["val_loss"]), module)
            if self.round - self.marked_round < _PATIENCE and self.round < MOST_ROUNDS:
                return
            self._keep_best(trainer, module)
            self.rounds_left = math.ceil(_CLOSING_SHARE * self.best_round) if self.held_out else 0
        else:
            self.rounds_left -= 1
        if self.rounds_left == 0:
            trainer.should_stop = True
            self._finish(module)

    def _judge(self, loss: float, module: Any) -> None:
        if self.round == 0:
            self.first_loss = loss
        if loss < self.best_loss:
            self.best_loss, self.best_round = loss, self.round
            state = module.network.state_dict()
            self.best_weights = {name: x.clone() for name, x in state.items()}
        if self.mark == math.inf or loss < self.mark - _PROGRESS * abs(self.mark):
            self.mark, self.marked_round = loss, self.round

    def _keep_best(self, trainer: pl.Trainer, module: Any) -> None:
        if self.best_weights is not None:
            module.network.load_state_dict(self.best_weights)
            self.best_weights = None
        self.widening = trainer.strategy.broadcast(
            module.best_widening(trainer.val_dataloaders or ())
        )
        if self.held_out:
            self.held_out.admit(module)
        if module.average:
            module.average.adopt()

    def _finish(self, module: Any) -> None:
        """Correct for what the judges showed of errors on unseen windows."""
        module.objective.widening.fill_(self.widening)
        if self.held_out is None or self.held_out.linear_start is None:
            return
        # Only errors have a meaningful ratio: a log-likelihood or a user's loss has no fixed zero.
        errors = module.objective.measures_errors and not module.own_loss
        if errors and 0 < self.first_loss < math.inf:
            module.network.temper(self.held_out.trust(self.best_loss / self.first_loss))
            if module.average:
                module.average.adopt()

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        if self.rounds_left is None:  # Something else stopped the training.
            self._keep_best(trainer, module.eval())
        if self.rounds_left is None or self.rounds_left > 0:
            module.show_average()
            self._finish(module)
