"""Draws the README's chart from the table of ratios in docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

DOCS = Path(__file__).parent.parent / "docs"
WORK = {"step": "Training step", "fit": "Whole fit", "predict": "One forecast"}


def row(page: str, label: str) -> list[str]:
    """The cells of the first table row with this label."""
    return re.search(rf"^\| {label} \| (.*) \|$", page, re.MULTILINE)[1].split(" | ")


if __name__ == "__main__":
    page = (DOCS / "benchmarks.md").read_text()
    ratios = pd.DataFrame(
        {title: row(page, work) for work, title in WORK.items()}, row(page, "work")
    )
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
    plt.savefig(DOCS / "images/speed.png", bbox_inches="tight")
