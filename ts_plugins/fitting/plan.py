"""The plan of a fit that decides its own length.

The number of steps follows the amount of data, and the learning rate falls to zero over the last
of them. `procedure` says which windows each of its rounds trains on.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..distributions.evidence import trust

# Lightning counts a round as an epoch, and validates after each.
ROUNDS = 10
# Very large data gets steps for this share of an epoch.
_EPOCH_SHARE = 0.25
# A batch holds at least this many windows, unless they would have more than this many columns.
_SMALLEST_BATCH, _MOST_COLUMNS = 16, 256
# A costly architecture gets batches of about this much work, down to half the usual size, and only
# as many steps as make this much in all. That is a minute or two on a CPU.
_BATCH_WORK, _FIT_WORK = 2e5, 3.5e8
# Mixing is at full strength up to the first of these many windows, and ends at the second.
_SCARCE, _PLENTY = 8_000, 400_000
# With no data this share of the windows is synthetic, and with this many windows half of that.
_MOST_SYNTHETIC, _HALF_SYNTHETIC = 0.8, 1000
# Gradients are clipped to this norm, so that one odd batch cannot undo a short fit.
GRADIENT_NORM = 1.0


class Budget(NamedTuple):
    """How much training a kind of model needs."""

    factor: float  # the steps are this many times the square root of the windows, ...
    fewest: int  # ... within these bounds
    usual: int
    most: int  # for very large data, which gets steps for a share of an epoch
    columns: int  # a batch holds about this many windows of single columns
    enough: int = 1  # fewer windows get a lower rate, as they would spoil what is known already


FROM_SCRATCH = Budget(25, 800, 3000, 6000, 64)
FROM_LINEAR_START = Budget(7, 500, 1000, 6000, 64)
FROM_PRETRAINED = Budget(2, 0, 160, 160, 32, 200)
# The pretrained network has yet to learn what a user's covariates do.
WITH_NEW_COVARIATES = Budget(12, 0, 200, 200, 20, 200)


def budget_of(pretrained: bool, linear_skip: bool, covariates: bool) -> Budget:
    """The better a network starts, the less it has to learn."""
    if pretrained:
        return WITH_NEW_COVARIATES if covariates else FROM_PRETRAINED
    return FROM_LINEAR_START if linear_skip else FROM_SCRATCH


@dataclass(frozen=True)
class Plan:
    """How long to train, and how."""

    steps: int  # in a round
    batch_size: int
    examples: int  # the windows of single columns in all the steps
    mixing: float  # its strength, from 0 to 1
    synthetic: float  # the share of the windows that are
    rate: float  # the share of the default learning rate

    @classmethod
    def of(
        cls,
        budget: Budget,
        windows: int,
        columns: int,
        work: int,
        batch_size: int | None,
        effort: float = 1,
    ) -> Self:
        """The plan for this many windows, each with this many columns of this much `work`."""
        examples, least = windows * columns, min(_SMALLEST_BATCH, _MOST_COLUMNS / columns)
        size = np.clip(_BATCH_WORK / max(work, 1), budget.columns / 2, budget.columns)
        batch_size = batch_size or math.ceil(max(size / columns, least))
        steps = min(budget.factor * math.sqrt(examples), budget.usual)
        steps = max(steps, min(_EPOCH_SHARE * windows / batch_size, budget.most))
        steps = max(min(steps, _FIT_WORK / max(work * batch_size * columns, 1)), budget.fewest)
        steps = math.ceil(effort * steps / ROUNDS)
        mixing = float(np.interp(examples, [_SCARCE, _PLENTY], [1, 0]))
        synthetic = _MOST_SYNTHETIC * (1 - trust(examples, _HALF_SYNTHETIC))
        drawn, rate = ROUNDS * steps * batch_size * columns, min(examples / budget.enough, 1)
        return cls(steps, batch_size, drawn, mixing, synthetic, rate)
