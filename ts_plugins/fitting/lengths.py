"""The context and the chunk that suit some series, where the user names none."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..networks.layers.seasons import MAIN_CANDIDATES, OTHER_CANDIDATES
from .periods import find_seasons, typical_length

# A longer context costs more time than its oldest seasons are worth.
_LONGEST_CONTEXT = 3000
# A season is worth reading if the context holds it this many times.
_FEWEST_CYCLES = 1.1
# A context holds at least this many horizons and this many steps, as far as the data allows.
_HORIZONS, _FEWEST_STEPS = 3, 24
# It takes at most this share of a typical series. In a large panel, the newest windows of many
# series are enough to teach a longer one.
_SHARE, _PANEL_SHARE, _LARGE_PANEL = 0.6, 0.9, 30
# Without a horizon, a chunk is the main season, within these bounds and this share of a series.
_SHORTEST_CHUNK, _LONGEST_CHUNK, _CHUNK_SHARE = 12, 96, 0.125


def _room(series: Sequence[np.ndarray]) -> float:
    typical = typical_length(series)
    many = sum(2 * len(x) >= typical for x in series) > _LARGE_PANEL
    return min(typical * (_PANEL_SHARE if many else _SHARE), _LONGEST_CONTEXT)


def longest_season(series: Sequence[np.ndarray]) -> float:
    """The longest season that a derived context can hold."""
    return _room(series) / _FEWEST_CYCLES


def chunk_length(
    series: Sequence[np.ndarray], seasons: Sequence[float], furthest: int | None
) -> int:
    """The `furthest` step that will be asked for, as far as the series can teach it."""
    typical = typical_length(series)
    if furthest is not None:
        return max(min(furthest, typical // 2), 1)
    wanted = np.clip(round(seasons[0]) if seasons else 0, _SHORTEST_CHUNK, _LONGEST_CHUNK)
    return max(int(min(wanted, _CHUNK_SHARE * typical)), 1)


def context_length(
    series: Sequence[np.ndarray], seasons: Sequence[float], horizon: int, attends: bool
) -> int:
    """Enough for all the earlier seasons that are attended to, or else for two of the main one."""
    main, *others = seasons or [1]
    reach = [MAIN_CANDIDATES * main, *(OTHER_CANDIDATES * x for x in others)] if attends else [main]
    wanted = max(max(reach) + main, _HORIZONS * horizon, _FEWEST_STEPS)
    return max(int(min(wanted, _room(series))), int(np.ceil(max(seasons, default=1))))


def derived(
    tables: Sequence[np.ndarray],
    freq: pd.DateOffset | int,
    given: tuple[int | None, int | None],
    seasons: Sequence[float] | None,
    furthest: int | None = None,
    attends: bool = True,
) -> tuple[int, int]:
    """The context and the chunk: those that are `given`, or else those that suit the series."""
    L, H = given
    if L and H:
        return L, H
    # A series' life starts with its first observation, however many empty rows precede it.
    series = [y[np.isfinite(y).any(1).argmax() :] for y in tables]
    if seasons is None:
        seasons = find_seasons(series, freq, L or longest_season(series))
    H = H or chunk_length(series, seasons, furthest)
    return L or context_length(series, seasons, H, attends), H
