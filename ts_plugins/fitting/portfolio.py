"""The members of the automatic ensemble, and its arguments in both hosts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from numbers import Integral
from typing import Annotated, Any, Literal

from ..arguments import Count, Magnitude, Positive, Rule
from ..networks import Seasons

Jobs = Annotated[int, Rule("an integer other than 0", lambda v: isinstance(v, Integral) and v != 0)]


@dataclass(frozen=True)
class Recipe:
    """A model's name, with the arguments in which it departs from its defaults."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)


# Unlike models make unlike errors. The five with a token for each step come last, being slower.
PORTFOLIO = (
    Recipe("PretrainedTransformer"),
    Recipe("SeasonalAttention"),
    Recipe("PatchTST"),
    Recipe("ITransformer"),
    Recipe("EMAformer"),
    Recipe("RoPETransformer"),
    Recipe("FEDformer"),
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
        How many networks of the portfolio to train. More take longer, and seldom gain.
    effort : float
        Multiplies the steps of each network's planned fit. It does nothing with `n_epochs`.
    time_limit : float or None
        Seconds for the whole fit. A network's training is shortened to fit them, and a member that
        could not finish is not started. An extra member is not interrupted.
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

    n_members: Positive = 2
    effort: Magnitude = 1.0
    time_limit: Magnitude | None = None
    extra_members: Sequence[Any] | None = None
    n_jobs: Jobs | None = None
    n_epochs: Count | None = None
    loss: Literal["mean", "mae"] = "mean"
    seasons: Seasons | None = None
    non_negative: bool | None = None
    random_state: Any = None
