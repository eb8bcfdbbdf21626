"""The long-horizon protocol of the papers: ETTh1, ETTh2 and Exchange, scored at every origin."""

from typing import Any

import numpy as np
import pandas as pd
from darts import TimeSeries, datasets
from joblib import Parallel, delayed

from .common import (
    Page,
    add_settings,
    backtest,
    build,
    command_line,
    linear_start,
    ridge,
    truth,
)
from .settings import BEST, EMA_ABLATIONS, PUBLISHED

# Where the training, validation and test rows end.
SPLITS = {
    "ETTh1": (datasets.ETTh1Dataset, 8640, 11520, 14400),
    "ETTh2": (datasets.ETTh2Dataset, 8640, 11520, 14400),
    "Exchange": (datasets.ExchangeRateDataset, 5311, 6071, 7588),
}


class Protocol:
    """One data set, standardised by its training rows, at one context and horizon.

    Normal `noise` of that deviation is added to all that a model reads, and not to the truth.
    """

    def __init__(self, data: str, L: int, H: int, validation: bool, noise: float = 0) -> None:
        source, trained, validated, tested = SPLITS[data]
        series = source().load()[:tested]
        rows = series.values()[:trained]
        series = series.with_values((series.values() - rows.mean(0)) / rows.std(0))
        series = series.astype(np.float32)
        self.L, self.H = L, H
        self.scored: TimeSeries = series[:validated] if validation else series
        shape = self.scored.all_values().shape
        self.read = self.scored + noise * np.random.default_rng(0).standard_normal(
            shape, np.float32
        )
        self.train, self.validation = self.read[:trained], self.read[trained - L : validated]
        self.start = trained if validation else validated

    def mse(self, forecasts: np.ndarray) -> float:
        """The mean squared error over all origins, steps and columns."""
        return float(np.mean((forecasts - truth(self.scored, self.start, self.H)) ** 2))

    def score(self, model: Any) -> float:
        """That error for a fitted model."""
        return self.mse(backtest(model, self.read, self.start, self.H))

    def baselines(self) -> dict[str, float]:
        """That error for the forecasts that have no network."""
        return {
            "linear start": self.score(linear_start(self.L, self.H, self.train)),
            "plain ridge": self.mse(
                ridge(self.scored, self.start, self.L, self.H, len(self.train))
            ),
            "last value": self.mse(truth(self.scored, self.start, self.H, lag=1)[:, :1]),
        }

    def fitted(self, name: str, seed: int, **arguments: Any) -> Any:
        """A model with the weights that did best on the validation rows."""
        model = build(name, self.L, self.H, random_state=seed, **arguments)
        return model.fit(self.train, val_series=self.validation)

    def run(self, name: str, seeds: int, **arguments: Any) -> float:
        """The mean error of such models."""
        return float(np.mean([self.score(self.fitted(name, s, **arguments)) for s in range(seeds)]))


def variants(table: str, name: str, best: dict[str, Any] | None) -> dict[str, dict[str, Any]]:
    """The columns of a table, each with a model's arguments."""
    changes = {"ema_embedding": {"ema_embedding": True}} if name != "ITransformer" else {}
    changes = {"unchanged": {}, **(EMA_ABLATIONS if name == "EMAformer" else changes)}
    return {
        "main": {"default": {}, "with linear_skip": {"linear_skip": True}},
        "best": {} if best is None else {"best": best},
        "ema": changes,
        "smoothing": {"period_smoothing": {"period_smoothing": 24}},
    }[table]


def main() -> None:
    parser = command_line(__doc__)
    add_settings(parser)
    parser.add_argument("--data", nargs="+", default=list(SPLITS), choices=list(SPLITS))
    parser.add_argument("--horizons", nargs="+", type=int, default=[96, 192, 336, 720])
    parser.add_argument("--context", type=int, default=96)
    parser.add_argument("--seeds", type=int, default=1)
    tables = ["main", "best", "ema", "smoothing"]
    parser.add_argument("--table", default="main", choices=tables)
    parser.add_argument("--jobs", type=int, default=1, help="fits at a time, which share a GPU")
    options = parser.parse_args()
    page = Page(f"published_{options.table}_{options.context}", options.results)
    L, papers = options.context, options.context == 96 and not options.validation

    def report(data: str, horizon: int | str, table: pd.DataFrame) -> None:
        published = {n: PUBLISHED.get((data, n), {}).get(horizon, np.nan) for n in table.index}
        table = table.assign(published=pd.Series(published)) if papers else table
        page.show(f"{data}, L {L}, H {horizon}: MSE", table.rename_axis("model"))

    for data in options.data:
        results, best = [], BEST.get((data, L), {})
        for H in options.horizons:
            protocol = Protocol(data, L, H, options.validation)
            runs = {
                (name, label): delayed(protocol.run)(name, options.seeds, **arguments | options.set)
                for name in options.models
                for label, arguments in variants(options.table, name, best.get(name)).items()
            }
            errors = Parallel(options.jobs)(runs.values())
            table = pd.Series(errors, pd.MultiIndex.from_tuples(runs)).unstack(sort=False)
            results.append(table.assign(**protocol.baselines()))
            report(data, H, results[-1])
        if len(results) > 1:
            report(data, "mean", sum(results) / len(results))


if __name__ == "__main__":
    main()
