"""The shared parts that read the whole context: earlier seasons, and a head for every step."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ._base import Inputs, Shapes
from .layers import step_head
from .layers.precision import without_autocast
from .layers.seasons import Context, SeasonalAttention

# A series' typical change is measured over this many main seasons, and at least this many steps.
_CHANGE_SEASONS, _FEWEST_CHANGES = 8, 64
# In window units: the change of one imagined observation, and the least typical change.
_PRIOR_CHANGE, _LEAST_CHANGE = 0.5, 0.01


class Refiner(nn.Module):
    """Corrects a forecast from the whole context, at a cost that hardly grows with its length.

    It works in units of the series' typical change, since a trend or a strong season can make the
    window's deviation far larger than any error.
    """

    def __init__(self, shapes: Shapes, with_attention: bool, with_head: bool) -> None:
        super().__init__()
        self.shapes, self.period = shapes, 1
        self.attention = SeasonalAttention(shapes) if with_attention else None
        sizes = self.attention.sizes if self.attention else (0, 0)
        self.head = step_head.StepHead(shapes, *sizes) if with_head else None
        # Without a head, each correction has one share at every step.
        self.shares = None if with_head else nn.Parameter(torch.zeros(sizes[0]))

    @property
    def activations(self) -> int:
        """About how many numbers the widest stage holds for a window."""
        shapes, widest = self.shapes, step_head.WIDTH * self.shapes.horizon
        if self.attention is not None:
            candidates, judged = self.attention.back.shape
            widest = max(widest, candidates * max(judged, shapes.horizon * max(shapes.future, 2)))
        return shapes.targets * widest

    def set_seasons(self, seasons: Sequence[float]) -> None:
        """Read these seasons, which fit in the context. The first is the main one."""
        self.period = round(seasons[0]) if seasons else 1
        if self.attention is not None:
            self.attention.set_seasons(seasons or [1])
        if self.head is not None:
            self.head.set_period(self.period)

    def last_weights(self) -> list[nn.Parameter]:
        """The weights in proportion to which it corrects a forecast."""
        return list(self.head.output.parameters() if self.head else self.parameters(recurse=False))

    def read(self, x: Inputs) -> Context:
        """The windows in units of their typical change."""
        y = x.past_target.mT.contiguous()
        seen = torch.ones_like(y) if x.observed is None else x.observed.mT.to(y.dtype).contiguous()
        reach = min(max(_CHANGE_SEASONS * self.period, _FEWEST_CHANGES), self.shapes.context)

        def change(lag: int) -> Tensor:
            later, earlier = slice(y.shape[-1] - reach + lag, None), slice(-reach, -lag)
            both = seen[..., later] * seen[..., earlier]
            total = ((y[..., later] - y[..., earlier]).abs() * both).sum(-1, keepdim=True)
            return (total + _PRIOR_CHANGE) / (both.sum(-1, keepdim=True) + 1)

        by_step, by_season = change(1), change(self.period)
        unit = (by_step * by_season).sqrt().clamp(min=_LEAST_CHANGE)
        known = x.future_covariates  # Its gap flags come after its values, and are left out.
        known = None if known is None else known[..., : self.shapes.future]
        return Context(y / unit, seen, known, unit, (by_step / by_season).log())

    def forward(
        self, x: Inputs, forecast: Tensor, steps: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        """From the (B, h, C) forecast so far at some `steps`: the (B, h, C, P) terms to add to it,
        and the (B, h or 1, C, 1) unit of its distribution's width."""
        with without_autocast(forecast):
            c = self.read(x)
            forecast, width = (forecast.mT / c.unit).unsqueeze(2), c.unit.unsqueeze(-1)
            attended = self.attention(c, forecast, steps) if self.attention else None
            terms, shares = {}, self.shares
            if self.head is not None:
                shares, terms["step_head"], widening = self.head(c, forecast, attended, steps)
                width = width if widening is None else width * widening
            if attended is not None:
                moved = (shares * attended.corrections.mT).sum(-1)
                terms = {"seasonal_attention": self.shapes.as_parameters(moved), **terms}
            unit = c.unit.unsqueeze(-1)
            return {k: (unit * x).transpose(1, 2) for k, x in terms.items()}, width.transpose(1, 2)
