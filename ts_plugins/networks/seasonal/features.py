"""What the attention and the head both read, and how they lay out their features."""

from typing import NamedTuple

import torch
from torch import Tensor

# Added to an error before its logarithm is taken, in units of the series' typical change.
SMALL_ERROR = 0.1


class Context(NamedTuple):
    """Windows with time as their last axis, in units of their typical change."""

    y: Tensor  # (B, C, L); a gap holds some finite value
    seen: Tensor  # (B, C, L), 1 where observed
    known: Tensor | None  # (B, L + H, F)
    unit: Tensor  # (B, C, 1), the typical change in window units
    seasonality: Tensor  # (B, C, 1), the logarithm of a step's change over a season's

    @property
    def last(self) -> Tensor:
        """(B, C, 1): the newest value."""
        return self.y[..., -1:]


class Layout:
    """Named features with their widths, in the order in which saved weights expect them."""

    def __init__(self, **widths: int) -> None:
        self.widths = {name: width for name, width in widths.items() if width}
        self.width = sum(widths.values())

    def join(self, dim: int, **features: Tensor | None) -> Tensor:
        """The features as one tensor. One of width zero may be None."""
        return torch.cat([x for name in self.widths if (x := features[name]) is not None], dim)

    def split(self, x: Tensor) -> dict[str, Tensor]:
        """The features along the last axis, by name."""
        return dict(zip(self.widths, x.split(list(self.widths.values()), -1), strict=True))


def squash(x: Tensor) -> Tensor:
    """Nearly x up to 1 and like a square root beyond, so that no feature is overwhelming."""
    return x * (1 + x.abs() / 2).rsqrt()


def log_size(x: Tensor) -> Tensor:
    """The logarithm of a size that may be zero."""
    return (x + SMALL_ERROR).log()
