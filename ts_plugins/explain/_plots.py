"""The figures of explanations and diagnoses."""

from typing import Any

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

_WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


def _text(label: Any) -> str:
    """A user's name as it is, which Matplotlib would otherwise read as mathematics."""
    return str(label).replace("$", r"\$")


def _axis(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    return index.tz_localize(None) if isinstance(index, pd.DatetimeIndex) else index


def _dates(axis: Any, index: pd.Index) -> None:
    if isinstance(_axis(index), pd.DatetimeIndex):
        locator = matplotlib.dates.AutoDateLocator(minticks=3, maxticks=7)
        axis.set(
            major_locator=locator, major_formatter=matplotlib.dates.ConciseDateFormatter(locator)
        )


def _lines(ax: Any, table: pd.DataFrame) -> None:
    for name, column in table.items():
        ax.plot(
            _axis(table.index), column, label=_text(name), marker="." if len(table) < 30 else ""
        )
    _dates(ax.xaxis, table.index)
    ax.set_xlabel(_text(table.index.name or ""))
    ax.legend(fontsize="small", frameon=False)


def _stems(ax: Any, table: pd.DataFrame) -> None:
    for number, (name, column) in enumerate(table.items()):
        kept = column[column > 0]
        ax.vlines(kept.index, 0, kept, color=f"C{number}", alpha=0.5)
        ax.plot(kept.index, kept, "o", color=f"C{number}", markersize=4, label=name)
    ax.set_xlabel(f"{table.index.name}, in steps")
    if table.index.name == "period" and len(table):
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:g}")
    ax.legend(fontsize="small", frameon=False)


def _heat(ax: Any, table: pd.DataFrame) -> None:
    image = ax.imshow(table, aspect="auto", cmap="Blues", vmin=0, interpolation="nearest")
    for axis, index in ((ax.xaxis, table.columns), (ax.yaxis, table.index)):
        names = pd.api.types.is_string_dtype(index)
        at = np.unique(
            np.linspace(0, len(index) - 1, min(len(index), 16 if names else 3)).round().astype(int)
        )
        labels = [_text(label).removesuffix(":00") for label in _axis(index).astype(str)[at]]
        axis.set_ticks(at, labels, fontsize="small")
    ax.set(xlabel="attended to", ylabel="from")
    ax.figure.colorbar(image, ax=ax)


def _panels(count: int, title: str) -> tuple[Any, list[Any]]:
    """A wide panel, and `count` more below it in two columns."""
    rows = [["top", "top"]] + [[str(i), str(min(i + 1, count - 1))] for i in range(0, count, 2)]
    figure, axes = plt.subplot_mosaic(rows, figsize=(11, 2.7 * len(rows)), layout="constrained")
    axes["top"].set_title(title)
    return figure, list(axes.values())


def explanation(e: Any) -> Any:
    """The figure of an `Explanation`."""
    figure, (top, parts, *rest) = _panels(
        1 + len(e.details), f"Forecast of {_text(e.forecast.name)}"
    )
    _lines(top, pd.DataFrame({"context": e.context, "forecast": e.forecast}))
    shares = {name: f"{name.replace('_', ' ')}, {share:.0%}" for name, share in e.shares.items()}
    _lines(parts, e.contributions[list(shares)].rename(columns=shares))
    parts.set_title("What each part adds to the level")
    for ax, (title, table) in zip(rest, e.details.items(), strict=True):
        draw = _heat if "attention" in title else _stems if title in ("lags", "periods") else _lines
        draw(ax, table)
        ax.set_title(title.capitalize())
    return figure


def diagnosis(d: Any) -> Any:
    """The figure of a `Diagnosis`."""
    bars = {"MAE": d.errors, "MAE by hour": d.by_hour, "MAE by weekday": d.by_weekday}
    bars = {title: values for title, values in bars.items() if values is not None}
    figure, (top, steps, *rest) = _panels(1 + len(bars), f"The forecast at step {d.lead}")
    _lines(top, d.trace[-400:])
    _lines(steps, d.by_step)
    steps.set(title="MAE by step", ylim=(0, None))
    for ax, (title, values) in zip(rest, bars.items(), strict=True):
        ax.bar([_WEEKDAYS[i] for i in values.index] if "weekday" in title else values.index, values)
        ax.set_title(title)
    return figure
