"""From the data's units to the network's. The arithmetic runs in the data's own dtype."""

import torch
from torch import Tensor, nn


def reciprocal(scale: Tensor) -> Tensor:
    """1 / scale, and 0 for a scale of 0: what never varied carries no information."""
    return torch.where(scale > 0, 1 / scale, 0.0)


def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and deviation of the observed values down each column; exact for a constant."""
    anchor = x.nan_to_num(-torch.inf, neginf=-torch.inf).amax(-2, keepdim=True).nan_to_num(0, 0, 0)
    change, count = x - anchor, (~x.isnan()).sum(-2, keepdim=True, dtype=torch.int32)
    mean = (change.nansum(-2, keepdim=True) / count).nan_to_num()
    deviation = (change.sub_(mean).square_().nansum(-2) / count.squeeze(-2)).nan_to_num().sqrt()
    return (anchor + mean).squeeze(-2), deviation


class Standardiser(nn.Module):
    """Each column's training statistics."""

    mean_parts: Tensor
    deviation: Tensor
    had_gaps: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        # Checkpoints are cast to float32, so the mean is held as a float32 and its remainder.
        self.mean_parts = nn.Buffer(torch.zeros(2, columns))
        self.deviation = nn.Buffer(torch.zeros(columns))
        self.had_gaps = nn.Buffer(torch.zeros(columns, dtype=torch.bool))

    def calibrate(self, rows: Tensor) -> None:
        """Learn from (rows, columns). A column that varied in an earlier fit keeps its units."""
        mean, deviation = moments(rows.double())
        parts = torch.stack([mean.float(), (mean - mean.float()).float()])
        settled = self.deviation > 0
        self.mean_parts.copy_(torch.where(settled, self.mean_parts, parts))
        self.deviation.copy_(torch.where(settled, self.deviation, deviation))
        self.had_gaps |= rows.isnan().any(0)

    def mean(self, dtype: torch.dtype) -> Tensor:
        """The means, as precisely as `dtype` holds them."""
        return self.mean_parts.to(dtype).sum(0)

    def flags(self, gaps: Tensor) -> Tensor:
        """Gap flags, for those columns whose flags the network was trained on."""
        return gaps & self.had_gaps

    def forward(self, x: Tensor) -> Tensor:
        """Standardised values, with zero for a gap."""
        scaled = (x - self.mean(x.dtype)) * reciprocal(self.deviation).to(x.dtype)
        return torch.where(x.isnan(), 0.0, scaled)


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
