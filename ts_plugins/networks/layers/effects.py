"""What known covariates and the calendar do to a series.

A series is `factor * base + offset`. A network reads and forecasts the base, so an effect holds for
small and large series alike, and from a series' first row. `fitting/effects` finds the tables.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .missing import size_unknown
from .normalisation import running_change
from .tables import Tables

# Dates and weekdays come round together after this many days, which are 28 years.
CYCLE = 10_227
# Effects that add have one size in all the series whose changes are within this factor of usual.
_ALIKE = 1.25
# The logarithm of a factor stays within this bound.
_LARGEST = 6


def change_of(context: Tensor, change: Tensor | None) -> Tensor:
    """(B, C). Darts' own windows say nothing of the series before them."""
    return running_change(context)[:, -1] if change is None else change


class Effect(NamedTuple):
    """Each is (B, T, C). A factor of zero says that the series is closed."""

    factor: Tensor
    offset: Tensor

    def at_steps(self, steps: Tensor | slice) -> Effect:
        return Effect(self.factor[:, steps], self.offset[:, steps])

    def removed_from(self, y: Tensor) -> Tensor:
        """The base of the first steps. A closed step says nothing of it, and is a gap."""
        factor, offset = self.at_steps(slice(y.shape[1]))
        return torch.where(factor > 0, (y - offset) / factor, torch.nan)

    def applied_to(self, base: Tensor) -> Tensor:
        return torch.where(self.factor > 0, self.factor * base + self.offset, 0)


class Effects(Tables):
    """A table's axis of two holds what is added, in units, and the logarithm of a factor."""

    names = "usual_change", "slopes", "closers", "closing_values", "closed", "kinds", "by_kind"
    usual_change: Tensor | None  # (C,); there are effects only if this is set
    slopes: Tensor | None  # (F, 2, C), by standardised covariate
    closers: Tensor | None  # (K,), the covariates that close a series ...
    closing_values: Tensor  # (K,), ... at these raw values, ...
    closed: Tensor  # (K, C), ... and 1 for the columns that they close
    kinds: Tensor | None  # (CYCLE,), each day's row ...
    by_kind: Tensor  # (n, 2, C), ... in this table

    def unit(self, change: Tensor) -> Tensor:
        """(B, 1, C): that of effects that add, for series of this `running_change` (B, C)."""
        assert self.usual_change is not None
        usual = self.usual_change.to(change.dtype)
        near = usual.minimum(change * _ALIKE).maximum(change / _ALIKE)
        return torch.where(change > 0, near, usual).unsqueeze(1)

    def forward(
        self,
        context: Tensor,
        raw: Tensor | None,
        known: Tensor | None,
        dates: Tensor | None,
        change: Tensor | None,
    ) -> Effect | None:
        """From (B, T, F) covariates, both `raw` and standardised, and (B, T) days since 1970."""
        terms = []
        if known is not None and self.slopes is not None:
            terms.append((known.to(self.slopes) @ self.slopes.flatten(1)).unflatten(-1, (2, -1)))
        if dates is not None and self.kinds is not None:
            terms.append(self.by_kind[self.kinds[dates % CYCLE]])
        if raw is not None and self.closers is not None and not terms:
            terms.append(context.new_zeros(*raw.shape[:2], 2, context.shape[2]))
        if not terms:
            return None
        change = change_of(context, change)
        # A series that has long been constant heeds nothing.
        heeds = torch.where(change.unsqueeze(1) > 0, 1, size_unknown(~context.isnan()))
        both = sum(terms[1:], terms[0]).to(context.dtype) * heeds.unsqueeze(2)
        factor, offset = both[:, :, 1].clamp(-_LARGEST, _LARGEST).exp(), both[:, :, 0]
        if raw is not None and self.closers is not None:
            closing = raw[..., self.closers].float() == self.closing_values.float()
            is_open = closing.to(self.closed) @ self.closed == 0
            factor, offset = factor * is_open, offset * is_open
        return Effect(factor, offset * self.unit(change))

    def untried(self, excess: Tensor, level: Tensor, change: Tensor) -> Tensor:
        """(B, T, C): how far covariates would move a series of this `level` (B, 1, C), if their
        effects went on for the `excess` (B, T, F) by which they are beyond their limits."""
        assert self.slopes is not None
        added, logarithm = (excess.to(self.slopes) @ x for x in self.slopes.abs().unbind(1))
        return added * self.unit(change) + logarithm.clamp(max=1) * level.abs()
