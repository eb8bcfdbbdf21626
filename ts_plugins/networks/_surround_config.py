"""The arguments of what surrounds a network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from ..arguments import Magnitude, Positive, several

Seasons = Annotated[Sequence[float], several(Magnitude)]


@dataclass(kw_only=True, eq=False, repr=False)
class SeriesConfig:
    """
    Parameters
    ----------
    seasons : sequence of float or None
        Lengths of the seasons in steps, the main one first. None finds them in the training data
        and its calendar.
    non_negative : bool or None
        Forecast nothing below zero. None does so for a series that was never negative, in a column
        that touches zero or holds whole numbers.
    period_smoothing : int or None
        A period in steps. The forecast is blended, 0.7 to 0.3, with its own trend plus its mean
        at each phase of that period.
    """

    seasons: Seasons | None = None
    non_negative: bool | None = None
    period_smoothing: Positive | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class SurroundConfig(SeriesConfig):
    """
    Parameters
    ----------
    use_reversible_instance_norm : bool
        Standardise each target by its own window, and not only by its training statistics.
    linear_skip : bool
        Add a linear map of the context to the forecast. The first fit solves it in closed form,
        so that training starts from the best linear forecast.
    seasonal_attention : bool
        Add the pattern that attention reads from the earlier seasons of the whole context.
    step_head : bool
        Correct the forecast, and set its width, with a small network that all the steps share.
    recent_length : int or None
        How many of the newest steps the architecture and the linear skip read. None is all of them
        without `seasonal_attention`. With it, the architecture reads 128 or two horizons, whichever
        is more, or 48 or one horizon if it has a token for each step.
    """

    use_reversible_instance_norm: bool = True
    linear_skip: bool = False
    seasonal_attention: bool = False
    step_head: bool = False
    recent_length: Positive | None = None


# With these on and no architecture, a `Surround` is the seasonal model.
SEASONAL_PARTS = {"linear_skip": True, "seasonal_attention": True, "step_head": True}
