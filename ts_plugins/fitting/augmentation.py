"""What is random in a training batch: new windows for scarce data, and the steps to score."""

import torch
from torch import Tensor

from ..engine import Windows
from ..networks.layers.normalisation import reciprocal

# At full strength, this share of the windows is mixed with another, and this share drifts.
_SHARE = 0.6
# The other window makes up at most this share of a mixture.
_MOST_MIXED = 0.5
# At most, the logarithm of the amplitude and the level in mean deviations drift by this deviation.
_DRIFT = 0.3
# A drift changes direction after this many seasons or horizons, whichever are longer.
_DRIFT_CYCLES = 2
# A context with more than this share of zeros is lumpy demand, which a blend would not resemble.
_MOST_ZEROS = 0.3
# A batch is scored on at least this many steps, and on one in every so many.
_FEWEST_STEPS, _LONGEST_STRETCH = 12, 8


def _chosen(like: Tensor, share: float) -> Tensor:
    """(B, 1, 1): zero for most windows, and uniform in (0, 1) for a `share` of them."""
    draws = torch.rand(len(like), 1, 1, device=like.device)
    return ((share - draws) / share).clamp(min=0).to(like.dtype)


def _mixed(x: Tensor | None, share: Tensor) -> Tensor | None:
    """Each window's covariates blended with the previous window's, where that has any."""
    return None if x is None else x + share * (x.roll(1, 0) - x).nan_to_num()


def augmented(w: Windows, strength: float, period: int) -> Windows:
    """A batch in which some windows are mixed with another, and drift in level and amplitude.

    A network then has to read each pattern from the context, since it cannot know it by heart.
    """
    assert w.future_target is not None and w.unit is not None
    (B, L, C), H = w.past_target.shape, w.future_target.shape[1]
    level = w.past_target.nanmean(1, keepdim=True)
    whole = torch.cat([w.past_target, w.future_target], 1)
    zeros, seen = (
        x.sum((1, 2), keepdim=True) for x in (w.past_target == 0, w.past_target.isfinite())
    )
    lumpy = zeros > _MOST_ZEROS * seen
    y = (whole - level) * reciprocal(w.unit)
    share = _MOST_MIXED * _chosen(y, _SHARE * strength) * ~lumpy
    y = (1 - share) * y + share * y.roll(1, 0).nan_to_num()

    knots = (L + H) // (_DRIFT_CYCLES * max(H, period)) + 2
    drifts = _DRIFT * _chosen(y, _SHARE * strength) * torch.randn(B, 2 * C, knots, device=y.device)
    drifts = torch.nn.functional.interpolate(drifts, L + H, mode="linear", align_corners=True)
    amplitude, offset = drifts.mT.chunk(2, -1)
    y = y * amplitude.exp() + offset * y[:, :L].abs().nanmean(1, keepdim=True)
    y = torch.where(lumpy, whole, level + w.unit * y)
    return w._replace(
        past_target=y[:, :L],
        future_target=y[:, L:],
        past_covariates=_mixed(w.past_covariates, share),
        future_covariates=_mixed(w.future_covariates, share),
    )


def some_steps(horizon: int, device: torch.device) -> Tensor | slice:
    """The steps that a training batch is scored on: one from each of a few stretches.

    Neighbouring steps have nearly the same errors, so the shared parts learn as much from these.
    """
    count = max(_FEWEST_STEPS, horizon // _LONGEST_STRETCH)
    if count >= horizon:
        return slice(None)
    places = torch.arange(count, device=device) + torch.rand(count, device=device)
    return (places * (horizon / count)).long().clamp(max=horizon - 1)
