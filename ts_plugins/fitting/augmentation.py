"""What is random in a training batch: events, windows for scarce data, and the steps to score."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..distributions.evidence import trust
from ..engine import Windows
from ..networks import Surround
from ..networks.layers.effects import Effect
from ..networks.layers.normalisation import reciprocal
from .plan import Plan
from .synthetic import synthetic_series

# At full strength, this share of the windows is mixed with another, and this share drifts.
_MIXED_SHARE = 0.6
# The other window makes up at most this share of a mixture.
_MOST_MIXED = 0.5
# At most, the logarithm of the amplitude and the level in mean deviations drift by this deviation.
_DRIFT = 0.3
# A drift changes direction after this many seasons or horizons, whichever are longer.
_DRIFT_CYCLES = 2
# A context with more than this share of zeros is lumpy demand, which no changed or synthetic
# window would resemble. It is left as it is.
_MOST_ZEROS = 0.3

# This share of the windows gets an event. Of those, these shares last for good and are outages.
_EVENT_SHARE, _LASTING_SHARE, _OUTAGE_SHARE = 0.3, 0.3, 0.2
# A fit too short to learn them would only be disturbed. One of this many steps gets half as many.
_HALF_EVENTS = 200
# An event starts up to this many seasons before the origin, and passes within this many.
_OLDEST_EVENT, _LONGEST_EVENT = 4, 1.5
# A series with a shorter season, or none, counts as having one of this many steps.
_EVENT_SEASON = 7
# An event multiplies by a factor whose logarithm has a size between these, ...
_EVENT_SIZES = 0.3, 1.2
# ... measured from a zero that lies between these numbers of mean deviations below the level.
_ZERO_DEPTHS = 2, 30

# The pool of synthetic windows holds at most this many values, each within this many deviations.
_POOL_VALUES, _POOL_BOUND = 2**20, 20
# A synthetic window is drawn about this many times, if the pool is large enough.
_POOL_REPEATS = 4
# A batch is scored on one step in this many, and on a number of steps between these.
_STRETCH, _SCORED_STEPS = 8, (12, 32)


def _chosen(like: Tensor, share: float) -> Tensor:
    """(B, 1, 1): zero for most windows, and uniform in (0, 1) for a `share` of them."""
    draws = torch.rand(len(like), 1, 1, device=like.device)
    return ((share - draws) / share).clamp(min=0).to(like.dtype)


def _mixed(x: Tensor | None, share: Tensor) -> Tensor | None:
    """Each window's covariates blended with the previous window's, where that has any."""
    return None if x is None else x + share * (x.roll(1, 0) - x).nan_to_num()


def _is_lumpy(context: Tensor) -> Tensor:
    """(B, 1, 1)."""
    zeros, seen = (x.sum((1, 2), keepdim=True) for x in (context == 0, context.isfinite()))
    return zeros > _MOST_ZEROS * seen


def mixed_and_drifting(w: Windows, strength: float, period: int) -> Windows:
    """A batch in which some windows are mixed with another, and drift in level and amplitude.

    A network then has to read each pattern from the context, since it cannot know it by heart.
    """
    assert w.unit is not None
    whole, level = w.targets, w.past_target.nanmean(1, keepdim=True)
    (B, T, C), L, lumpy = whole.shape, w.past_target.shape[1], _is_lumpy(w.past_target)
    y = (whole - level) * reciprocal(w.unit)
    share = _MOST_MIXED * _chosen(y, _MIXED_SHARE * strength) * ~lumpy
    y = (1 - share) * y + share * y.roll(1, 0).nan_to_num()

    knots = T // (_DRIFT_CYCLES * max(T - L, period)) + 2
    drifts = _chosen(y, _MIXED_SHARE * strength) * torch.randn(B, 2 * C, knots, device=y.device)
    drifts = torch.nn.functional.interpolate(_DRIFT * drifts, T, mode="linear", align_corners=True)
    amplitude, offset = drifts.mT.chunk(2, -1)
    y = y * amplitude.exp() + offset * y[:, :L].abs().nanmean(1, keepdim=True)
    return w.with_targets(torch.where(lumpy, whole, level + w.unit * y))._replace(
        past_covariates=_mixed(w.past_covariates, share),
        future_covariates=_mixed(w.future_covariates, share),
    )


def with_events(w: Windows, share: float, period: int, shift: int, units: str) -> Windows:
    """A batch in which a `share` of the contexts have an outage, a promotion or a shift.

    A network then learns how likely an event of that age is to go on. The `units` are those of the
    likelihood, whose support the values must keep to.
    """
    y, L, season = w.targets, w.past_target.shape[1], max(period, _EVENT_SEASON)
    draws = torch.rand(6, len(y), 1, 1, device=y.device).to(y.dtype)
    chosen, kind, age, length, size, depth = draws
    time = torch.arange(y.shape[1], device=y.device).unsqueeze(1)
    since = time + shift * (time >= L) - L + 1 + age.square() * min(_OLDEST_EVENT * season, L)
    lasts = (kind < _LASTING_SHARE) | (since < 1 + length * _LONGEST_EVENT * season)
    on = (chosen < share) & ~_is_lumpy(w.past_target) & (since >= 0) & lasts

    low, high = _EVENT_SIZES
    factor = ((2 * size - 1).sign() * low + (2 * size - 1) * (high - low)).exp()
    level = w.past_target.nanmean(1, keepdim=True)
    deviation = (w.past_target - level).abs().nanmean(1, keepdim=True)
    if units != "location":
        changed = (y * factor).round() if units == "count" else y * factor
    else:
        # The zero is drawn, so that adding a constant to the data changes nothing in training.
        shallow, deep = map(math.log, _ZERO_DEPTHS)
        zero = (level - deviation * (shallow + depth * (deep - shallow)).exp()).nan_to_num()
        changed = zero + (y - zero) * factor * (kind < 1 - _OUTAGE_SHARE)
    w = w.with_targets(torch.where(on, changed, y))._replace(real=w.real & ~on.any(1, True))
    if w.unit is None:
        return w
    # These windows' large errors must not drown the others'. While an event goes on they are as
    # large as the event itself, and at full weight would teach a network to follow every spike.
    spread = (w.past_target - level).abs().nanmean(1, keepdim=True)
    moved = (w.past_target - y[:, :L]).abs().nansum(1, keepdim=True) / on[:, :L].sum(1, True)
    grown = torch.where(on[:, L - 1 : L], deviation + moved, spread) * reciprocal(deviation)
    return w._replace(unit=w.unit * grown.nan_to_num().clamp(min=1))


def with_synthetic(w: Windows, pool: Tensor, share: float) -> Windows:
    """A batch in which a `share` of the windows are from the (n, L + H) pool, with no covariates.

    Half of those keep the gaps of the contexts that they replace.
    """
    assert w.unit is not None
    y, L = w.targets, w.past_target.shape[1]
    (B, _, C), draws = y.shape, _chosen(y, share) * ~_is_lumpy(w.past_target)
    drawn = pool[torch.randint(len(pool), (B, C), device=y.device)].mT.to(y.dtype)
    drawn = w.past_target.nanmean(1, keepdim=True) + w.unit * drawn
    gaps = torch.nn.functional.pad(w.past_target.isnan(), (0, 0, 0, y.shape[1] - L)) & (draws > 0.5)

    def unless_drawn(x: Tensor | None, value: float) -> Tensor | None:
        return None if x is None else x.masked_fill(draws > 0, value)

    return w.with_targets(torch.where(draws > 0, drawn.masked_fill(gaps, torch.nan), y))._replace(
        past_covariates=unless_drawn(w.past_covariates, torch.nan),
        future_covariates=unless_drawn(w.future_covariates, torch.nan),
        weight=unless_drawn(w.weight, 1),
        real=w.real & (draws == 0),
    )


def _pool(network: Surround, wanted: int) -> Tensor:
    """(n, L + H): synthetic windows of the network's seasons, standardised by their contexts."""
    L, H, shift = network.shapes.context, network.shapes.horizon, network.shapes.shift
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    seasons = [season for season in network.seasons if season >= 2]
    count = max(min(wanted, _POOL_VALUES // (L + shift + H)), 1)
    values = synthetic_series(rng, count, L + shift + H, seasons).values
    y = torch.from_numpy(np.delete(values, np.s_[L : L + shift], 1))
    y = (y - y[:, :L].mean(1, keepdim=True)) * reciprocal(y[:, :L].std(1, False, True))
    return y.clamp(-_POOL_BOUND, _POOL_BOUND)


@dataclass(frozen=True)
class Augmentation:
    """All of the above, as far as a likelihood with these `units` allows."""

    network: Surround
    units: str
    events: float
    plan: Plan | None
    pool: Tensor | None

    @classmethod
    def of(
        cls, network: Surround, units: str, plan: Plan | None, steps: float, device: torch.device
    ) -> Self:
        """For a fit of so many `steps`. Only a planned one knows how scarce its data is."""
        events = _EVENT_SHARE * (1 if steps < 0 else trust(steps, _HALF_EVENTS))  # -1 is endless.
        plan = plan if units == "location" else None
        drawn = int(plan.synthetic * plan.examples / _POOL_REPEATS) if plan else 0
        # Tables by phase would learn the synthetic windows' patterns as if they were the data's.
        wanted = drawn and not network.config.needs_phase
        return cls(
            network, units, events, plan, _pool(network, drawn).to(device) if wanted else None
        )

    def _effect(self, w: Windows) -> Effect | None:
        return self.network.effect(w.past_target, w.future_covariates, w.dates, w.change)

    def __call__(self, w: Windows) -> Windows:
        if not (self.plan and (effect := self._effect(w))):
            return self._changed(w)
        # A changed window has other covariates, and so must have their effects.
        complete = w.complete and self.network.effects.closers is None
        w = self._changed(
            w.with_targets(effect.removed_from(w.targets))._replace(complete=complete)
        )
        return w.with_targets((self._effect(w) or effect).applied_to(w.targets))

    def _changed(self, w: Windows) -> Windows:
        if self.plan and self.plan.mixing and w.unit is not None:
            w = mixed_and_drifting(w, self.plan.mixing, self.network.period)
        if self.units != "none":
            w = with_events(
                w, self.events, self.network.period, self.network.shapes.shift, self.units
            )
        if self.plan and self.pool is not None and w.unit is not None:
            w = with_synthetic(w, self.pool, self.plan.synthetic)
        return w


def some_steps(horizon: int, device: torch.device) -> Tensor | slice:
    """The steps that a training batch is scored on: one from each of a few stretches.

    Neighbouring steps have nearly the same errors, so a head that all the steps share learns as
    much from these.
    """
    count = int(np.clip(horizon // _STRETCH, *_SCORED_STEPS))
    if count >= horizon:
        return slice(None)
    places = torch.arange(count, device=device) + torch.rand(count, device=device)
    return (places * (horizon / count)).long().clamp(max=horizon - 1)
