"""Writes arguments.md from the classes' own signatures and docstrings."""

import inspect
import re
from pathlib import Path

import ts_plugins.darts
import ts_plugins.sktime
from ts_plugins import networks

NAMES = [
    name.removesuffix("Model")
    for name, cls in vars(ts_plugins.darts).items()
    if hasattr(cls, "paper") and hasattr(cls, "architecture")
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
    lines = []
    for key, (default, text) in rows.items():
        name, _, host = key.partition(" ")
        lines.append(f"| `{name}`{host and f' in {host}'} | {default} | {text} |")
    return "\n".join([f"## {title}\n", "| Argument | Default | Meaning |", "|---|---|---|", *lines])


def in_both_hosts(name: str) -> dict[str, tuple[str, str]]:
    """A model's arguments, with the host's name where only one has it or the two differ."""
    darts = described(getattr(ts_plugins.darts, f"{name}Model"))
    sktime = described(getattr(ts_plugins.sktime, f"{name}Forecaster"))
    rows = {argument: row for argument, row in darts.items() if sktime.get(argument) == row}
    for host, own in (("Darts", darts), ("sktime", sktime)):
        for argument, (default, text) in own.items():
            if darts.get(argument) != sktime.get(argument):
                rows[f"{argument} {host}"] = default, text
    return rows


def page() -> str:
    """The whole page."""
    common, pretrained = map(in_both_hosts, ("SeasonalAttention", "PretrainedTransformer"))
    sections = {"Every single model": common}
    for name in NAMES:
        own = inspect.signature(getattr(networks, name).config_class).parameters
        rows = in_both_hosts(name)
        shared = {k: x for k, x in rows.items() if k not in own and k not in common}
        sections.setdefault("Shared by the seven", shared)
        sections[name] = {argument: rows[argument] for argument in own}
    sections["PretrainedTransformer"] = {k: x for k, x in pretrained.items() if common[k] != x}
    sections["AutoEnsemble"] = in_both_hosts("AutoEnsemble")
    intro = (
        "# Arguments\n\nSeasonalAttention takes the first table. Each other single model takes "
        "that too, and the tables that name it. The ensemble takes only its own.\nA row that names "
        "no host holds in both. Only lengths are positional, and `help()` on a class shows all of "
        "this."
    )
    return "\n\n".join([intro, *(table(*section) for section in sections.items())]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page())
