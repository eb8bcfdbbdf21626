"""Time each model beside its fastest peer, through the public API, on the device at hand."""

import gc
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from darts import TimeSeries
from darts.datasets import ETTh1Dataset
from sktime.forecasting.base import BaseForecaster
from sktime.split import ExpandingWindowSplitter

from .common import GPU, Page, command_line, least, now, seconds
from .peers import ONE_COLUMN, InDarts, Size, our_forecaster, peers

Times = dict[str, float]
# Steps of warm-up, steps in a block, and blocks.
PLAN, HEAVY_PLAN = ((5, 25, 2), (4, 3, 2)) if GPU else ((3, 3, 4), (1, 1, 2))
PATIENCE = 30
# EMAformer and RoPETransformer have the same peer. Where it takes minutes, it runs once.
MEASURED: dict[str, Any] = {}


@cache
def data(name: str) -> TimeSeries:
    """ETTh1 in float32, standardised for the peers' sake."""
    series = ETTh1Dataset().load()
    values = series.values()
    series = series.with_values((values - values.mean(0)) / values.std(0)).astype(np.float32)
    return series["OT"] if name in ONE_COLUMN else series


class Stopwatch(pl.Callback):
    """Times blocks of steps after a warm-up, with everything that happens between the steps."""

    allows_replay = True

    def __init__(self, warm_up: int, block: int) -> None:
        self.warm_up, self.block = warm_up, block
        self.marks: list[float] = []

    def __deepcopy__(self, memo: dict) -> Stopwatch:
        return self  # neuralforecast copies its models.

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        done = trainer.global_step - self.warm_up
        if done >= 0 and done % self.block == 0:
            self.marks.append(now())


def step_time(runner: Any, series: TimeSeries, plan: tuple[int, int, int], **trainer: Any) -> float:
    """Seconds a step, in the fastest block of a plan of (warm-up, block length, blocks)."""
    warm_up, block, blocks = plan
    watch = Stopwatch(warm_up, block)
    runner.fit([series], 1, warm_up + block * blocks, callbacks=[watch], **trainer)
    return np.diff(watch.marks).min() / block


def rivals(name: str, size: Size, **extra: Any) -> list[Any]:
    """Our model, then its peers."""
    return [InDarts(name, size, ours=True, extra=extra), *peers(name, size)]


def race(runners: list[Any], time: Callable[[Any], Any]) -> Times:
    """Our time, and the faster peer's."""
    if (key := getattr(runners[1], "name", "")) in MEASURED:
        return {"ours": least(runners[:1], time, PATIENCE)[0], "peer": MEASURED[key]}
    start, (ours, *others) = now(), least(runners, time, PATIENCE)
    peer = np.min(others, 0)
    if key == "Transformer" and now() - start > 2 * PATIENCE:
        MEASURED[key] = peer
    return {"ours": ours, "peer": peer}


def step(name: str, scale: float) -> Times:
    """A training step at the standard size; also against the peer in bf16, where that runs."""
    time = partial(step_time, series=data(name)[:8640], plan=PLAN)
    times, halved = race(rivals(name, Size()), time), []
    for peer in peers(name, Size()):
        try:
            halved.append(time(peer, precision="bf16-mixed"))
        except RuntimeError, TypeError, NotImplementedError:
            continue  # Their FFTs refuse bfloat16.
    return {**times, "peer in bf16": min(halved, default=np.nan)}


def compile_step(name: str) -> None:
    """Fill the compiler's cache on disk, so that `compiled` starts sooner."""
    step_time(InDarts(name, Size(), True, {"torch_compile": True}), data(name)[:8640], PLAN)


def compiled(name: str, scale: float) -> Times:
    """The same step, compiled and warm."""
    time = partial(step_time, series=data(name)[:8640], plan=PLAN)
    return race(rivals(name, Size(), torch_compile=True), time)


def fit(name: str, scale: float) -> Times:
    """Ten epochs with validation, warm-up included. One epoch decides which peer is faster."""
    steps, windows = max(round(264 * scale), 1), round(2785 * scale)
    series = data(name)
    train, validation = series[8640 - 191 - 32 * steps : 8640], series[8544 : 8735 + windows]

    def time(runner: Any, epochs: int = 10) -> float:
        return seconds(lambda: runner.fit([train], epochs, steps, validation))

    ours, *others = rivals(name, Size())
    faster = min(others, key=partial(time, epochs=1)) if len(others) > 1 else others[0]
    return race([ours, faster], time)


