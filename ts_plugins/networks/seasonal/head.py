"""A head that all the steps of the horizon share."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._base import Shapes
from ..layers.routes import Linear
from .attention import Attended
from .features import Context, Layout, log_size, squash

WIDTH = 48
# The last layer starts this much smaller than usual, so that the head adds next to nothing.
_START_GAIN = 0.05
# The head may move the forecast towards the means of these numbers of main seasons, or of all, ...
_LEVEL_SEASONS = 1, 4, torch.inf
# ... and is also told the mean and the mean change over this many other lengths.
_LENGTHS = 6
# That summary counts this much, lest the head learn few windows by heart.
_SUMMARY_GAIN = 0.3
# It tells the first steps apart by features that fade over these numbers of steps.
_FADING_STEPS = 2, 8
# No share or term passes this, so that neither a strange window nor a high rate derails the head.
_BOUND = 2
# The logarithm of the quantiles' width moves this much faster, so that it can span their range.
_WIDTH_RATE = 2


class Decision(NamedTuple):
    """What the head gives at each step, in units of the series' typical change."""

    shares: Tensor | None  # (B, C, h, n), of the attention's corrections
    term: Tensor  # (B, C, h, P), its own addition to the forecast
    skew: Tensor  # (B, C, h), the mean less the median
    width: Tensor | None = None  # (B, C, h, 1), the factor on the quantiles' width


class StepHead(nn.Module):
    """A small network that decides, at each step, how much of each correction to take."""

    times: Tensor
    pools: Tensor

    def __init__(self, shapes: Shapes, corrections: int, features: int) -> None:
        """The sizes are those of what the seasonal attention gives, or zero."""
        super().__init__()
        self.shapes, levels = shapes, len(_LEVEL_SEASONS)
        pools = levels + _LENGTHS
        self.of_window = Layout(
            means=pools, moves=pools, observed=pools, seasonality=1, unit=1, level=1
        )
        self.of_step = Layout(
            to_levels=levels,
            to_last=1,
            corrections=corrections,
            match=features,
            known=shapes.future,
        )
        self.outputs = Layout(
            shares=corrections,
            level_shares=levels,
            own=shapes.parameters,
            width=int(shapes.locations > 1),
        )
        leads = shapes.shift + torch.arange(shapes.horizon)
        share = (leads + 0.5) / (shapes.shift + shapes.horizon)
        times = [share, share.sqrt(), *((-leads / n).exp() for n in _FADING_STEPS)]
        self.times = nn.Buffer(2 * torch.stack(times, 1) - 1, persistent=False)
        self.pools = nn.Buffer(self._pools(1), persistent=False)

        self.time = nn.Linear(len(times), WIDTH)
        self.window = Linear(self.of_window.width, WIDTH, bias=False)
        self.step = Linear(self.of_step.width, WIDTH, bias=False)
        self.hidden = Linear(WIDTH, WIDTH)
        self.output = Linear(WIDTH, self.outputs.width)
        self.skew = Linear(WIDTH, levels + 1)
        for last in (self.output, self.skew):
            last.weight.data.mul_(_START_GAIN)
            nn.init.zeros_(last.bias)

    def _pools(self, period: int) -> Tensor:
        """(L, pools): which of the newest steps each summary covers."""
        L = self.shapes.context
        spaced = (round(L ** (i / _LENGTHS)) for i in range(_LENGTHS))
        lengths = torch.tensor([*(period * k for k in _LEVEL_SEASONS), *spaced])
        return (torch.arange(L - 1, -1, -1)[:, None] < lengths).float()

    def set_period(self, period: int) -> None:
        """Summarise whole seasons of this many steps."""
        self.pools = self._pools(period).to(self.pools)

    def _summary(self, c: Context) -> tuple[Tensor, Tensor]:
        """The levels (B, C, levels) that the forecast may move to, and the window's features."""
        counts = c.seen @ self.pools
        means = torch.where(counts > 0, (c.y * c.seen) @ self.pools / counts.clamp(min=1), c.last)
        moves = (
            (c.y.diff().abs() * c.seen[..., 1:] * c.seen[..., :-1])
            @ self.pools[1:]
            / counts.clamp(min=1)
        )
        level = means[..., :1]
        features = self.of_window.join(
            -1,
            means=squash(means - level),
            moves=log_size(moves),
            observed=counts / self.pools.sum(0),
            seasonality=c.seasonality,
            unit=c.unit.log() / 2,
            level=level * c.unit,
        )
        return means[..., : len(_LEVEL_SEASONS)], features

    def forward(
        self, c: Context, forecast: Tensor, attended: Attended | None, steps: Tensor
    ) -> Decision:
        """`forecast` (B, C, 1, h) is the one so far, at some `steps` of the horizon."""
        levels, of_window = self._summary(c)
        to_levels = levels.unsqueeze(-1) - forecast
        known = None if c.known is None else c.known[:, None, self.shapes.context + steps].mT
        of_step = self.of_step.join(
            2,
            to_levels=squash(to_levels),
            to_last=squash(forecast - c.last.unsqueeze(-1)),
            corrections=None if attended is None else squash(attended.corrections),
            match=None if attended is None else attended.features,
            known=None if known is None else known.expand(-1, self.shapes.targets, -1, -1),
        )
        x = self.step(of_step.mT) + self.window(_SUMMARY_GAIN * of_window).unsqueeze(2)
        x = nn.functional.gelu(x + self.time(self.times[steps]))
        x = nn.functional.gelu(self.hidden(x))
        # The mean's squared errors have heavy tails, so they train only its own layer.
        raw = self.output(x), self.skew(x.detach())
        outputs, skews = (_BOUND * (each / _BOUND).tanh() for each in raw)
        named = self.outputs.split(outputs)
        shares, own = named.get("shares"), named["own"]
        term = self.shapes.as_parameters((named["level_shares"] * to_levels.mT).sum(-1))
        # In lumpy demand the median is zero, and the mean is near the context's levels.
        skew = (skews[..., 1:] * to_levels.mT.detach()).sum(-1) + skews[..., 0]
        if self.shapes.locations == 1:
            return Decision(shares, term + own, skew)
        # Quantiles move together, and their gaps follow one width.
        width = (_WIDTH_RATE * named["width"]).exp()
        middle = own[..., self.shapes.locations // 2, None]
        return Decision(shares, term + middle + width * (own - middle), skew, width)
