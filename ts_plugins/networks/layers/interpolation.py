"""Quantiles of any level, from those of a few."""

import torch
from torch import Tensor

ROUNDING = 1e-5


def between_quantiles(quantiles: Tensor, known: Tensor, wanted: Tensor) -> Tensor:
    """Values at the normal scores `wanted` (..., n), from `quantiles` (..., Q) at the `known` ones.

    They lie on straight lines between the scores, which go on beyond the outermost.
    """
    known, wanted = known.to(quantiles), wanted.to(quantiles).expand(*quantiles.shape[:-1], -1)
    left = (torch.searchsorted(known, wanted.contiguous()) - 1).clamp(0, len(known) - 2)
    share = (wanted - known[left]) / known.diff()[left]
    # A level that is known must come back exactly: a quantile of zero must not become 1e-9.
    share = torch.where((share - share.round()).abs() < ROUNDING, share.round(), share)
    return torch.lerp(quantiles.gather(-1, left), quantiles.gather(-1, left + 1), share)
