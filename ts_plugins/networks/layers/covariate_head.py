"""A correction of the forecast from the covariates of each step."""

import torch
from torch import Tensor, nn

from .._base import Shapes
from .routes import Linear

WIDTH = 64
# The last layer starts this much smaller than usual, so that the head adds next to nothing.
_START_GAIN = 0.05


class CovariateHead(nn.Sequential):
    """A correction at each horizon step, from that step's forecast and covariates."""

    def __init__(self, shapes: Shapes) -> None:
        output = Linear(WIDTH, shapes.parameters)
        output.weight.data.mul_(_START_GAIN)
        nn.init.zeros_(output.bias)
        inputs = shapes.parameters + shapes.future + shapes.static + 1 + shapes.future // 2
        super().__init__(
            *(Linear(inputs, WIDTH), nn.GELU()),
            *(Linear(WIDTH, WIDTH), nn.GELU()),
            output,
        )
        # Shared weights could not otherwise let a covariate raise one target and lower another.
        self.columns = nn.Parameter(torch.randn(shapes.targets, WIDTH) / 2)

    def forward(  # type: ignore[override]
        self,
        forecast: Tensor,
        known: Tensor | None,
        static: Tensor | None,
        relative_scale: Tensor,
        usual: Tensor | None,
    ) -> Tensor:
        """`known` (B, H, 2F) has the gap flags too, and `usual` (B, 1, F) is of each series."""
        B, H, C, _ = forecast.shape
        features = [forecast, relative_scale.unsqueeze(-1)]
        features += [] if known is None else [known.unsqueeze(2)]
        features += [] if static is None else [static.unsqueeze(1)]
        features += [] if usual is None else [usual.unsqueeze(2)]
        first, *rest = self
        hidden = first(torch.cat([feature.expand(B, H, C, -1) for feature in features], -1))
        hidden = hidden + self.columns.to(hidden.dtype)
        for layer in rest:
            hidden = layer(hidden)
        return hidden
