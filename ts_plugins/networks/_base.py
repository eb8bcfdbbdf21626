"""What every architecture takes, gives and derives from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, cast

import torch
from torch import Tensor, nn

from ..arguments import check_fields

# What a network that does not state its width is taken to have.
_USUAL_WIDTH = 64
# Older steps cost a network time, and it learns them by heart more than it learns from them.
_RECENT_STEPS = 128


@dataclass(frozen=True)
class Shapes:
    """The sizes that the data gives a network.

    `locations` counts the leading distribution parameters that move with the level of the series,
    and `shift` the steps skipped between context and horizon. The locations are the quantiles at
    the `levels`, or without any a mean. If `skewed`, the mean is wanted beside the quantiles.
    """

    context: int
    horizon: int
    targets: int = 1
    past: int = 0
    future: int = 0
    static: int = 0
    parameters: int = 1
    locations: int = 1
    shift: int = 0
    levels: tuple[float, ...] = ()
    skewed: bool = False

    def as_parameters(self, level: Tensor) -> Tensor:
        """(B, H, C) -> (B, H, C, P): `level` in each location parameter and zero in the rest."""
        located = level.unsqueeze(-1).expand(-1, -1, -1, self.locations)
        others = self.parameters - self.locations
        return nn.functional.pad(located, (0, others)) if others else located


def join(*tensors: Tensor | None) -> Tensor | None:
    """Concatenate the features of those tensors that are there."""
    present = [tensor for tensor in tensors if tensor is not None]
    return torch.cat(present, -1) if present else None


class Inputs(NamedTuple):
    """A batch of normalised, finite windows. Only `past_target` is always there."""

    past_target: Tensor  # (B, L, C)
    past_covariates: Tensor | None = None  # (B, L, X)
    future_covariates: Tensor | None = None  # (B, L + H, F)
    static_covariates: Tensor | None = None  # (B, C, S)
    gap_flags: Tensor | None = None  # (B, L, C), 1 where the target was not observed
    blank: Tensor | None = None  # (B, L, C), True where no covariate was observed either
    phase: Tensor | None = None  # (B,), steps from a fixed origin to the first forecast step
    positions: Tensor | None = None  # (B, L + H), elapsed time of irregular samples, in steps
    observed: Tensor | None = None  # (B, L, C), unlike the flags also for a model trained gapless

    def values(self) -> Tensor:
        """(B, L, 2C): the targets, then their gap flags."""
        flags = torch.zeros_like(self.past_target) if self.gap_flags is None else self.gap_flags
        return torch.cat([self.past_target, flags], -1)

    def known(self, start: int, stop: int | None = None) -> Tensor | None:
        """The future covariates of some steps, counted from the start of the context."""
        return None if self.future_covariates is None else self.future_covariates[:, start:stop]

    def context_covariates(self) -> Tensor | None:
        """(B, L, X + F): both kinds of time-varying covariate over the context."""
        return join(self.past_covariates, self.known(0, self.past_target.shape[1]))

    def newest(self, steps: int) -> Inputs:
        """The same windows with only this many steps of context."""
        if not (start := self.past_target.shape[1] - steps):
            return self
        timeless = "static_covariates", "phase"
        along_time = {k: x for k, x in self._asdict().items() if k not in timeless}
        return self._replace(**{k: x[:, start:] for k, x in along_time.items() if x is not None})

    def folded(self) -> Inputs:
        """The same windows with one target each: B becomes B C, and C becomes 1."""
        C = self.past_target.shape[-1]

        def fold(name: str, x: Tensor) -> Tensor:
            if name in ("past_target", "gap_flags", "blank", "observed"):
                return x.transpose(1, 2).flatten(0, 1).unsqueeze(-1)
            if name == "static_covariates":
                return x.flatten(0, 1).unsqueeze(1)
            return x.unsqueeze(1).expand(-1, C, *x.shape[1:]).flatten(0, 1)

        return self._replace(**{k: fold(k, x) for k, x in self._asdict().items() if x is not None})


class Parts(NamedTuple):
    """A forecast in window units, as the terms that add up to it."""

    terms: dict[str, Tensor]  # (B, h, C, P) each
    width: Tensor | float = 1.0  # (B, h or 1, C, 1), the unit of a distribution's width
    skew: Tensor | None = None  # (B, h, C), the mean less the median

    def total(self) -> Tensor:
        """(B, h, C, P)."""
        first, *others = self.terms.values()
        return sum(others, first)


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkConfig:
    """The base of every architecture's arguments, which both hosts' classes inherit.

    A subclass with `channel_independent` set is given one target at a time. `paper_arguments` are
    those in which its paper departs from the defaults.
    """

    channel_independent = False
    is_pretrained = False
    paper_arguments: ClassVar[dict[str, Any]] = {}

    @property
    def token_width(self) -> int:
        """How many features a token has. It sets the default learning rate and sizes batches."""
        return _USUAL_WIDTH

    @property
    def hidden_width(self) -> int:
        """How many numbers the widest layer holds for a token."""
        return self.token_width

    def work(self, context: int, horizon: int) -> int:
        """About how many features its layers work out for one column. It limits a planned fit."""
        return 0

    def recent_steps(self, horizon: int) -> int:
        """How many of the newest steps the network reads, while seasonal attention reads all."""
        return max(_RECENT_STEPS, 2 * horizon)

    @property
    def needs_phase(self) -> bool:
        """Whether the network reads `Inputs.phase`, which ties it to the training data's step."""
        return False

    def check(self, context: int) -> None:
        """Refuse impossible settings by name. Subclasses add the rules that span arguments."""
        check_fields(self)


