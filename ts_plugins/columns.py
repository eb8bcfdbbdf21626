"""Matching columns by name, and telling levels from quantities, in either host."""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

# A level becomes one number for each hexadecimal digit of its checksum.
TEXT_WIDTH = 8
# No quantity is written with a leading zero, but ids and postcodes are.
_PADDED = re.compile(r"0\d+")
# A number as a spreadsheet shows it, such as "1,200", "3,5", "$4" or "12%".
_FORMATTED = re.compile(r"[-+]?[$€£]?(\d+|\d{1,3}([,. ]\d{3})+)([.,]\d+)? ?[%$€£]?")


def as_spelled_in(fitted: Sequence, given: Sequence) -> list:
    """The given names, in the fitted spelling where only letter case or outer spaces differ."""

    def bare(name: Any) -> Any:
        return name.strip().casefold() if isinstance(name, str) else name

    spellings = {bare(name): name for name in fitted if name not in given}
    # Each fitted name is handed out once, so names that differ only in case stay apart.
    return [name if name in fitted else spellings.pop(bare(name), name) for name in given]


def column_order(fitted: Sequence, given: Sequence, what: str) -> list[int] | None:
    """Where each fitted column is among the given ones; None if they go by position."""
    if list(given) == list(fitted):
        return None
    if len(given) == len(fitted):
        names = as_spelled_in(fitted, given)
        if not any(name in fitted and name != own for name, own in zip(names, fitted, strict=True)):
            return None
        if set(names) == set(fitted):
            return [names.index(name) for name in fitted]
    raise ValueError(
        f"The columns of {what} are {list(given)}, but the model is fitted on {list(fitted)}. "
        "Pass those columns in any order, or as many columns with other names."
    )


def is_text(column: pd.Series, what: str, static: bool) -> bool:
    """Whether a column holds levels and not quantities. Numbers with a few words are refused."""
    kind = pd.api.types.infer_dtype(column)
    if kind in ("boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"):
        return False
    if kind not in ("string", "mixed", "mixed-integer"):
        return True
    # Distinct cells are counted, so that levels such as "0", "a" and "b" are not mostly numbers.
    cells = pd.Series(list(dict.fromkeys(str(c).strip() for c in column.dropna().unique())))
    if cells.empty or cells.map(_PADDED.fullmatch).any():
        return True
    readable = pd.to_numeric(cells, errors="coerce").notna()
    numeric = readable | cells.map(_FORMATTED.fullmatch).notna()
    measured = not cells[numeric].str.isdigit().all()
    if readable.all():
        return static and not measured  # Whole numbers that describe a series are usually its ids.
    if numeric.mean() > 0.5 or (measured and numeric.mean() == 0.5):
        word = cells[~readable if numeric.all() else ~numeric].iloc[0]
        raise ValueError(
            f"{what} holds numbers, but also {word!r}. Replace that with a plain number"
            f"{'' if static else ' or NaN'}, or give the column the dtype 'category' if its "
            "values are levels."
        )
    return True


@lru_cache(maxsize=4096, typed=True)
def text_vector(level: Any) -> tuple[float, ...]:
    """A fixed vector for any level, so that none is unknown: its CRC32's hexadecimal digits."""
    if pd.isna(level):
        return (np.nan,) * TEXT_WIDTH
    if isinstance(level, float | np.floating) and level.is_integer():
        level = int(level)  # One missing value turns a column of codes into floats.
    checksum = zlib.crc32(str(level).encode(errors="surrogatepass"))
    return tuple(float(checksum >> 4 * digit & 15) for digit in range(TEXT_WIDTH))
