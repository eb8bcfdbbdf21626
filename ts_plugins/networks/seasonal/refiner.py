"""The shared parts that read the whole context: earlier seasons, and a head for every step."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from .._base import Inputs, Parts, Shapes, join
from ..layers.changes import by_column, typical_change
from ..layers.precision import without_autocast
from . import head
from .attention import SeasonalAttention
from .features import Context


class Refiner(nn.Module):
    """Corrects a forecast from the whole context, at a cost that hardly grows with its length.

    It works in units of the window's `typical_change`.
    """

    leads: Tensor
    times: Tensor

    def __init__(self, shapes: Shapes, with_attention: bool, with_head: bool) -> None:
        super().__init__()
        # A past covariate that runs this many steps ahead of the targets is, once it is delayed by
        # as many, known in advance. One with a lead of zero is left to the architecture.
        self.leads = nn.Buffer(torch.zeros(shapes.past, dtype=torch.long))
        times = torch.arange(shapes.context + shapes.horizon)
        self.times = nn.Buffer(times + shapes.shift * (times >= shapes.context), persistent=False)
        shapes = replace(shapes, future=shapes.future + shapes.past)
        self.shapes, self.period = shapes, 1
        self.attention = SeasonalAttention(shapes) if with_attention else None
        given = (self.attention.corrections, self.attention.features) if self.attention else ()
        corrections, features = [layout.width for layout in given] or (0, 0)
        self.head = head.StepHead(shapes, corrections, features) if with_head else None
        # Without a head, each correction has one share at every step.
        self.shares = None if with_head else nn.Parameter(torch.zeros(corrections))

    @property
    def activations(self) -> int:
        """About how many numbers the widest stage holds for a window."""
        shapes, widest = self.shapes, head.WIDTH * self.shapes.horizon
        if self.attention is not None:
            candidates, matched = self.attention.back.shape
            widest = max(widest, candidates * max(matched, shapes.horizon * max(shapes.future, 2)))
        return shapes.targets * widest

    def set_seasons(self, seasons: Sequence[float]) -> None:
        """Read these seasons, which fit in the context. The first is the main one."""
        self.period = round(seasons[0]) if seasons else 1
        if self.attention is not None:
            self.attention.set_seasons(seasons or [1])
        if self.head is not None:
            self.head.set_period(self.period)

    def _known(self, x: Inputs) -> Tensor | None:
        """(B, L + H, F + X). The covariates' gap flags follow their values, and are left out."""
        future, past, X = x.future_covariates, x.past_covariates, self.shapes.past
        if past is not None:
            steps = (self.times.unsqueeze(1) - self.leads).clamp(0, self.shapes.context - 1)
            past = past[..., :X].gather(1, steps.expand(past.shape[0], -1, -1)) * (self.leads > 0)
        return join(None if future is None else future[..., : self.shapes.future - X], past)

    def read(self, x: Inputs) -> Context:
        """The windows in units of their typical change."""
        y, seen = by_column(x.past_target, x.observed)
        unit, seasonality = typical_change(y, seen, self.period)
        return Context(y / unit, seen, self._known(x), unit, seasonality)

    def forward(self, x: Inputs, forecast: Tensor, steps: Tensor) -> Parts:
        """What to add to the (B, h, C) forecast so far, at some `steps` of the horizon."""
        with without_autocast(forecast):
            c = self.read(x)
            forecast, unit = (forecast.mT / c.unit).unsqueeze(2), c.unit.unsqueeze(-1)
            attended = self.attention(c, forecast, steps) if self.attention else None
            terms, shares, width, skew = {}, self.shares, unit, None
            if self.head is not None:
                shares, terms["step_head"], skew, widening = self.head(c, forecast, attended, steps)
                skew, width = (c.unit * skew).mT, unit if widening is None else unit * widening
            if attended is not None:
                moved = (shares * attended.corrections.mT).sum(-1)
                terms = {"seasonal_attention": self.shapes.as_parameters(moved), **terms}
            terms = {name: (unit * term).transpose(1, 2) for name, term in terms.items()}
            return Parts(terms, width.transpose(1, 2), skew)
