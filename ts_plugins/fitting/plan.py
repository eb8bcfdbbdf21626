"""The plan of a fit that decides its own length.

The number of steps follows the amount of data, and the learning rate falls to zero over the last
of them. `holdout` says which windows each of its rounds trains on.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

# Lightning counts a round as an epoch, and validates after each.
ROUNDS = 10
# The steps grow with the square root of the windows, by this factor and within these bounds.
_STEPS_FACTOR, _FEWEST_STEPS, _USUAL_STEPS = 7, 150, 1000
# Very large data gets steps for this share of an epoch, up to this many.
_EPOCH_SHARE, _MOST_STEPS = 0.25, 6000
# A batch holds about this many windows of single columns, and at least this many windows.
_BATCH_COLUMNS, _SMALLEST_BATCH = 64, 16
# Augmentation is at full strength up to the first of these many windows, and ends at the second.
_SCARCE, _PLENTY = 8_000, 400_000
# Gradients are clipped to this norm, so that one odd batch cannot undo a short fit.
GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class Plan:
    """How long to train, and how."""

    steps: int  # in a round
    batch_size: int
    augmentation: float  # its strength, from 0 to 1

    @classmethod
    def for_size(
        cls, windows: int, columns: int, batch_size: int | None, effort: float = 1
    ) -> Self:
        """The budget of this many windows."""
        examples = windows * columns
        batch_size = batch_size or max(math.ceil(_BATCH_COLUMNS / columns), _SMALLEST_BATCH)
        steps = np.clip(_STEPS_FACTOR * math.sqrt(examples), _FEWEST_STEPS, _USUAL_STEPS)
        steps = max(steps, min(_EPOCH_SHARE * windows / batch_size, _MOST_STEPS))
        strength = float(np.interp(examples, [_SCARCE, _PLENTY], [1, 0]))
        return cls(math.ceil(effort * steps / ROUNDS), batch_size, strength)
