"""The causal Transformer over the tokens."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, relu

from ..layers.attention import merge_heads
from ..layers.routes import Linear, attend

_HEAD_WIDTH, _WIDENING = 32, 3
# The slowest rotation takes this many tokens to turn by one radian.
_LONGEST_WAVE = 200
# Finite, so that a token with nothing before it still has something to attend to.
_HIDDEN = -1e4


def normalised(x: Tensor) -> Tensor:
    """LayerNorm without weights, which the next linear map would absorb."""
    return layer_norm(x, x.shape[-1:])


class Layer(nn.Module):
    """A pre-norm layer with rotary positions. It starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = Linear(width, 3 * width, bias=False)
        self.output = Linear(width, width, bias=False)
        self.up = Linear(width, _WIDENING * width, bias=False)
        self.down = Linear(_WIDENING * width, width, bias=False)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.down.weight)

    def forward(self, x: Tensor, turns: Tensor, bias: Tensor, rows: int) -> Tensor:
        """The last `rows` of (B, T, D) tokens."""
        parts = self.project(normalised(x)).unflatten(-1, (3, -1, _HEAD_WIDTH))
        q, k, v = parts.permute(2, 0, 3, 1, 4)
        q, k = (z * turns[0] + z.roll(_HEAD_WIDTH // 2, -1) * turns[1] for z in (q, k))
        mixed = attend(q[:, :, -rows:], k, v, bias[:, :, -rows:])
        x = x[:, -rows:] + self.output(merge_heads(mixed))
        hidden = relu(self.up(normalised(x)))
        return x + self.down(hidden * hidden)


class Trunk(nn.ModuleList):
    """Causal layers that leave empty tokens out, so that padding a series changes nothing."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__(Layer(width) for _ in range(layers))

    def forward(self, x: Tensor, empty: Tensor, origins: int) -> Tensor:
        """(B, T, D) -> (B, O, D): the states at the newest `origins` tokens."""
        T = x.shape[1]
        places = torch.arange(T, device=x.device)
        rates = _LONGEST_WAVE ** -torch.linspace(0, 1, _HEAD_WIDTH // 2, device=x.device)
        angles = places.unsqueeze(1) * rates
        cos, sin = angles.cos(), angles.sin()
        turns = torch.stack([torch.cat([cos, cos], 1), torch.cat([-sin, sin], 1)]).to(x.dtype)
        age = places.unsqueeze(1) - places
        bias = _HIDDEN * ((age < 0) | (empty[:, None, None] & (age > 0))).to(x.dtype)
        for depth, layer in enumerate(self, start=1):
            x = layer(x, turns, bias, origins if depth == len(self) else T)
        return normalised(x[:, -origins:])
