"""What the benchmarks share."""

import argparse
import ast
import logging
import os
import platform
import shlex
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from darts import TimeSeries
from darts.utils.missing_values import fill_missing_values
from numpy.lib.stride_tricks import sliding_window_view

import ts_plugins.darts
import ts_plugins.sktime

MODELS = [
    "EMAformer",
    "Autoformer",
    "RoPETransformer",
    "PatchTST",
    "Informer",
    "FEDformer",
    "ITransformer",
]
OTHERS = ["SeasonalAttention", "PretrainedTransformer"]
GPU = torch.cuda.is_available()
RESULTS = Path(__file__).parent / "results"


def command_line(description: str | None, *others: str) -> argparse.ArgumentParser:
    """A parser with `--models` and `--results`. It also silences the peers' logs."""
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=description)
    names = [*MODELS, *OTHERS, *others]
    parser.add_argument("--models", nargs="*", default=MODELS, choices=names)
    parser.add_argument("--results", type=Path, default=RESULTS, help="where tables are written")
    return parser


def add_settings(parser: argparse.ArgumentParser) -> None:
    """Options for choosing settings without looking at the test data."""
    parser.add_argument("--validation", action="store_true", help="score on validation data")
    parser.add_argument(
        "--set", type=ast.literal_eval, default={}, help="other arguments, as a Python dict"
    )


def linear_start(L: int, H: int, series: TimeSeries) -> Any:
    """The closed-form forecast that `linear_skip` starts from, with no network."""
    model = build("ITransformer", L, H, n_epochs=0, linear_skip=True, loss="mse").fit(series)
    model.model.network.gain.data.zero_()
    return model


def ridge(series: TimeSeries, start: int, L: int, H: int, trained: int = 0) -> np.ndarray:
    """Like `backtest`, for a plain ridge regression on mean-centred windows with the gaps filled.

    It is fitted to the first `trained` rows, or else to those before `start`, with the penalty that
    suits the newest fifth of them.
    """
    windows = sliding_window_view(fill_missing_values(series).values(), L + H, axis=0).astype(float)
    means = windows[..., :L].mean(-1, keepdims=True)
    x, y = np.split(windows - means, [L], axis=-1)

    def solve(stop: int, penalties: np.ndarray) -> list[np.ndarray]:
        contexts, targets = x[:stop].reshape(-1, L), y[:stop].reshape(-1, H)
        gram, moment = contexts.T @ contexts, contexts.T @ targets
        return [np.linalg.solve(gram + p * gram.trace() / L * np.eye(L), moment) for p in penalties]

    n = (trained or start) - L - H + 1
    newest = slice(n - max(round(n / 5), 1), n)
    older = newest.start - H + 1 if newest.start >= 2 * (H - 1) else newest.start
    penalties = np.logspace(-8, 2, 21)
    contexts, targets = x[newest].reshape(-1, L), y[newest].reshape(-1, H)
    errors = [np.square(contexts @ weights - targets).sum() for weights in solve(older, penalties)]
    (weights,) = solve(n, penalties[[np.argmin(errors)]])
    return (x[start - L :] @ weights + means[start - L :]).transpose(0, 2, 1)


def model_class(name: str) -> Any:
    """One of our Darts models."""
    return getattr(ts_plugins.darts, f"{name}Model")


def forecaster_class(name: str) -> Any:
    """One of our sktime forecasters."""
    return getattr(ts_plugins.sktime, f"{name}Forecaster")


