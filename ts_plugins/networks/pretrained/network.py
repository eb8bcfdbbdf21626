"""The pretrained core as one of the package's networks, with inputs for covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from .._base import Inputs, Network, NetworkConfig, Parts, Shapes, join
from ..layers.interpolation import between_quantiles
from ..layers.precision import without_autocast
from ..layers.routes import Linear
from .core import HEAD_WIDTH, WIDTH, Core
from .head import LEVELS
from .lags import PATCH, Lags, at

WEIGHTS = Path(__file__).with_name("weights.safetensors")
_EFFECT_WIDTH = 16
# The deciles 0.1 and 0.9 of a normal distribution are this many deviations apart.
_DECILE_DEVIATIONS = 2.563


@dataclass(kw_only=True, eq=False, repr=False)
class PretrainedTransformerConfig(NetworkConfig):
    """The weights fix every size, so it has no arguments."""

    channel_independent = True
    is_pretrained = True

    @property
    def token_width(self) -> int:
        return WIDTH


def _starting_at_zero(inputs: int, outputs: int) -> Linear:
    layer = Linear(inputs, outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


class Effect(nn.Module):
    """What the known covariates add to the target at each step, in window units."""

    def __init__(self, known: int, static: int) -> None:
        super().__init__()
        self.linear = _starting_at_zero(known, 1)
        self.hidden = Linear(known, _EFFECT_WIDTH)
        self.static = Linear(static, _EFFECT_WIDTH, bias=False) if static else None
        self.output = _starting_at_zero(_EFFECT_WIDTH, 1)

    def forward(self, known: Tensor, static: Tensor | None) -> Tensor:
        """(B, L + H, F), (B, 1, S) -> (B, L + H)."""
        hidden = self.hidden(known) + (0 if self.static is None else self.static(static))
        return (self.linear(known) + self.output(nn.functional.gelu(hidden)))[..., 0]


class PretrainedTransformer(Network[PretrainedTransformerConfig]):
    """A small causal Transformer, pretrained on synthetic series, that copies earlier seasons.

    The covariates' weights start at zero, so they act only after training.

    Examples
    --------
    >>> network = PretrainedTransformer(Shapes(context=24, horizon=6, targets=2))
    >>> network.set_seasons([12])
    >>> network(torch.randn(5, 24, 2)).shape
    torch.Size([5, 6, 2, 1])
    """

    config_class = PretrainedTransformerConfig
    to_levels: Tensor

    def __init__(self, shapes: Shapes, config: PretrainedTransformerConfig | None = None) -> None:
        super().__init__(shapes, config)
        self.core = Core()
        self.core.load_state_dict(load_file(WEIGHTS))
        # In a fit's small batches the mean's loss can lead, and would drive held quantiles away.
        self.core.head.holds_quantiles = False
        self.lags = Lags(shapes.context, ())
        self.effect = Effect(shapes.future, shapes.static) if shapes.future else None
        self.past = _starting_at_zero(shapes.past * PATCH, WIDTH) if shapes.past else None
        at_a_step = shapes.future + shapes.static
        self.ahead = _starting_at_zero(at_a_step, HEAD_WIDTH) if at_a_step else None
        known, wanted = (torch.special.ndtri(torch.tensor(x)) for x in (LEVELS, shapes.levels))
        to_levels = between_quantiles(torch.eye(len(LEVELS)), known, wanted)
        self.to_levels = nn.Buffer(to_levels, persistent=False)

    @property
    def tokens(self) -> int:
        return max(len(self.lags.ends), min(self.shapes.horizon, 4 * PATCH))

    def set_seasons(self, seasons: Sequence[float]) -> None:
        self.lags = Lags(self.shapes.context, seasons).to(self.to_levels)

    def _outputs(self, x: Inputs, steps: Tensor | slice) -> tuple[Tensor, Tensor]:
        """The core's quantiles (B, h, Q) and mean (B, h), for windows of one column."""
        L, H, shift = self.shapes.context, self.shapes.horizon, self.shapes.shift
        y = (
            x.past_target
            if x.observed is None
            else x.past_target.masked_fill(~x.observed, torch.nan)
        )
        leads = torch.arange(H, device=y.device)[steps]
        effect = of_tokens = of_steps = None
        if self.effect is not None:
            effect = self.effect(x.future_covariates, x.static_covariates)
            effect = torch.cat(
                [effect[:, :L], effect.new_zeros(y.shape[0], shift), effect[:, L:]], 1
            )
        if self.past is not None and x.past_covariates is not None:
            patches = at(x.past_covariates.mT, self.lags.patches).nan_to_num()
            of_tokens = self.past(patches.transpose(1, 2).flatten(2))
        if self.ahead is not None:
            known, static = x.known(L), x.static_covariates
            known = None if known is None else known[:, steps]
            static = None if static is None else static.expand(-1, len(leads), -1)
            of_steps = self.ahead(join(known, static)).unsqueeze(1)
        result, _ = self.core(
            y[..., 0], self.lags, shift + leads[None], effect, of_tokens, of_steps
        )
        return result.quantiles[:, 0], result.mean[:, 0]

    def parts(self, x: Inputs, steps: Tensor | slice = slice(None)) -> Parts:
        # The core copies raw values, which half precision would round.
        with without_autocast(x.past_target):
            outputs = self._outputs(x.folded() if self.folds > 1 else x, steps)
            quantiles, mean = (z.unflatten(0, (-1, self.folds)).transpose(1, 2) for z in outputs)
            if self.shapes.levels:
                # The mean's loss adds the median again, as a constant.
                skew = mean - quantiles[..., LEVELS.index(0.5)].detach()
                return Parts({"architecture": quantiles @ self.to_levels}, 0.0, skew)
        spread = quantiles[..., LEVELS.index(0.9), None] - quantiles[..., LEVELS.index(0.1), None]
        level = self.shapes.as_parameters(mean)
        return Parts({"architecture": level}, spread / _DECILE_DEVIATIONS)

    def forward(self, x: Inputs | Tensor) -> Tensor:
        """The quantiles at `shapes.levels`, or without any the mean."""
        return self.parts(Inputs(x) if isinstance(x, Tensor) else x).total()
