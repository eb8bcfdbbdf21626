"""The arguments that only the sktime forecasters have."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from ..arguments import Fraction, Length, Magnitude, Rule, several

Levels = Annotated[Sequence[float], several(Fraction)]
Device = Annotated[
    str,
    Rule(
        '"auto", "cpu", "cuda" or "cuda:<n>"',
        lambda v: bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(v))),
    ),
]


@dataclass(eq=False, repr=False)
class ForecasterArguments:
    """
    Parameters
    ----------
    input_chunk_length : int or None
        Steps of context that a forecast reads. None holds several of the longest season and three
        horizons, as far as the typical series allows.
    output_chunk_length : int or None
        Steps forecast at once; longer forecasts feed on their own output. None is the furthest
        step of `fh` at fit, or without it about one season.
    quantiles : sequence of float or None
        Train on these quantiles, which enables `predict_quantiles` and
        `predict_interval`. The median and each level's mirror image are added.
    freq : str, pandas offset, int or None
        The step that `fh` counts, such as "D" or ``pd.offsets.CDay(holidays=...)``, or an integer
        for an integer index. None is the step that the data typically has.
    past_columns : list or None
        Columns of `X` that are known only up to the cutoff.
    static_columns : list or None
        Columns of `X` that are constant within a series. The other columns are known in advance.
    add_encoders : dict or None
        Calendar features as in Darts, such as ``{"cyclic": {"future": ["hour"]}}``.
    device : str
        "auto", "cpu", "cuda" or "cuda:<n>".
    verbose : bool
        Show a progress bar during a long fit.
    """

    input_chunk_length: Length | None = None
    output_chunk_length: Length | None = None
    _: KW_ONLY
    quantiles: Levels | None = None
    freq: Any = None
    past_columns: Any = None
    static_columns: Any = None
    add_encoders: dict | None = None
    device: Device = "auto"
    verbose: bool = True

    def _trainer_arguments(self) -> dict[str, Any]:
        accelerator, _, number = str(self.device).partition(":")
        devices = {"devices": [int(number)]} if number else {}
        return {"accelerator": accelerator, **devices, "enable_progress_bar": self.verbose}


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkArguments:
    """
    Parameters
    ----------
    learning_rate : float or None
        The learning rate. None is 0.1 / `d_model`, and at most 3e-3. A planned fit that takes
        SOAP peaks at three times that.
    likelihood : str or None
        In place of `quantiles`, one of Darts' distributions by name, such as "negative_binomial"
        for counts.
    """

    learning_rate: Magnitude | None = None
    likelihood: str | None = None
