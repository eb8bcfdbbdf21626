"""Arguments are declared once, as dataclass fields; their checks and help follow from that."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from numbers import Integral, Real
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np


@dataclass(frozen=True, repr=False)
class Rule:
    """What an argument must be, in words and as a predicate."""

    words: str
    holds: Callable[[Any], bool]

    def __repr__(self) -> str:
        return self.words


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


Positive = Annotated[int, Rule("an integer of at least 1", lambda v: _is(v, Integral) and v >= 1)]
Count = Annotated[int, Rule("an integer of at least 0", lambda v: _is(v, Integral) and v >= 0)]
# Of a horizon, a chunk or a sample. A year of minutes has about half as many steps.
LONGEST = 10**6
Length = Annotated[
    int,
    Rule(
        f"an integer of at least 1 and at most {LONGEST:,}",
        lambda v: _is(v, Integral) and 1 <= v <= LONGEST,
    ),
]
Rate = Annotated[float, Rule("a number in [0, 1)", lambda v: _is(v, Real) and 0 <= v < 1)]
Fraction = Annotated[float, Rule("a number in (0, 1)", lambda v: _is(v, Real) and 0 < v < 1)]
Magnitude = Annotated[float, Rule("a number above 0", lambda v: _is(v, Real) and 0 < v < np.inf)]


def several(item: Any) -> Rule:
    """The rule for a non-empty list, tuple or array whose items each fit the annotation."""
    rule = get_args(item)[1]
    return Rule(
        f"a sequence, each item {rule.words}",
        lambda v: np.ndim(v) == 1 and len(v) > 0 and all(map(rule.holds, v)),
    )


def _rule(hint: Any) -> Rule | None:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return parts[1]
    if origin is Literal:
        return Rule(" or ".join(map(repr, parts)), lambda v: isinstance(v, str) and v in parts)
    if hint is bool:
        return Rule("True or False", lambda v: isinstance(v, bool | np.bool_))
    if hint is type(None):
        return Rule("None", lambda v: v is None)
    if origin in (Union, UnionType):
        rules = [rule for part in parts if (rule := _rule(part))]
        if len(rules) == len(parts):
            words = " or ".join(rule.words for rule in rules)
            return Rule(words, lambda v: any(rule.holds(v) for rule in rules))
    return None


@cache
def _rules(cls: type) -> dict[str, Rule]:
    hints = get_type_hints(cls, include_extras=True)
    return {field.name: rule for field in fields(cls) if (rule := _rule(hints[field.name]))}


def check(name: str, value: Any, hint: Any) -> None:
    """Refuse, by name, a value that does not fit an annotation or a rule."""
    rule = hint if isinstance(hint, Rule) else _rule(hint)
    if rule and not rule.holds(value):
        raise ValueError(f"`{name}` must be {rule.words}, not {value!r}.")


def check_fields(arguments: Any) -> None:
    """Check each field of a dataclass against its annotation."""
    cls: type = type(arguments)
    for name, rule in _rules(cls).items():
        check(name, getattr(arguments, name), rule)


def plain(value: Any) -> Any:
    """NumPy values, as a grid search hands them over, in Python's own types."""
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return (
        value.tolist() if isinstance(value, np.number | np.bool_ | np.str_ | np.ndarray) else value
    )


def values_of(arguments: Any, declaration: type) -> dict[str, Any]:
    """The values that `arguments` holds for the fields of the dataclass `declaration`."""
    return {field.name: plain(getattr(arguments, field.name)) for field in fields(declaration)}


_HEADING = "Parameters\n----------\n"
_PARAMETERS = re.compile(rf"{_HEADING}(.*?)(?=\n\n\w[\w ]*\n---|\Z)", re.DOTALL)


def document(cls: type) -> None:
    """Give `cls` a Parameters section that joins those of its dataclass bases."""
    entries = {}
    for base in reversed(cls.__mro__):
        section = _PARAMETERS.search(inspect.cleandoc(base.__doc__ or ""))
        if section and "__dataclass_fields__" in vars(base):
            for entry in re.split(r"\n(?=\S)", section[1].strip()):
                entries[entry.split(maxsplit=1)[0]] = entry
    text = _PARAMETERS.sub("", inspect.cleandoc(cls.__doc__ or cls.__name__))
    summary, *sections = re.split(r"\n\n(?=\w[\w ]*\n---)", text)
    cls.__doc__ = "\n\n".join([summary, _HEADING + "\n".join(entries.values()), *sections])