def accepted(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of the arguments that this model has."""
    every = {f.name for other in MODELS for f in fields(model_class(other))}
    others = every - {f.name for f in fields(model_class(name))}
    return {key: value for key, value in arguments.items() if key not in others}


def build(name: str, L: int, H: int, **arguments: Any) -> Any:
    """One of our Darts models, on one device and without a progress bar."""
    trainer = {"devices": 1, "enable_progress_bar": False, **arguments.pop("pl_trainer_kwargs", {})}
    arguments = accepted(name, {"random_state": 0, **arguments})
    return model_class(name)(L, H, pl_trainer_kwargs=trainer, **arguments)


def now() -> float:
    """The time, once the device has finished its work."""
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The shortest of several runs, which other jobs disturbed least. Slow work runs once."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < 3:
        start = now()
        work()
        times.append(now() - start)
    return min(times)


def least(runners: list[Any], time: Callable[[Any], Any], patience: float) -> np.ndarray:
    """Each runner's least time in five rounds, or in those that start within `patience` seconds.

    The runners take turns, so that a noisy spell hits all alike.
    """
    start, rounds = now(), []
    while len(rounds) < 5 and now() - start < patience:
        rounds.append([time(runner) for runner in runners])
    return np.min(rounds, 0)


def backtest(model: Any, series: TimeSeries, start: int, H: int, **arguments: Any) -> np.ndarray:
    """(origins, H, columns): forecasts from every position from `start` on, without refitting."""
    forecasts = model.historical_forecasts(
        series,
        start=start,
        start_format="position",
        forecast_horizon=H,
        retrain=False,
        last_points_only=False,
        show_warnings=False,
        **arguments,
    )
    return np.stack([forecast.values(copy=False) for forecast in forecasts])


def truth(series: TimeSeries, start: int, H: int, stride: int = 1, lag: int = 0) -> np.ndarray:
    """What `backtest` should have said, or the values `lag` steps before that."""
    origins = np.arange(start, len(series) - H + 1, stride)
    return series.values(copy=False)[origins[:, None] + np.arange(H) - lag]


class Cells:
    """Results that are written to a CSV file as they come. A new run replaces a cell's last."""

    def __init__(self, path: Path, keys: list[str]) -> None:
        self.path, self.keys = path, keys
        path.parent.mkdir(parents=True, exist_ok=True)

    def read(self) -> pd.DataFrame:
        """A row for each cell."""
        return pd.read_csv(self.path) if self.path.exists() else pd.DataFrame(columns=self.keys)

    def has(self, **keys: Any) -> bool:
        """Whether some cell has these keys."""
        return (self.read()[list(keys)] == pd.Series(keys)).all(axis=1).any()

    def add(self, cell: dict[str, Any]) -> None:
        """Store a cell."""
        table = pd.DataFrame([*self.read().to_dict("records"), cell])
        table = table.drop_duplicates(self.keys, keep="last")
        table.to_csv(self.path, index=False, float_format="%.5g")


def machine() -> str:
    """The hardware and the versions behind a figure."""
    device = f"{platform.machine()} CPU, {os.cpu_count()} cores, {torch.get_num_threads()} threads"
    packages = ("torch", "darts", "sktime", "neuralforecast")
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    return f"{torch.cuda.get_device_name() if GPU else device}; {versions}"


class Page:
    """Markdown tables, printed and kept in a file under their command and their hardware."""

    def __init__(self, name: str, folder: Path) -> None:
        words = [Path(word).name if os.sep in word else word for word in sys.argv[1:]]
        command = shlex.join(["python", "-m", f"benchmarks.{Path(sys.argv[0]).stem}", *words])
        self.path, self.text = folder / f"{name}.md", ""
        folder.mkdir(parents=True, exist_ok=True)
        self._add(f"    {command}\n\n{machine()}\n")

    def _add(self, text: str) -> None:
        print(text, end="", flush=True)
        self.text += text

    def show(self, title: str, table: pd.DataFrame, digits: int = 3) -> None:
        """Add a table."""

        def cell(value: Any) -> str:
            if isinstance(value, float):
                return "" if np.isnan(value) else f"{value:.{digits}f}"
            return str(value)

        table = table.reset_index()
        rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy(object)]
        self._add(f"\n## {title}\n\n" + "".join(f"| {' | '.join(map(cell, r))} |\n" for r in rows))
        self.path.write_text(self.text)
