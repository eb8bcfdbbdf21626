"""The members of the automatic ensemble, and its arguments in both hosts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from numbers import Integral
from typing import Annotated, Any, Literal

from ..arguments import Count, Magnitude, Positive, Rule
from ..networks import Seasons

# A shortened context keeps this many horizons, and this many steps.
_FEWEST_HORIZONS, _FEWEST_STEPS = 2, 12
Jobs = Annotated[int, Rule("an integer other than 0", lambda v: isinstance(v, Integral) and v != 0)]


@dataclass(frozen=True)
class Recipe:
    """An architecture, with the arguments in which it departs from its defaults."""

    architecture: str
    arguments: dict[str, Any] = field(default_factory=dict)
    share: float = 1  # of the longest context

    def context(self, longest: int, horizon: int, plain: int) -> int:
        """This member's `input_chunk_length`. Without seasonal attention it reads `plain` steps."""
        if not self.arguments.get("seasonal_attention", True):
            return min(plain, longest)
        least = max(_FEWEST_HORIZONS * horizon, _FEWEST_STEPS)
        return min(max(int(self.share * longest), least), longest)


_ALONE: dict[str, Any] = {"linear_skip": False, "seasonal_attention": False, "step_head": False}
# The first six blended best on the validation rows of the field benchmark. Models with the same
# shared parts make much the same errors, so most of these depart in those parts or in their
# training. The other five architectures follow, as they are slower.
PORTFOLIO = (
    Recipe("PatchTST"),
    Recipe("ITransformer"),
    Recipe("PatchTST", {"effort": 2.0, "augmentation": False}, share=0.6),
    Recipe("ITransformer", {"linear_skip": False}),
    Recipe("ITransformer", {**_ALONE, "effort": 1.5}),
    Recipe("ITransformer", {"use_reversible_instance_norm": False}),
    Recipe("FEDformer"),
    Recipe("RoPETransformer"),
    Recipe("EMAformer"),
    Recipe("Informer"),
    Recipe("Autoformer"),
)


def recipes(count: int) -> list[Recipe]:
    """The first members. Beyond its end the portfolio starts again."""
    return list(islice(cycle(PORTFOLIO), count))


@dataclass(kw_only=True, eq=False, repr=False)
class EnsembleConfig:
    """
    Parameters
    ----------
    n_members : int
        How many networks of the portfolio to train. More take longer and forecast better.
    time_limit : float or None
        Seconds after which training stops, and the members that have finished are blended. If none
        has, the first is kept as far as it got. An extra member is not interrupted.
    extra_members : sequence of Darts models or None
        Unfitted global models to blend in, such as ``LightGBMModel`` or ``Chronos2Model``.
    n_jobs : int or None
        How many members train side by side, as in scikit-learn. None is one, or what joblib's
        ``parallel_config`` says, and -1 is one for each core.
    n_epochs : int or None
        Train each network for exactly this many epochs. With None each plans its own training.
    loss : {"mean", "mae"}
        Whether the point forecast is the mean or the median.
    seasons : sequence of float or None
        Lengths of the seasons in steps, the main one first. None finds them.
    non_negative : bool or None
        Forecast nothing below zero. None does so for counts, as a single model does.
    random_state : int or None
        Seed of the networks and of sampling.
    """

    n_members: Positive = 6
    time_limit: Magnitude | None = None
    extra_members: Sequence[Any] | None = None
    n_jobs: Jobs | None = None
    n_epochs: Count | None = None
    loss: Literal["mean", "mae"] = "mean"
    seasons: Seasons | None = None
    non_negative: bool | None = None
    random_state: Any = None
