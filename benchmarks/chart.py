"""Draws the README's charts from the tables in `results/`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from ts_plugins.fitting.portfolio import EnsembleConfig

from .common import RESULTS
from .field import summary

IMAGES = Path(__file__).parent.parent / "docs" / "images"
WORK = {"step": "Training step", "fit": "Whole fit", "predict": "One forecast"}
SINGLE = "PatchTST"


def speed() -> None:
    """The peer's time over ours."""
    page = (RESULTS / "speed.md").read_text()

    def row(label: str) -> list[str]:
        return re.search(rf"^\| {label} \| (.*) \|$", page, re.MULTILINE)[1].split(" | ")

    ratios = pd.DataFrame({title: row(work) for work, title in WORK.items()}, row("work"))
    ax = ratios.astype(float).plot.bar(
        figsize=(12, 3.4), rot=0, width=0.8, color=["C0", "C9", "0.7"]
    )
    for bars in ax.containers:
        ax.bar_label(bars, fmt="%.1f", fontsize="small")
    ax.axhline(1, color="0.2", linewidth=0.8)
    ax.set_title("Times faster than the fastest peer, on two CPU cores")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, ncols=3)
    ax.margins(y=0.2)
    plt.savefig(IMAGES / "speed.png", bbox_inches="tight")


def accuracy() -> None:
    """Error against fitting time."""
    table = summary(pd.read_csv(RESULTS / "field.csv"))
    ensembles = table[table.index.str.startswith("AutoEnsemble")].sort_values("fit seconds")
    sizes = ensembles.index.str.extract(r"(\d+)$")[0].fillna(EnsembleConfig.n_members)
    _, ax = plt.subplots(figsize=(11, 3.6), layout="constrained")
    ax.axhline(1, color="0.8", linewidth=0.8)
    ax.plot(ensembles["fit seconds"], ensembles["SQL"], "o-", color="C0")
    labels = {
        name: f"ensemble of {size}" for name, size in zip(ensembles.index, sizes, strict=True)
    }
    for name, color in ((SINGLE, "C9"), ("Chronos-2", "0.3"), ("NHITS", "C1")):
        ax.plot(*table.loc[name, ["fit seconds", "SQL"]], "o", color=color)
        tasks = table.loc[name, "tasks"]
        labels[name] = name if tasks == table["tasks"].max() else f"{name}, on {tasks} of the tasks"
    below = SINGLE, ensembles.index[-1]
    for name, label in labels.items():
        place, offset = table.loc[name, ["fit seconds", "SQL"]], (0, -15 if name in below else 7)
        ax.annotate(label, tuple(place), offset, textcoords="offset points", ha="center")
    ax.set(
        xscale="log",
        xlabel="seconds to fit, on one thread",
        ylabel="quantile loss over Chronos-2's",
    )
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_title("Twelve everyday tasks, at default settings")
    ax.spines[["top", "right"]].set_visible(False)
    ax.margins(0.2, 0.15)
    plt.savefig(IMAGES / "accuracy.png")


if __name__ == "__main__":
    speed()
    accuracy()
