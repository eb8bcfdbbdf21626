"""What the trials beside Chronos-2 share: the score, the data files, and their tables."""

import argparse
import ast
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from darts.models import Chronos2Model
from darts.utils.likelihood_models.torch import QuantileRegression

from .common import Cells, Page, accepted, command_line, forecaster_class

DECILES = np.arange(1, 10) / 10
CHRONOS = "Chronos-2"


def read(folder: Path, name: str) -> pd.DataFrame:
    """A file with the time in its first column, and one series in each other."""
    table = pd.read_csv(folder / f"{name}.csv.gz", index_col=0).astype(float)
    return table if table.index.dtype == int else table.set_axis(pd.to_datetime(table.index))


def quantile_loss(errors: np.ndarray) -> float:
    """Twice the mean pinball loss of (..., 9) truths less their deciles."""
    return 2 * np.maximum(DECILES * errors, (DECILES - 1) * errors).mean()


def coverage(errors: np.ndarray) -> float:
    """The share of those truths that lie inside the 80% interval."""
    return np.mean((errors[..., 0] >= 0) & (errors[..., -1] <= 0))


def new_chronos(context: int, horizon: int) -> Chronos2Model:
    """Darts' Chronos-2 with its default weights, which trains nothing."""
    return Chronos2Model(
        (1, context),
        horizon,
        likelihood=QuantileRegression(DECILES.tolist()),
        pl_trainer_kwargs={"devices": 1, "enable_progress_bar": False},
    )


def new_forecaster(name: str, arguments: dict[str, Any]) -> Any:
    """One of ours, for deciles."""
    arguments = accepted(name, {"random_state": 0, **arguments})
    return forecaster_class(name)(quantiles=DECILES.tolist(), verbose=False, **arguments)


def trial_options(description: str | None, *peers: str) -> argparse.ArgumentParser:
    """The options of every trial."""
    parser = command_line(description, "AutoEnsemble", *peers)
    parser.add_argument("folder", type=Path, help="the files that docs/benchmarks.md lists")
    parser.add_argument("--seed", type=int, default=0, help="choose settings on another than 0")
    parser.add_argument("--set", type=ast.literal_eval, default={}, help="arguments, as a dict")
    return parser


def label(name: str, arguments: dict[str, Any]) -> str:
    """A model's name in a table, with the arguments that depart from its defaults."""
    return name + "".join(f", {key}={value}" for key, value in arguments.items())


def run_trial(stem: str, options: argparse.Namespace, scores: Callable[[str], dict]) -> None:
    """Score each of the models, keep the rows, and print all that are kept."""
    cells = Cells(options.results / f"{stem}.csv", ["model", "seed"])
    for name in options.models:
        cells.add({"model": label(name, options.set), "seed": options.seed, **scores(name)})
    page = Page(stem, options.results)
    for seed, rows in cells.read().groupby("seed"):
        page.show(
            f"Scaled quantile loss, seed {seed}", rows.drop(columns="seed").set_index("model")
        )
