"""From windows to tokens."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .._base import Inputs, Shapes
from .routes import Linear

# The slowest sinusoid takes this many steps to turn by one radian, as in Vaswani et al.
_LONGEST_WAVE = 10_000
# How many harmonics of the main season and of the second are embedded.
_HARMONICS = 4, 3


def angles(positions: Tensor, width: int) -> Tensor:
    """(...) -> (..., ceil(width / 2)): position / 10000^(2i / width)."""
    exponents = torch.arange(0, width, 2, device=positions.device) / width
    return positions.unsqueeze(-1) * (-math.log(_LONGEST_WAVE) * exponents).exp()


def sinusoid(positions: Tensor, width: int) -> Tensor:
    """(...) -> (..., width): sines in the even features and cosines in the odd ones."""
    angle = angles(positions, width)
    return torch.stack([angle.sin(), angle.cos()], -1).flatten(-2)[..., :width]


class Sinusoid(nn.Module):
    """Adds the sinusoids of positions 0, 1, ... to tokens."""

    table: Tensor

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.register_buffer("table", sinusoid(torch.arange(length), width), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table.to(x.dtype)


class SeasonEmbedding(nn.Module):
    """Adds each step's place in the seasons to its token, as the papers' time features do.

    Places count from the origin, so a forecast needs no timestamps and suits every series of a
    panel. The encoder and the decoder share the map, so that attention can match their places.
    """

    waves: Tensor

    def __init__(self, shapes: Shapes, width: int) -> None:
        super().__init__()
        self.times = [
            *range(-shapes.context, 0),
            *range(shapes.shift, shapes.shift + shapes.horizon),
        ]
        features = 2 * sum(_HARMONICS)
        self.waves = nn.Buffer(torch.zeros(len(self.times), features), persistent=False)
        self.weight = nn.Parameter(torch.randn(features, width) / math.sqrt(features / 2))

    def set_seasons(self, seasons: Sequence[float]) -> None:
        """Embed the first few of these seasons. Harmonics that are too fast stay at zero."""
        rates = [k / x for x, n in zip(seasons, _HARMONICS, strict=False) for k in range(1, n + 1)]
        turns = torch.tensor(rates + [1] * (sum(_HARMONICS) - len(rates)), dtype=torch.float64)
        angle = 2 * math.pi * torch.tensor(self.times).outer(turns)
        self.waves.copy_(torch.cat([angle.sin(), angle.cos()], 1) * (turns <= 0.5).repeat(2))

    def forward(self, tokens: Tensor, start: int = 0) -> Tensor:
        """The (B, n, D) tokens stand for the steps from `start` on, counted in the window."""
        return tokens + (self.waves[start : start + tokens.shape[1]] @ self.weight).to(tokens.dtype)


class NoSeasons(nn.Module):
    """Stands in for a `SeasonEmbedding`."""

    def forward(self, tokens: Tensor, start: int = 0) -> Tensor:
        return tokens


def optional_seasons(wanted: bool, shapes: Shapes, width: int) -> nn.Module:
    """The layer behind the `season_embedding` argument."""
    return SeasonEmbedding(shapes, width) if wanted else NoSeasons()


class CircularConv(Linear):
    """A convolution along time that wraps around, as one matrix product."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, bias: bool = False) -> None:
        super().__init__(kernel * inputs, outputs, bias=bias)
        self.shifts = range(kernel // 2, kernel // 2 - kernel, -1)

    def forward(self, x: Tensor) -> Tensor:
        n = x.shape[1]
        taps = [x.roll(shift % n, 1) if shift % n else x for shift in self.shifts]
        return super().forward(torch.cat(taps, -1))


class Patches(nn.Module):
    """(B, L, K) -> (B, patches, K, length), padded at both ends with the edge values."""

    steps: Tensor

    def __init__(self, context: int, length: int, stride: int) -> None:
        super().__init__()
        steps = torch.arange(min(context - length, 0), context + stride).clamp(0, context - 1)
        self.register_buffer("steps", steps.unfold(0, length, stride).clone(), persistent=False)
        self.count = len(self.steps)

    def forward(self, x: Tensor) -> Tensor:
        return x[:, self.steps].mT


class Add(nn.Module):
    """Adds a linear embedding of features that may be absent to tokens."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.embed = Linear(features, width, bias=False) if features else None

    def forward(self, tokens: Tensor, features: Tensor | None) -> Tensor:
        return tokens if self.embed is None else tokens + self.embed(features)


def static_row(x: Inputs) -> Tensor | None:
    """(B, 1, C S): all the static covariates, ready to broadcast over tokens."""
    return None if x.static_covariates is None else x.static_covariates.flatten(1).unsqueeze(1)


class Covariates(nn.Module):
    """Adds embedded time-varying and static covariates to tokens."""

    def __init__(self, varying: int, shapes: Shapes, width: int) -> None:
        super().__init__()
        self.varying = Add(varying, width)
        self.static = Add(shapes.targets * shapes.static, width)

    def forward(self, tokens: Tensor, varying: Tensor | None, x: Inputs) -> Tensor:
        return self.static(self.varying(tokens, varying), static_row(x))


def with_placeholders(x: Inputs, label: int, horizon: int) -> Tensor:
    """A decoder's input: the last `label` values, then `horizon` zeros that are flagged as gaps."""
    B, L, C = x.past_target.shape
    zeros = x.past_target.new_zeros(B, horizon, C)
    return torch.cat([x.values(), torch.cat([zeros, zeros + 1], -1)], 1)[:, L - label :]
