"""The context and the chunk that suit some series, where the user names none."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from ..networks.pretrained.lags import MOST_TOKENS, MULTIPLES, stride_for
from ..networks.seasonal.attention import MAIN_CANDIDATES, OTHER_CANDIDATES
from .periods import find_seasons, typical_length

# A longer context costs more time than its oldest seasons are worth.
_LONGEST_CONTEXT = 3000
# A season is worth reading if the context holds it this many times.
_FEWEST_CYCLES = 1.1
# A context holds at least this many horizons and this many steps, as far as the data allows.
_HORIZONS, _SHORTEST_CONTEXT = 3, 24
# It takes at most this share of a typical series. In a large panel, the newest windows of many
# series are enough to teach a longer one.
_SHARE, _PANEL_SHARE, _LARGE_PANEL = 0.6, 0.9, 30
# Without a horizon, a chunk is the main season, within these bounds and this share of a series.
_SHORTEST_CHUNK, _LONGEST_CHUNK, _CHUNK_SHARE = 12, 96, 0.125
# An architecture learns a map for each step of the chunk, and reads its whole context at each
# training step, so both have a limit.
_LONGEST_LEARNED_CHUNK, _LONGEST_PLAIN_CONTEXT = 720, 720
# An architecture reads the other seasons that are at most this many of the main one.
_WEEK = 7
# A pretrained context is this many times the longest series, which leaves room for updates.
_GROWTH = 1.25

# What reads the context: an architecture, attention over seasons, or the pretrained network.
Reader = Literal["architecture", "seasons", "pretrained"]


def _room(series: Sequence[np.ndarray]) -> float:
    typical = typical_length(series)
    many = sum(2 * len(x) >= typical for x in series) > _LARGE_PANEL
    return min(typical * (_PANEL_SHARE if many else _SHARE), _LONGEST_CONTEXT)


def reader_of(pretrained: bool, options: dict[str, Any]) -> Reader:
    """That of a model with these `SurroundConfig` arguments."""
    attends = options.get("seasonal_attention")
    return "pretrained" if pretrained else "seasons" if attends else "architecture"


def begun(tables: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A series' life starts with its first observation, however many empty rows precede it."""
    return [y[np.isfinite(y).any(1).argmax() :] for y in tables]


def seasons_of(
    series: Sequence[np.ndarray], freq: pd.DateOffset | int, context: int | None = None
) -> tuple[float, ...]:
    """The seasons that fit in the `context`, or else in a typical series."""
    longest = min(typical_length(series) / _FEWEST_CYCLES, _LONGEST_CONTEXT)
    return find_seasons(series, freq, context or longest)


def chunk_length(
    series: Sequence[np.ndarray], seasons: Sequence[float], furthest: int | None, reader: Reader
) -> int:
    """The `furthest` step that will be asked for, as far as the series can teach it."""
    season = int(np.clip(round(seasons[0]) if seasons else 0, _SHORTEST_CHUNK, _LONGEST_CHUNK))
    if reader == "pretrained":
        return furthest or 2 * season
    typical = typical_length(series)
    if furthest is None:
        return max(int(min(season, _CHUNK_SHARE * typical)), 1)
    return max(min(furthest, typical // 2, _LONGEST_LEARNED_CHUNK), 1)


def context_length(
    series: Sequence[np.ndarray], seasons: Sequence[float], horizon: int, reader: Reader
) -> int:
    """Enough for all the earlier seasons that the `reader` can use."""
    if reader != "pretrained":  # The others must have rows left to learn a season from.
        seasons = [season for season in seasons if _FEWEST_CYCLES * season <= _room(series)]
    main, *others = seasons or [1]
    if reader == "pretrained":
        reach = [k * x for k, x in zip(MULTIPLES, seasons, strict=False)]
        wanted: float = max(MOST_TOKENS * stride_for(round(main)), *reach, 0)
        grown = max(_GROWTH * max(map(len, series)), 2 * _SHORTEST_CONTEXT)
        return int(np.ceil(max([min(wanted, grown, _LONGEST_CONTEXT), *seasons])))
    if reader == "seasons":
        reach, most = [MAIN_CANDIDATES * main, *(OTHER_CANDIDATES * x for x in others)], np.inf
    else:  # An architecture needs last week of hours, but not last year of days.
        seasons = [main, *(x for x in others if x <= _WEEK * main)]
        reach, most = [2 * main, *seasons], _LONGEST_PLAIN_CONTEXT
    wanted = max(max(reach) + main, _HORIZONS * horizon, _SHORTEST_CONTEXT)
    return max(int(min(wanted, _room(series), most)), math.ceil(max(seasons, default=1)))


def derived(
    tables: Sequence[np.ndarray],
    freq: pd.DateOffset | int,
    given: tuple[int | None, int | None],
    seasons: Sequence[float] | None,
    furthest: int | None = None,
    reader: Reader = "seasons",
) -> tuple[int, int]:
    """The context and the chunk: those that are `given`, or else those that suit the series."""
    L, H = given
    if L and H:
        return L, H
    series, named = begun(tables), seasons or ()
    seasons = seasons or seasons_of(series, freq, L)
    H = H or chunk_length(series, seasons, furthest, reader)
    return L or max([context_length(series, seasons, H, reader), *map(math.ceil, named)]), H
