"""The map behind `period_smoothing`."""

import torch
from torch import Tensor

# The share of the forecast that its smooth fit replaces.
_SMOOTHING = 0.3


def period_smoother(horizon: int, period: int) -> Tensor:
    """(H, H): blends a forecast with its least-squares fit by a line and a value per phase."""
    steps = torch.arange(horizon, dtype=torch.float64)[:, None]
    design = torch.cat([steps % period == torch.arange(min(period, horizon)), steps / horizon], 1)
    fitted = design @ torch.linalg.pinv(design)
    return ((1 - _SMOOTHING) * torch.eye(horizon) + _SMOOTHING * fitted).float()
