"""From the data's units to the network's. The arithmetic runs in the data's own dtype."""

import torch
from torch import Tensor, nn

from .tables import Tables

# A covariate is followed this share of its training range beyond that range, and then held.
_LEEWAY = 0.5
# Its distance from there counts up to this many ranges.
_FURTHEST = 10


def reciprocal(scale: Tensor) -> Tensor:
    """1 / scale, and 0 for a scale of 0: what never varied carries no information."""
    return torch.where(scale > 0, 1 / scale, 0.0)


def moments(x: Tensor, weight: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The weighted mean and deviation (..., 1, K) down the columns of finite (..., n, K) values.

    They are measured from the last row, so that a constant has exactly its level and no deviation,
    and in units of the largest change, so that no square overflows.
    """

    def mean(x: Tensor) -> Tensor:
        if weight is None:
            return x.mean(-2, keepdim=True)
        return (x * weight).sum(-2, keepdim=True) / weight.sum(-2, keepdim=True)

    change = x - x[..., -1:, :]
    centre, size = mean(change), change.abs().amax(-2, keepdim=True)
    return x[..., -1:, :] + centre, size * mean(((change - centre) * reciprocal(size)) ** 2).sqrt()


def observed_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The same for values with gaps. A column with no observation gets zeros."""
    gaps = x.isnan()
    filler = x.masked_fill(gaps, -torch.inf).amax(-2, keepdim=True).nan_to_num(neginf=0)
    mean, deviation = moments(torch.where(gaps, filler, x), ~gaps)
    return mean.nan_to_num(), deviation.nan_to_num()


def mean_change(y: Tensor, seen: Tensor, lag: int, prior: float = 0) -> Tensor:
    """(..., 1): the mean absolute change over `lag` steps of finite (..., T) values, among those
    that are `seen`. One imagined change of the size `prior` keeps it defined."""
    both = seen[..., lag:] * seen[..., :-lag]
    total = ((y[..., lag:] - y[..., :-lag]).abs() * both).sum(-1, keepdim=True)
    return (total + prior) / (both.sum(-1, keepdim=True) + 1)


def running_change(y: Tensor) -> Tensor:
    """(..., T, C): the geometric mean of the changes other than zero, up to each step.

    It is a size of the series that wild values hardly move, and that idle spells do not shrink.
    """
    changes = (y - torch.cat([y[..., :1, :], y[..., :-1, :]], -2)).abs()
    moved = changes > 0
    count = moved.to(y.dtype).cumsum(-2)
    return (
        torch.where(moved, changes, 1).log().cumsum(-2) / count.clamp(min=1)
    ).exp() * count.sign()


class Relative(Tables):
    """Reads some covariates, such as prices, as logarithms over their series' usual value."""

    names = "columns", "had_zeros"
    columns: Tensor | None  # (K,), True for those
    had_zeros: Tensor  # (K,); there a zero stands for no value, and elsewhere for a very low one

    @staticmethod
    def usual(context: Tensor) -> Tensor:
        """(B, 1, K): the mean logarithm of the positive ones among (B, L, K) values."""
        positive = context > 0
        return torch.where(positive, context, 1).log().sum(1, True) / positive.sum(1, True)

    def forward(self, x: Tensor, usual: Tensor) -> Tensor:
        assert self.columns is not None
        x = x.masked_fill(self.columns & self.had_zeros & (x <= 0), torch.nan)
        return torch.where(self.columns, x.clamp(min=0).log() - usual, x)


class Standardiser(nn.Module):
    """Each column's training statistics."""

    mean_parts: Tensor
    deviation: Tensor
    had_gaps: Tensor
    limits: Tensor

    def __init__(self, columns: int, context: int = 0) -> None:
        super().__init__()
        self.context, self.relative = context, Relative()
        # Checkpoints are cast to float32, so the mean is held as a float32 and its remainder.
        self.mean_parts = nn.Buffer(torch.zeros(2, columns))
        self.deviation = nn.Buffer(torch.zeros(columns))
        self.had_gaps = nn.Buffer(torch.zeros(columns, dtype=torch.bool))
        # The least and the greatest standardised value in training.
        self.limits = nn.Buffer(torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, columns))

    def initialise(self, rows: Tensor) -> None:
        """Learn from (rows, columns). A column that varied in an earlier fit keeps its units."""
        mean, deviation = (x[0] for x in observed_moments(rows.double()))
        parts = torch.stack([mean.float(), (mean - mean.float()).float()])
        varied = self.deviation > 0
        self.mean_parts.copy_(torch.where(varied, self.mean_parts, parts))
        self.deviation.copy_(torch.where(varied, self.deviation, deviation))
        seen = torch.stack(self._scaled(rows.double()).nan_to_num().aminmax(dim=0))
        wider = torch.stack([self.limits[0].minimum(seen[0]), self.limits[1].maximum(seen[1])])
        self.limits.copy_(torch.where(varied, wider, seen))

    def mean(self, dtype: torch.dtype) -> Tensor:
        """The means, as precisely as `dtype` holds them."""
        return self.mean_parts.to(dtype).sum(0)

    def flags(self, gaps: Tensor) -> Tensor:
        """Gap flags, for those columns whose flags the network was trained on."""
        return gaps & self.had_gaps

    def _scaled(self, x: Tensor) -> Tensor:
        return (x - self.mean(x.dtype)) * reciprocal(self.deviation).to(x.dtype)

    def _read(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.relative.columns is not None:
            x = self.relative(x, self.relative.usual(x[:, : self.context]))
        (low, high), scaled = self.limits, self._scaled(x).to(self.limits.dtype).nan_to_num()
        return scaled, scaled.clamp(low - _LEEWAY * (high - low), high + _LEEWAY * (high - low))

    def forward(self, x: Tensor) -> Tensor:
        """Standardised (B, T, K) values that stay near the training range. A gap is zero."""
        return self._read(x)[1]

    def excess(self, x: Tensor) -> Tensor:
        """By how many deviations they would have gone further."""
        scaled, held = self._read(x)
        return (scaled - held).abs().minimum(_FURTHEST * (self.limits[1] - self.limits[0]))


def newest(x: Tensor, length: int) -> Tensor:
    """The last `length` steps of (B, T, K). If all are gaps, the last observation leads."""
    if length == x.shape[1]:
        return x
    steps = torch.arange(x.shape[1], device=x.device).unsqueeze(1)
    latest = x.gather(1, torch.where(x.isnan(), 0, steps).amax(1, keepdim=True))
    context = x.index_select(1, x.shape[1] - length + torch.arange(length, device=x.device))
    first = torch.where(context.isnan().all(1, keepdim=True), latest, context[:, :1])
    return torch.cat([first, context[:, 1:]], 1)


def bridge(x: Tensor) -> Tensor:
    """Fill the gaps of (B, L, C) with straight lines, held level before and after the data.

    It reads only the window. A column with no observation stays NaN.
    """
    L = x.shape[1]
    steps, observed = torch.arange(L, device=x.device)[:, None], ~x.isnan()

    def latest(seen: Tensor) -> Tensor:
        return torch.where(seen, steps, -1).cummax(1).values

    before, after = latest(observed), L - 1 - latest(observed.flip(1)).flip(1)
    before, after = torch.where(before < 0, after, before), torch.where(after == L, before, after)
    left, right = x.gather(1, before.clamp(0, L - 1)), x.gather(1, after.clamp(0, L - 1))
    return left + (right - left) * (steps - before) / (after - before).clamp(min=1)
