"""Writes arguments.md from the classes' own signatures and docstrings."""

import inspect
import re
from collections import defaultdict
from pathlib import Path

import ts_plugins.darts
import ts_plugins.sktime
from ts_plugins.networks import PatchTSTConfig

NAMES = [
    cls.architecture.__name__
    for cls in vars(ts_plugins.darts).values()
    if hasattr(cls, "architecture")
]


def described(cls: type) -> dict[str, tuple[str, str]]:
    """Each argument's default and meaning."""
    section = cls.__doc__.split("Parameters\n----------\n")[1].split("\n\n")[0]
    parameters, result = inspect.signature(cls.__init__).parameters, {}
    for name, kind, text in re.findall(r"^(\w+) : (.*)\n((?: +.*\n?)+)", section, re.M):
        default = parameters[name].default
        default = "required" if default is inspect.Parameter.empty else f"`{default!r}`"
        choices = f" One of {kind.strip('{}')}." if kind.startswith("{") else ""
        result[name] = default, " ".join(text.split()) + choices
    return result


def table(title: str, rows: dict[str, tuple[str, str]]) -> str:
    """A section of the page."""
    lines = [f"| `{name}` | {default} | {text} |" for name, (default, text) in rows.items()]
    return "\n".join([f"## {title}\n", "| Argument | Default | Meaning |", "|---|---|---|", *lines])


def page() -> str:
    """The whole page."""
    own = inspect.signature(PatchTSTConfig).parameters
    darts, sktime = (
        {name: row for name, row in described(cls).items() if name not in own}
        for cls in (ts_plugins.darts.PatchTSTModel, ts_plugins.sktime.PatchTSTForecaster)
    )
    both = {name: row for name, row in darts.items() if sktime.get(name) == row}
    sections = {"In both hosts": both}
    for title, rows in (("In Darts", darts), ("In sktime", sktime)):
        sections[title] = {name: row for name, row in rows.items() if name not in both}

    # An argument stands once, under the models that have it with the same default.
    users = defaultdict(list)
    for model in NAMES:
        for name, row in described(getattr(ts_plugins.darts, f"{model}Model")).items():
            if name not in darts:
                users[name, row].append(model)
    for (name, row), models in sorted(users.items(), key=lambda item: -len(item[1])):
        title = "Every architecture" if models == NAMES else ", ".join(models)
        sections.setdefault(title, {})[name] = row
    intro = (
        "# Arguments\n\n`help()` on a class shows all of its own. Only the lengths are positional."
    )
    return "\n\n".join([intro, *(table(*section) for section in sections.items())]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page())
