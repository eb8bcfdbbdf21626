"""Values of a covariate at which a target is zero, such as `open` = 0."""

import torch
from torch import Tensor

from ...networks.layers.effects import Effects

# A closed series is zero in at least this share of its rows, ...
_ZEROS = 0.95
# ... which its zeros at other times would explain with less than this probability.
_CHANCE = 1e-4


def find_closures(effects: Effects, y: Tensor, x: Tensor) -> None:
    """Try the least and the greatest value of each of (rows, F) covariates on (rows, C) targets."""
    values = torch.cat([x.nan_to_num(torch.inf).amin(0), x.nan_to_num(-torch.inf).amax(0)]).float()
    at, seen, zero = (x.repeat(1, 2).float() == values).float().T, y.isfinite(), y == 0
    rows, zeros = at @ seen.float(), at @ zero.float()
    elsewhere = (zero.sum(0) - zeros + 1) / (seen.sum(0) - rows + 2)
    closed = (zeros >= _ZEROS * rows) & (elsewhere**zeros < _CHANCE) & (~zero & seen).any(0)
    (found,) = torch.where(closed.any(1))
    if len(found):
        closers, closed = found % x.shape[1], closed[found].float()
        effects.set(closers=closers, closing_values=values[found], closed=closed)
