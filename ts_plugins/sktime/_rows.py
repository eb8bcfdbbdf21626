"""Which member and which time each row of an index belongs to."""

from typing import Any

import numpy as np
import pandas as pd

from ..arguments import plain


def times_of(index: pd.Index) -> pd.Index:
    """The time of each row."""
    return index.get_level_values(-1)


def keys_of(index: pd.Index) -> pd.MultiIndex:
    """The member of each row. A lone series is member 0."""
    if isinstance(index, pd.MultiIndex):
        return pd.MultiIndex(index.levels[:-1], index.codes[:-1], verify_integrity=False)
    return pd.MultiIndex([[0]], [np.zeros(len(index), int)], verify_integrity=False)


def members_of(index: pd.Index) -> list[Any]:
    """The member of each row, as a user would write it."""
    return [plain(key if len(key) > 1 else key[0]) for key in keys_of(index)]


def member_numbers(index: pd.Index, members: pd.Index) -> np.ndarray:
    """For each row, the place of its member among one row of each, or -1 if it has none."""
    return keys_of(members).get_indexer(keys_of(index))


def last_rows(index: pd.Index) -> pd.Index:
    """Each member's last row, in the order in which the members first appear."""
    keys = keys_of(index)
    last = index[~keys.duplicated(keep="last")]
    return last[member_numbers(index[~keys.duplicated()], last)]


def with_times(index: pd.Index, times: pd.Index) -> pd.Index:
    """The members of these rows, at other times."""
    if index.nlevels == 1:
        return times
    keys = [index.get_level_values(level) for level in range(index.nlevels - 1)]
    return pd.MultiIndex.from_arrays([*keys, times], names=index.names)


def whose(index: pd.Index, row: Any) -> str:
    """The words that name a row's member in an error, if there are several."""
    return f" of series {members_of(index[[row]])[0]!r}" if index.nlevels > 1 else ""


class Timeline:
    """An index as its distinct times, and the gaps between the neighbouring rows of each member.

    `codes` holds each row's place in the ascending `times`. Gap i leads from the row `earlier[i]`
    to the row `later[i]`.
    """

    def __init__(self, index: pd.Index) -> None:
        self.index = index
        self.codes, self.times = pd.factorize(times_of(index), sort=True)
        self.member = member_numbers(index, last_rows(index))
        order = np.lexsort((self.codes, self.member))
        within = np.diff(self.member[order]) == 0
        self.earlier, self.later = order[:-1][within], order[1:][within]

    def across(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From a value for each distinct time, the values before and after each gap."""
        values = values[self.codes]
        return values[self.earlier], values[self.later]

    def name(self, row: Any) -> str:
        """How errors refer to a row."""
        return f"{self.times[self.codes[row]]}{whose(self.index, row)}"
