"""The figures of explanations and diagnoses."""

from typing import Any

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from ._case import NOMINAL

_WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_MOST_EFFECTS = 6
_LEGEND = {"fontsize": "small", "edgecolor": "none", "framealpha": 0.85}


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
        # Matplotlib leaves a label that starts with an underscore out of the legend.
        label = f" {_text(name)}" if str(name).startswith("_") else _text(name)
        ax.plot(_axis(table.index), column, label=label, marker="." if column.count() < 30 else "")
    _dates(ax.xaxis, table.index)
    ax.set_xlabel(_text(table.index.name or ""))
    ax.legend(**_LEGEND)


def _stems(ax: Any, table: pd.DataFrame) -> None:
    for number, (name, column) in enumerate(table.items()):
        kept = column[column > 0]
        ax.vlines(kept.index, 0, kept, color=f"C{number}", alpha=0.5)
        ax.plot(kept.index, kept, "o", color=f"C{number}", markersize=4, label=name)
    ax.set_xlabel(f"{table.index.name}, in steps")
    if table.index.name == "period" and len(table):
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:g}")
    ax.legend(**_LEGEND)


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


def _panels(wide: int, count: int) -> tuple[Any, list[Any]]:
    """Some `wide` panels, and `count` more below them in two columns."""
    rows = [[f"wide {i}"] * 2 for i in range(wide)]
    rows += [[str(i), str(min(i + 1, count - 1))] for i in range(0, count, 2)]
    figure, axes = plt.subplot_mosaic(rows, figsize=(11, 2.7 * len(rows)), layout="constrained")
    return figure, list(axes.values())


def _forecast(ax: Any, e: Any) -> None:
    context = e.context.loc[e.context.first_valid_index() :]
    if e.interval is not None:
        bounds = e.interval.to_numpy().T
        ax.fill_between(
            _axis(e.interval.index), *bounds, color="C1", alpha=0.25, lw=0, label="80% interval"
        )
    _lines(ax, pd.DataFrame({"context": context, "forecast": e.forecast}))
    if e.effects.shape[1] > 1:
        usual = e.effects.iloc[:, 0]
        ax.plot(_axis(usual.index), usual, "--", color="0.3", lw=1, label="with usual covariates")
        ax.legend(**_LEGEND)
    ax.set_title(f"Forecast of {_text(e.forecast.name)}")


def _effects(ax: Any, table: pd.DataFrame) -> None:
    """The largest, each with its mean over the horizon, and the sum of the others."""
    ranked = table[table.abs().mean().sort_values(ascending=False, kind="stable").index]
    shown, others = ranked.iloc[:, :_MOST_EFFECTS], ranked.iloc[:, _MOST_EFFECTS:]
    if others.shape[1]:
        shown = shown.assign(**{f"{others.shape[1]} others": others.sum(axis=1)})
    ax.axhline(0, color="0.7", lw=0.8)
    _lines(ax, shown.rename(columns=lambda name: f"{name}, mean {shown[name].mean():+.3g}"))
    ax.set_title("What each covariate adds, against its usual value")


def explanation(e: Any) -> Any:
    """The figure of an `Explanation`."""
    covariates = e.effects.iloc[:, 1:]
    figure, (top, *rest) = _panels(1 if covariates.empty else 2, 1 + len(e.details))
    _forecast(top, e)
    if not covariates.empty:
        _effects(rest.pop(0), covariates)
    shares = {name: f"{name.replace('_', ' ')}, {share:.0%}" for name, share in e.shares.items()}
    _lines(parts := rest.pop(0), e.contributions[list(shares)].rename(columns=shares))
    parts.set_title("What each part adds to the level")
    for ax, (title, table) in zip(rest, e.details.items(), strict=True):
        draw = _heat if "attention" in title else _stems if title in ("lags", "periods") else _lines
        draw(ax, table)
        ax.set_title(title.capitalize())
    return figure


def diagnosis(d: Any) -> Any:
    """The figure of a `Diagnosis`."""
    bars = {
        "MAE": d.errors,
        "MAE by hour": d.by_hour,
        "MAE by weekday": d.by_weekday,
        "Coverage by step": d.coverage_by_step,
        "Coverage by hour": d.coverage_by_hour,
    }
    bars = {title: values for title, values in bars.items() if values is not None}
    figure, (top, steps, *rest) = _panels(1, 1 + len(bars))
    _lines(top, d.trace[-400:])
    whose = f" of member {_text(d.member)}" if len(d.members) > 1 else ""
    top.set_title(f"The forecast{whose} at step {d.lead}")
    _lines(steps, d.by_step)
    steps.set(title="MAE by step", ylim=(0, None))
    for ax, (title, values) in zip(rest, bars.items(), strict=True):
        ax.bar([_WEEKDAYS[i] for i in values.index] if "weekday" in title else values.index, values)
        ax.set_title(title)
        if title.startswith("Coverage"):
            ax.axhline(NOMINAL, color="C1")
            ax.set_ylim(0, 1)
    return figure