class Network[Config: NetworkConfig](nn.Module):
    """An architecture: normalised :class:`Inputs` in, a (B, H, C, P) forecast out.

    A subclass names its `config_class`, builds its layers from `self.shapes` and `self.config`,
    and implements `forecast`. With independent channels, `self.shapes.targets` is 1.
    """

    config_class: ClassVar[type[NetworkConfig]] = NetworkConfig

    def __init__(self, shapes: Shapes, config: Config | None = None) -> None:
        super().__init__()
        self.config = config or cast(Config, self.config_class())
        self.config.check(shapes.context)
        self.folds = shapes.targets if self.config.channel_independent else 1
        self.shapes = replace(shapes, targets=shapes.targets // self.folds)

    @property
    def activations(self) -> int:
        """About how many numbers one layer holds for a window."""
        return self.folds * self.tokens * self.config.token_width

    @property
    def tokens(self) -> int:
        """How many tokens a window has."""
        return self.shapes.context + self.shapes.horizon

    def set_seasons(self, seasons: Sequence[float]) -> None:
        """Tell the layers that read seasons which ones the data has, the main one first."""
        for layer in self.modules():
            if layer is not self and hasattr(layer, "set_seasons"):
                layer.set_seasons(seasons)  # type: ignore[operator]

    def parts(self, x: Inputs, steps: Tensor | slice = slice(None)) -> Parts:
        """The forecast at some `steps` of the horizon."""
        return Parts({"architecture": self(x)[:, steps].to(x.past_target.dtype)})

    def forward(self, x: Inputs | Tensor) -> Tensor:
        """Forecast from `Inputs`, or from a bare (B, L, C) tensor of targets."""
        x = Inputs(x) if isinstance(x, Tensor) else x
        shapes = self.shapes
        y = self.forecast(x.folded() if self.folds > 1 else x)
        y = y.reshape(-1, self.folds, shapes.horizon, shapes.targets, shapes.parameters)
        return y.transpose(1, 2).flatten(2, 3)

    def forecast(self, x: Inputs) -> Tensor:
        """(B, H, C, P), or any shape with the same order in memory."""
        raise NotImplementedError
