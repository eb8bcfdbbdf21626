"""The user's covariates, each of which a network may read as several columns."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..columns import TEXT_WIDTH
from ..darts.interface import Predictor

# Darts names an encoder's columns like "darts_enc_fc_cyc_hour_sin".
_ENCODED = re.compile(r"darts_enc_[pf]c_[a-z]+_(.+?)(?:_sin|_cos)?")


class Source(NamedTuple):
    """The columns that one covariate has in one role."""

    name: str
    role: str  # "past", "future" or "static"
    columns: list[int]
    is_text: bool


def owners_of(role: str, names: list[str], text_statics: list[str]) -> Iterator[tuple[str, bool]]:
    """For each of a network's columns, the name of its covariate and whether that is text."""
    for name in names:
        stem = name.rpartition("#")[0]
        if role == "static":
            text = name in text_statics
            yield from [(name, text)] * (TEXT_WIDTH if text else 1)
        elif all(f"{stem}#{digit}" in names for digit in range(TEXT_WIDTH)):
            yield stem, True
        else:
            yield (match[1] if (match := _ENCODED.fullmatch(name)) else name), False


def sources_of(predictor: Predictor) -> list[Source]:
    """All that a network reads beside its targets."""
    schema, sources = predictor.module.schema, []
    for role in ("past", "future", "static") if schema else ():
        assert schema is not None
        owners = list(owners_of(role, schema.columns.get(role, []), schema.text_statics))
        for name, text in dict.fromkeys(owners):
            columns = [i for i, owner in enumerate(owners) if owner == (name, text)]
            sources.append(Source(name, role, columns, text))
    return sources
