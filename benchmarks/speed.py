"""Time each model beside its fastest peer, through the public API, on the device at hand."""

import copy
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

from .common import GPU, command_line, machine, now, seconds, show
from .peers import ONE_COLUMN, InDarts, Size, our_forecaster, peers

Times = dict[str, float]
# Steps of warm-up, steps in a block, and blocks.
PLAN, HEAVY_PLAN = ((5, 25, 2), (3, 3, 2)) if GPU else ((3, 3, 4), (1, 1, 2))
# The peers' results in the work at hand. EMAformer and RoPETransformer have the same peer.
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

    def __init__(self, warm_up: int, block: int) -> None:
        self.warm_up, self.block = warm_up, block
        self.marks: list[float] = []

    def __deepcopy__(self, memo: dict) -> "Stopwatch":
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


def best_peer(name: str, size: Size, measure: Callable[[Any], Any], trial: Any = None) -> Any:
    """The least that `measure` gives for a peer. With a shorter `trial`, only its winner runs."""
    rivals = peers(name, size)
    if (key := rivals[0].name) not in MEASURED:
        if trial and len(rivals) > 1:
            rivals = [min(rivals, key=trial)]
        MEASURED[key] = np.min([measure(rival) for rival in rivals], 0)
    return MEASURED[key]


def race(name: str, size: Size, time: Callable[[Any], float], trial: Any = None) -> Times:
    """Our time and the faster peer's."""
    return {
        "ours": time(InDarts(name, size, ours=True)),
        "peer": best_peer(name, size, time, trial),
    }


def step(name: str, scale: float) -> Times:
    """A training step at the standard size; also against the peer in bf16, where that runs."""
    time = partial(step_time, series=data(name)[:8640], plan=PLAN)
    runners = [InDarts(name, Size(), ours=True), *peers(name, Size())]
    # Rounds alternate, so that a noisy spell hits all alike.
    ours, *others = np.min([[time(runner) for runner in runners] for _ in range(2)], 0)
    halved = []
    for peer in runners[1:]:
        try:
            halved.append(time(peer, precision="bf16-mixed"))
        except (RuntimeError, TypeError, NotImplementedError):
            continue  # Their FFTs refuse bfloat16.
    return {"ours": ours, "peer": min(others), "peer in bf16": min(halved, default=np.nan)}


def compiled(name: str, scale: float) -> Times:
    """The same step, compiled and warm."""
    time = partial(step_time, series=data(name)[:8640], plan=PLAN)
    ours = time(InDarts(name, Size(), ours=True, extra={"torch_compile": True}))
    return {"ours": ours, "peer": best_peer(name, Size(), time)}


def fit(name: str, scale: float) -> Times:
    """Ten epochs with validation, warm-up included. One epoch decides which peer is faster."""
    steps, windows = max(round(264 * scale), 1), round(2785 * scale)
    series = data(name)
    train, validation = series[8640 - 191 - 32 * steps : 8640], series[8544 : 8735 + windows]

    def time(runner: Any, epochs: int = 10) -> float:
        return seconds(lambda: runner.fit([train], epochs, steps, validation))

    return race(name, Size(), time, trial=partial(time, epochs=1))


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

    ours, peer = measure(InDarts(name, size, ours=True)), best_peer(name, size, measure)
    return {"ours": ours[0], "peer": peer[0], "memory, % of the peer's": 100 * ours[1] / peer[1]}


def _inference(name: str, call: Callable[[Any], Callable], repeats: int) -> Times:
    def time(runner: Any) -> float:
        runner.fit([data(name)[:1000]], 1, 1)
        return seconds(call(runner), repeats)

    return race(name, Size(), time)


def backtest(name: str, scale: float, last_points_only: bool = False) -> Times:
    """2,785 origins."""
    origins = round(2785 * scale)
    return _inference(name, lambda r: r.backtester(data(name), origins, last_points_only), 2)


def predict(name: str, scale: float) -> Times:
    """One series, warm."""
    return _inference(name, lambda runner: runner.predictor([data(name)[:1000]]), 100)


def many(name: str, scale: float) -> Times:
    """10,000 univariate series."""
    column = data(name)["OT"]
    series = [column[i : i + 200] for i in range(round(10_000 * scale))]

    def time(runner: Any) -> float:
        runner.fit([column[:1000]], 1, 1)
        return seconds(runner.predictor(series))

    # Used directly, that peer takes only as many series as it trained on.
    if name == "ITransformer":
        return {key: time(InDarts(name, Size(), key == "ours")) for key in ("ours", "peer")}
    return race(name, Size(), time)


def sktime_fit(name: str, scale: float) -> Times:
    """An epoch through sktime, with our Darts model as the peer."""
    steps = max(round(264 * scale), 1)
    series = data(name)[: 191 + 32 * steps]
    ours = partial(our_forecaster(name, Size()).fit, series.to_dataframe())
    peer = partial(InDarts(name, Size(), ours=True).fit, [series], 1, steps)
    best = np.min([[seconds(ours), seconds(peer)] for _ in range(3)], 0)
    return {"ours": best[0], "peer": best[1]}


def update_predict(name: str, scale: float) -> Times:
    """400 cutoffs without refitting, against the loop that sktime forecasters inherit."""
    y, cutoffs = data(name).to_dataframe(), 400
    forecaster = our_forecaster(name, Size()).fit(y[800:1000])
    cv = ExpandingWindowSplitter(fh=np.arange(1, 97), initial_window=1)
    new = y[1000 : 1096 + cutoffs]
    ours = seconds(lambda: forecaster.update_predict(new, cv, update_params=False), 5)
    loop = partial(BaseForecaster._predict_moving_cutoff, copy.deepcopy(forecaster))
    return {"ours": ours, "peer": seconds(lambda: loop(new, cv, update_params=False))}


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
    parser = command_line(__doc__)
    usual = [work for work in WORK if GPU or work != "compiled"]
    parser.add_argument("--work", nargs="+", default=usual, choices=list(WORK))
    parser.add_argument(
        "--scale",
        type=float,
        default=1.0,
        help="share of the windows, origins, series and compute-bound batch, for both sides",
    )
    options = parser.parse_args()
    print(machine())
    ratios = {}
    for work in options.work:
        MEASURED.clear()
        table = pd.DataFrame({name: WORK[work](name, options.scale) for name in options.models}).T
        ratios[work] = table["peer"] / table["ours"]
        table[[column for column in table if "memory" not in column]] *= 1000
        show(f"{work}, in ms", table.assign(ratio=ratios[work]).rename_axis("model"), digits=2)
    show("The peer's time over ours", pd.DataFrame(ratios).T.rename_axis("work"), digits=1)


if __name__ == "__main__":
    main()