def heavy(name: str, scale: float) -> Times:
    """A compute-bound step, and on a GPU its peak memory."""
    batch, series = max(round(32 * scale), 1), data(name)[:8640]
    size = Size(720, 720, 512, 2048, batch)
    if name == "PatchTST":
        size = Size(L=336, batch=batch)
        columns = [np.roll(series.values()[:2000, i % 7], i) for i in range(321)]
        series = TimeSeries(series.time_index[:2000], np.stack(columns, 1))

    def measure(runner: Any) -> tuple[float, float]:
        if not GPU:
            return step_time(runner, series, HEAVY_PLAN), np.nan
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        return step_time(runner, series, HEAVY_PLAN), torch.cuda.max_memory_allocated() - held

    ours, peer = race(rivals(name, size), measure).values()
    return {"ours": ours[0], "peer": peer[0], "memory, % of the peer's": 100 * ours[1] / peer[1]}


def _inference(
    runners: list[Any], series: TimeSeries, call: Callable[[Any], Callable], repeats: int = 1
) -> Times:
    for runner in runners:
        runner.fit([series[:1000]], 1, 1)
    return race(runners, lambda runner: seconds(call(runner), repeats))


def backtest(name: str, scale: float, last_points_only: bool = False) -> Times:
    """2,785 origins."""
    y, origins = data(name), round(2785 * scale)
    return _inference(rivals(name, Size()), y, lambda r: r.backtester(y, origins, last_points_only))


def predict(name: str, scale: float) -> Times:
    """One series, warm."""
    y = data(name)[:1000]
    return _inference(rivals(name, Size()), y, lambda runner: runner.predictor([y]), 20)


def many(name: str, scale: float) -> Times:
    """10,000 univariate series."""
    column, runners = data(name)["OT"], rivals(name, Size())
    series = [column[i : i + 200] for i in range(round(10_000 * scale))]
    if name == "ITransformer":  # Used directly, that peer takes only the series it trained on.
        runners.pop()
    return _inference(runners, column, lambda runner: runner.predictor(series))


def sktime_fit(name: str, scale: float) -> Times:
    """An epoch through sktime, with our Darts model as the peer."""
    steps = max(round(264 * scale), 1)
    series = data(name)[: 191 + 32 * steps]
    ours = partial(our_forecaster(name, Size()).fit, series.to_dataframe())
    peer = partial(InDarts(name, Size(), ours=True).fit, [series], 1, steps)
    return race([ours, peer], seconds)


def update_predict(name: str, scale: float) -> Times:
    """400 cutoffs without refitting, against the loop that sktime forecasters inherit."""
    y, cutoffs = data(name).to_dataframe(), 400
    forecaster = our_forecaster(name, Size()).fit(y[800:1000])
    cv = ExpandingWindowSplitter(fh=np.arange(1, 97), initial_window=1)
    new = y[1000 : 1096 + cutoffs]

    def loop() -> None:
        BaseForecaster._predict_moving_cutoff(forecaster, new, cv, update_params=False)

    ours = partial(forecaster.update_predict, new, cv, update_params=False)
    return race([ours, loop], partial(seconds, repeats=5))


WORK: dict[str, Callable[[str, float], Times]] = {
    "step": step,
    "compiled": compiled,
    "fit": fit,
    "heavy": heavy,
    "backtest": backtest,
    "last_points": partial(backtest, last_points_only=True),
    "predict": predict,
    "many": many,
    "sktime_fit": sktime_fit,
    "update_predict": update_predict,
}


def main() -> None:
    global PATIENCE
    parser = command_line(__doc__)
    usual = [work for work in WORK if GPU or work != "compiled"]
    parser.add_argument("--work", nargs="+", default=usual, choices=list(WORK))
    parser.add_argument(
        "--scale",
        type=float,
        default=1.0,
        help="share of the windows, origins, series and compute-bound batch, for both sides",
    )
    parser.add_argument("--patience", type=float, default=PATIENCE, help="seconds for repeats")
    options = parser.parse_args()
    PATIENCE = options.patience
    page = Page("speed", options.results)
    ratios = {}
    for work in options.work:
        MEASURED.clear()
        table = pd.DataFrame({name: WORK[work](name, options.scale) for name in options.models}).T
        ratios[work] = table["peer"] / table["ours"]
        table[[column for column in table if "memory" not in column]] *= 1000
        page.show(f"{work}, in ms", table.assign(ratio=ratios[work]).rename_axis("model"), digits=2)
    page.show("The peer's time over ours", pd.DataFrame(ratios).T.rename_axis("work"), digits=1)


if __name__ == "__main__":
    main()
