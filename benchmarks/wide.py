"""Work that the speed table does not cover, beside the same peer in Darts."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from darts import TimeSeries
from darts.metrics import mae
from darts.utils.likelihood_models.torch import QuantileRegression
from darts.utils.missing_values import fill_missing_values
from sktime.forecasting.model_evaluation import evaluate
from sktime.split import ExpandingWindowSplitter

from .common import Page, command_line, least, seconds
from .peers import ONE_COLUMN, InDarts, Size, our_forecaster, peers

SIZE = Size(L=48, H=24)
EVALUATE, PANEL = "sktime evaluate, 2 folds", "sktime panel of 100, fit and predict"


def noisy(rows: int, columns: int = 1, seed: int = 0) -> TimeSeries:
    """A daily season in hourly data."""
    noise = np.random.default_rng(seed).normal(size=(rows, columns))
    values = np.sin(np.arange(rows)[:, None] * 2 * np.pi / 24) + 0.3 * noise
    return TimeSeries(pd.date_range("2000", periods=rows, freq="h"), values.astype(np.float32))


def cases(name: str, ours: bool) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Each piece of work. The peer has its gaps filled."""

    def fitted(series: list[TimeSeries], steps: int, epochs: int = 1, **extra: Any) -> Any:
        runner = InDarts(name if ours else peers(name, SIZE)[0].name, SIZE, ours, extra)
        runner.fit(series, epochs, steps)
        return runner.model

    y, long, many = noisy(1000), noisy(10**6), [noisy(80, seed=i) for i in range(3000)]
    gappy = y.map(lambda x: np.where(x > 1.3, np.nan, x))
    quantiles = {"likelihood": QuantileRegression([0.1, 0.5, 0.9])}
    folds = {"start": 900, "stride": 50, "forecast_horizon": 24, "metric": mae}
    calendar = {"add_encoders": {"cyclic": {"future": ["hour", "dayofweek"]}}}
    yield "fit, 100 rows, 1 step", lambda: fitted([y[:100]], 1)
    yield "fit, 100 rows, 20 epochs", lambda: fitted([y[:100]], 1, 20)
    yield "fit, a million rows, 100 steps", lambda: fitted([long], 100)
    if name not in ONE_COLUMN:
        yield "fit, 321 columns, 2 steps", lambda: fitted([noisy(140, 321)], 2)
    yield "fit, 3,000 short series, 100 steps", lambda: fitted(many, 100)
    yield "fit with gaps", lambda: fitted([gappy if ours else fill_missing_values(gappy)], 29)
    yield "fit with quantiles", lambda: fitted([y], 29, **quantiles)
    if name in ONE_COLUMN:  # The other peers take no future covariates.
        yield "fit with covariates", lambda: fitted([y], 29, **calendar)
    point, uncertain = fitted([y], 29), fitted([y], 1, **quantiles)
    yield "predict, 3,000 series", lambda: point.predict(24, many)
    yield "predict, 10 chunks", lambda: point.predict(240)
    yield "predict, 500 sample paths of 2 chunks", lambda: uncertain.predict(48, num_samples=500)
    yield "retraining backtest, 2 folds", lambda: point.backtest(y, **folds)
    rows = pd.concat(dict(enumerate(s.to_dataframe() for s in many[:100])), names=["id", "time"])
    if ours:
        cv = ExpandingWindowSplitter(range(1, 25), initial_window=900, step_length=50)
        forecaster = our_forecaster(name, SIZE)
        yield EVALUATE, lambda: evaluate(forecaster, cv, y.to_dataframe(), error_score="raise")
        yield PANEL, lambda: forecaster.fit(rows).predict(range(1, 25))
    else:  # sktime has none of these peers, so they do the same work in Darts.
        yield EVALUATE, lambda: point.backtest(y, **folds)

        def from_panel() -> Any:
            series = TimeSeries.from_group_dataframe(
                rows.reset_index(), "id", "time", drop_group_cols="id"
            )
            return fitted(series, 29).predict(24, series)

        yield PANEL, from_panel
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.pt"))
        yield "save and load", lambda: (point.save(path), type(point).load(path))
    code = "import ts_plugins.darts" if ours else "from darts.models import NeuralForecastModel"
    yield "import", lambda: subprocess.run([sys.executable, "-c", code], check=True)


def ratio(ours: Callable[[], Any], peer: Callable[[], Any]) -> float:
    """The peer's least time over ours."""
    times = least([ours, peer], seconds, patience=3)
    return times[1] / times[0]


def main() -> None:
    options = command_line(__doc__).parse_args()
    page = Page("wide", options.results)
    ratios = {}
    for name in options.models:
        pairs = zip(cases(name, ours=True), cases(name, ours=False), strict=True)
        ratios[name] = {label: ratio(ours, peer) for (label, ours), (_, peer) in pairs}
    page.show("The peer's time over ours", pd.DataFrame(ratios).rename_axis("work"), 1)


if __name__ == "__main__":
    main()
