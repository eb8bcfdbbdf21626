"""Learning how a network does on unseen data, without leaving any data unused.

The first epochs leave out the newest windows. Those then show how wide the intervals must be and,
in a planned fit, how much of the training to keep. The last epochs train on every window.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from ..networks.layers.normalisation import observed_moments
from .statistics import rows_of
from .windows import WindowSet

# Losses on unseen data are measured on at most this many windows.
MOST_VALIDATION_WINDOWS = 512
# The share of the epochs that leave the newest windows out, in a planned fit and in any other.
_PLANNED_STAGE, _FIXED_STAGE = 0.5, 0.75
# Fewer epochs than this learn nothing by heart, and so leave nothing out.
_FEWEST_EPOCHS = 4
# How strongly the linear start is favoured until the validation windows speak.
_ODDS_AGAINST = 3
# With this many windows, half of the training is kept whatever they say.
_TRUSTED_WINDOWS = 2000
# Validation says nothing of a covariate unless both stages hold this share of its variance.
_TESTED_VARIANCE = 0.25


def first_stage(epochs: int, planned: bool) -> int:
    """How many of a fit's epochs leave the newest windows out."""
    return int((_PLANNED_STAGE if planned else _FIXED_STAGE) * epochs) * (epochs >= _FEWEST_EPOCHS)


def evidence(windows: int, horizon: int) -> float:
    """About how many independent forecasts this many overlapping windows are worth."""
    return 1 + windows / horizon


@dataclass(frozen=True)
class Holdout:
    """The training windows, split by time."""

    everything: WindowSet
    older: WindowSet
    newest: WindowSet

    @classmethod
    def of(cls, windows: WindowSet) -> Self:
        older, newest = windows.split()
        return cls(windows, windows[older], windows[newest])

    @property
    def validation(self) -> WindowSet:
        """The newest windows that are scored."""
        return self.newest.at_most(MOST_VALIDATION_WINDOWS)

    def share_to_keep(self, loss_ratio: float) -> float:
        """How much of its training a network should keep, given the ratio of its loss on the newest
        windows to that of its linear start. On a short series a gain is often chance."""
        if self._a_covariate_went_untested():
            return 1.0
        store = self.everything.store
        weight = evidence(len(self.newest), store.horizon)
        supported = expit(-math.log(_ODDS_AGAINST) - weight * np.log(loss_ratio))
        windows = len(self.everything) * store.span.shape[1]
        return max(float(supported), windows / (windows + _TRUSTED_WINDOWS))

    def _a_covariate_went_untested(self) -> bool:
        """Whether one hardly showed in the older windows, or in the newest."""
        store = self.everything.store
        for role in {"past", "future"} & set(store.columns):
            rows = rows_of(store)[role].double()
            mean, deviation = observed_moments(rows)
            for windows in (self.older, self.newest):
                squares = (rows[store.origins[windows.ids] - 1] - mean).square().nanmean(0)
                if (squares < _TESTED_VARIANCE * deviation**2).any():
                    return True
        return False
