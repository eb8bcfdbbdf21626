"""The plan of a fit that decides its own length, and its progress along that plan.

It trains in rounds, and validates after each. When validation stops improving, it returns to its
best weights. If windows were held out, closing rounds then train on all of them.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from ..networks import Surround
from .linear_start import solve_linear_start
from .windows import WindowSet

MOST_ROUNDS = 24
# Each round is validated on at most this many windows.
MOST_VALIDATION_WINDOWS = 512
# Fewer steps are not worth a validation, and more could pass over the best weights.
_FEWEST_STEPS, _MOST_STEPS = 20, 100
# Training stops after this many rounds that fail to improve on the best by this share.
_PATIENCE, _PROGRESS = 4, 1e-3
# The closing rounds, as a share of those that led to the best weights.
_CLOSING_SHARE = 0.3
# One window in this many of a closing round is drawn from those that were held out.
_NEWEST_EVERY = 6
# How strongly the linear start is favoured until the validation windows speak.
_ODDS_AGAINST = 3


@dataclass(frozen=True)
class Plan:
    """Which windows serve what. A custom dataset has no sets of windows, only `steps`."""

    steps: int  # in a round
    older: WindowSet | None = None  # what the rounds and the linear start learn from
    validation: WindowSet | None = None
    held_out: WindowSet | None = None
    everything: WindowSet | None = None
    batch_size: int = 0

    @classmethod
    def for_dataset(cls, windows: int, batch_size: int) -> Self:
        """A round is about an epoch, and all the rounds together are at least one."""
        batches = math.ceil(windows / batch_size)
        return cls(min(max(batches, _FEWEST_STEPS), max(_MOST_STEPS, batches // MOST_ROUNDS)))

    @classmethod
    def for_windows(cls, training: WindowSet, given: WindowSet | None, batch_size: int) -> Self:
        """Validate on the `given` windows, or else hold out the newest."""
        steps = cls.for_dataset(len(training), batch_size).steps
        older, held_out, validation = training, None, given
        if validation is None:
            older, held_out = (training[mask] for mask in training.split())
            validation = held_out
        validation = validation.at_most(MOST_VALIDATION_WINDOWS)
        return cls(steps, older, validation, held_out, training, batch_size)

    @property
    def most_rounds(self) -> int:
        """With the closing rounds."""
        return MOST_ROUNDS + math.ceil(_CLOSING_SHARE * MOST_ROUNDS)

    def round_windows(self) -> WindowSet:
        """The older windows, repeated until they fill a round."""
        assert self.older is not None
        count = max(self.steps * self.batch_size, len(self.older))
        return self.older[np.arange(count) % len(self.older)]

    def closing_windows(self) -> WindowSet:
        """As many windows again, drawn from all of them and favouring the newest."""
        assert self.held_out is not None and self.everything is not None
        rng, size = np.random.default_rng(0), len(self.round_windows())
        newest = rng.choice(self.held_out.ids, size // _NEWEST_EVERY)
        others = rng.choice(self.everything.ids, size - len(newest))
        return WindowSet(self.everything.store, np.concatenate([newest, others]))


class Progress:
    """The validation losses so far, and what follows from them. Round 0 is the untrained model."""

    def __init__(self, plan: Plan, first_fit: bool) -> None:
        self.plan, self.first_fit = plan, first_fit
        self.first_loss = self.best_loss = self.loss_to_beat = math.inf
        self.best_weights: dict[str, Tensor] = {}
        self.round = self.best_round = self.improved_round = 0
        self.solved_again = False

    def record(self, loss: float, network: Surround, trained: bool) -> None:
        """Note a validation, after one more round if the network was `trained`."""
        self.round += trained
        if self.round == 0:
            self.first_loss = loss
        if loss < self.best_loss:
            self.best_loss, self.best_round = loss, self.round
            self.best_weights = {name: x.clone() for name, x in network.state_dict().items()}
        if loss < self.loss_to_beat:
            self.loss_to_beat, self.improved_round = loss - _PROGRESS * abs(loss), self.round

    @property
    def exhausted(self) -> bool:
        """Whether the rounds are over."""
        return self.round - self.improved_round >= _PATIENCE or self.round >= MOST_ROUNDS

    @property
    def closing_rounds(self) -> int:
        """How many rounds should follow on all the windows."""
        return math.ceil(_CLOSING_SHARE * self.best_round) if self.plan.held_out else 0

    def restore_best(self, network: Surround) -> None:
        """Return to the best weights."""
        if self.best_weights:
            network.load_state_dict(self.best_weights)
        self.best_weights = {}

    def admit_held_out(self, network: Surround) -> None:
        """At a first fit, solve the linear start again with the windows that were held out."""
        if self.first_fit and self.plan.everything and network.linear_skip is not None:
            sample = self.plan.everything.sample(network.shapes)
            self.solved_again = solve_linear_start(network, sample)

    def shrink(self, network: Surround) -> None:
        """Keep as much of the training as its gain over the linear start supports.

        On a short series, the best of many rounds often wins by chance. Windows overlap, so the
        evidence grows by one for each horizon's worth of them.
        """
        if self.solved_again and self.plan.held_out and 0 < self.first_loss < math.inf:
            evidence = 1 + len(self.plan.held_out) / network.shapes.horizon
            network.shrink(1 / (1 + _ODDS_AGAINST * (self.best_loss / self.first_loss) ** evidence))
