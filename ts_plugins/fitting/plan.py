"""The plan of a fit that decides its own length, and its progress along that plan.

The number of steps follows the amount of data, and the learning rate falls to zero over the last
of them. Unless the user gives a validation series, the first rounds leave out the newest windows,
which then show how well the network does on unseen data. The last rounds train on every window.
"""

import copy
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit

from ..networks import Surround
from ..networks.layers.normalisation import observed_moments
from .linear_start import linear_sample, solve_linear_start
from .statistics import rows_of
from .windows import WindowSet

ROUNDS = 10
# This many rounds come before the held-out windows are admitted.
FIRST_STAGE = 5
# Each round is validated on at most this many windows.
MOST_VALIDATION_WINDOWS = 512
# The steps grow with the square root of the windows, by this factor and within these bounds.
_STEPS_FACTOR, _FEWEST_STEPS, _USUAL_STEPS = 12, 150, 1500
# Very large data gets steps for this share of an epoch, up to this many.
_EPOCH_SHARE, _MOST_STEPS = 0.25, 6000
# A batch holds about this many windows of single columns, and at least this many windows.
_BATCH_COLUMNS, _SMALLEST_BATCH = 64, 16
# Augmentation is at full strength up to the first of these many windows, and ends at the second.
_SCARCE, _PLENTY = 8_000, 48_000
# Gradients are clipped to this norm, so that one odd batch cannot undo a short fit.
GRADIENT_NORM = 1.0
# How strongly the linear start is favoured until the validation windows speak.
_ODDS_AGAINST = 3
# With this many windows, half of the training is kept whatever they say.
_TRUSTED_WINDOWS = 2000
# Validation says nothing of a covariate unless both stages hold this share of its variance.
_TESTED_VARIANCE = 0.25


@dataclass(frozen=True)
class Plan:
    """How long to train, and on what. A custom dataset has no sets of windows."""

    steps: int  # in a round
    batch_size: int
    augmentation: float  # its strength, from 0 to 1
    everything: WindowSet | None = None
    older: WindowSet | None = None  # what the first stage and the linear start learn from
    held_out: WindowSet | None = None
    validation: WindowSet | None = None

    @classmethod
    def for_size(cls, windows: int, columns: int, batch_size: int | None) -> Self:
        """The budget of this many windows."""
        examples = windows * columns
        batch_size = batch_size or max(math.ceil(_BATCH_COLUMNS / columns), _SMALLEST_BATCH)
        steps = np.clip(_STEPS_FACTOR * math.sqrt(examples), _FEWEST_STEPS, _USUAL_STEPS)
        steps = max(steps, min(_EPOCH_SHARE * windows / batch_size, _MOST_STEPS))
        strength = float(np.interp(examples, [_SCARCE, _PLENTY], [1, 0]))
        return cls(math.ceil(steps / ROUNDS), batch_size, strength)

    @classmethod
    def for_windows(
        cls, training: WindowSet, given: WindowSet | None, batch_size: int | None
    ) -> Self:
        """Validate on the `given` windows, or else hold out the newest."""
        size = cls.for_size(len(training), training.store.span.shape[1], batch_size)
        older, held_out, validation = training, None, given
        if validation is None:
            older, held_out = (training[mask] for mask in training.split())
            validation = held_out
        validation = validation.at_most(MOST_VALIDATION_WINDOWS)
        return cls(
            size.steps, size.batch_size, size.augmentation, training, older, held_out, validation
        )

    def round_windows(self, windows: WindowSet) -> WindowSet:
        """These windows, repeated to as many as either stage has, which fill a round."""
        assert self.everything is not None
        count = max(self.steps * self.batch_size, len(self.everything))
        return windows[np.resize(np.random.default_rng(0).permutation(len(windows)), count)]


class Progress:
    """The validation losses so far, and what follows from them. Round 0 is the untrained model."""

    def __init__(self, plan: Plan, first_fit: bool) -> None:
        self.plan, self.first_fit = plan, first_fit
        self.losses: list[float] = []
        self.best_weights: dict[str, Any] = {}
        self.solved_again = False

    def record(self, loss: float, network: Surround) -> None:
        """Note a validation on unseen windows. The user's own also choose the weights to keep."""
        if self.plan.held_out is None and loss < min(self.losses, default=math.inf):
            self.best_weights = copy.deepcopy(network.state_dict())
        self.losses.append(loss)

    def restore_best(self, network: Surround) -> None:
        """Return to the weights that the user's validation windows chose, if there are any."""
        if self.best_weights:
            network.load_state_dict(self.best_weights)
        self.best_weights = {}

    def admit_held_out(self, network: Surround) -> WindowSet:
        """The windows of the last stage. At a first fit, the linear start is solved on them."""
        assert self.plan.everything is not None
        if self.first_fit and network.linear_skip is not None:
            sample = linear_sample(network, self.plan.everything)
            self.solved_again = solve_linear_start(network, sample)
        return self.plan.round_windows(self.plan.everything)

    def shrink(self, network: Surround) -> None:
        """Keep as much of the training as its gain over the linear start supports.

        On a short series a gain is often chance. Windows overlap, so the evidence grows by one for
        each horizon's worth of them.
        """
        plan = self.plan
        if not self.solved_again or len(self.losses) < 2 or not 0 < self.losses[0] < math.inf:
            return
        assert plan.held_out is not None and plan.everything is not None
        if self._a_covariate_went_untested():
            return
        evidence = 1 + len(plan.held_out) / network.shapes.horizon
        log_odds = math.log(_ODDS_AGAINST) + evidence * np.log(self.losses[-1] / self.losses[0])
        windows = len(plan.everything) * network.shapes.targets
        network.shrink(max(expit(-log_odds), windows / (windows + _TRUSTED_WINDOWS)))

    def _a_covariate_went_untested(self) -> bool:
        """Whether one hardly showed in the older windows, or in those that were held out."""
        plan = self.plan
        assert plan.older and plan.held_out and plan.everything
        store = plan.everything.store
        for role in {"past", "future"} & set(store.columns):
            rows = rows_of(store)[role].double()
            mean, deviation = observed_moments(rows)
            for windows in (plan.older, plan.held_out):
                squares = (rows[store.origins[windows.ids] - 1] - mean).square().nanmean(0)
                if (squares < _TESTED_VARIANCE * deviation**2).any():
                    return True
        return False
