"""The seasonal model: a linear start, attention over earlier seasons, and a head for each step.

In units of the series' typical change, the forecast at step t is

    linear[t] + sum_j share_j[t] correction_j[t] + own[t],

where `attention` gives most of the corrections, and `head` gives the shares and its own term.
"""

from .linear_skip import LinearSkip
from .refiner import Refiner

__all__ = ["LinearSkip", "Refiner"]
