"""How time and memory grow with the rows, the series and the context."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
import pandas as pd
import torch
from darts import TimeSeries
from darts.datasets import TaxiNewYorkDataset

from ts_plugins import networks
from ts_plugins.networks.layers.ema import GatedEMA
from ts_plugins.sktime import PatchTSTForecaster

from .common import GPU, Page, build, command_line, linear_start, seconds

DATA = {
    **{f"{rows:,} rows": (1, rows) for rows in (10**4, 10**5, 10**6)},
    **{f"{count:,} series": (count, 100) for count in (100, 1000, 10_000)},
}


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _one_size(count: int, rows: int) -> dict[str, float]:
    """An epoch and a backtest from every origin. Series have half to 1.5 times `rows`."""
    rng = np.random.default_rng(0)
    lengths = [rows] if count == 1 else rng.integers(rows // 2, rows * 3 // 2, count)
    series = [TimeSeries.from_values(np.sin(np.arange(n)) + rng.normal(size=n)) for n in lengths]
    panel = pd.concat({i: s.to_dataframe() for i, s in enumerate(series)})
    settings: dict[str, Any] = {"n_epochs": 1, "batch_size": 1024}
    build("PatchTST", 24, 12, **settings).fit(series[0][:50]).predict(1)
    model, before = build("PatchTST", 24, 12, **settings), _peak_megabytes()
    result = {"fit, s": seconds(lambda: model.fit(series))}
    result["fit, MB"] = _peak_megabytes() - before
    result["backtest, s"] = seconds(
        lambda: model.historical_forecasts(series, forecast_horizon=12, retrain=False)
    )
    result["both, MB"] = _peak_megabytes() - before
    forecaster = PatchTSTForecaster(24, 12, verbose=False, **settings)
    result["sktime fit, s"] = seconds(lambda: forecaster.fit(panel))
    result["sktime predict, s"] = seconds(lambda: forecaster.predict([1, 12]))
    return result


def data_size(page: Page, _: list[str]) -> None:
    """Each size runs in a process of its own, so that it has its own peak."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = {label: pool.submit(_one_size, *size).result() for label, size in DATA.items()}
    page.show(
        "PatchTST, L 24, H 12: time, and growth of the peak memory",
        pd.DataFrame(rows).T.rename_axis("data"),
        1,
    )


def context(page: Page, _: list[str]) -> None:
    """A forward and backward pass at L = H, D 64 and a batch of 8."""
    device = "cuda" if GPU else "cpu"

    def cost(name: str, L: int) -> str:
        x = torch.randn(8, L, 1 if name.endswith("former") else 64, device=device)
        if name == "EMA filter":
            layer: Any = GatedEMA(64)
        else:
            cls = getattr(networks, name.split("'")[0])
            layer = cls(networks.Shapes(L, L), cls.config_class(d_model=64, num_encoder_layers=2))
            layer = layer.encoder if "encoder" in name else layer
        layer.to(device)
        saved: dict[int, int] = {}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            layer(x)
        elapsed = seconds(lambda: layer(x).sum().backward(), 3)
        return f"{1000 * elapsed:.1f} ms, {sum(saved.values()) / 2**20:.0f} MB"

    parts = "EMA filter", "Autoformer", "Informer's encoder", "FEDformer"
    table = {f"L {L}": {name: cost(name, L) for name in parts} for L in (96, 512, 1024, 4096)}
    page.show(
        "Time, and memory kept for the backward pass", pd.DataFrame(table).rename_axis("part")
    )


def _long_start() -> dict[str, float]:
    series, before = TaxiNewYorkDataset().load(), _peak_megabytes()
    elapsed = seconds(lambda: linear_start(4096, 96, series))
    return {"seconds": elapsed, "MB": _peak_megabytes() - before}


def start(page: Page, _: list[str]) -> None:
    """Everything that precedes the first training step, at a long context."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        table = pd.DataFrame([pool.submit(_long_start).result()], ["L 4,096, H 96"])
    page.show("The linear start", table.rename_axis("size"), 1)


def default_fit(page: Page, models: list[str]) -> None:
    """10,000 rows of taxi counts, given only the two lengths."""
    series, rows = TaxiNewYorkDataset().load()[:10_000], {}
    for name in models:
        start = time.perf_counter()
        steps = build(name, 96, 24).fit(series).trainer.global_step
        rows[name] = {"seconds": round(time.perf_counter() - start), "steps": steps}
    page.show("A default fit of 10,000 rows, L 96, H 24", pd.DataFrame(rows).T.rename_axis("model"))


TABLES = {"data": data_size, "context": context, "start": start, "default_fit": default_fit}

if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
    options = parser.parse_args()
    page = Page("size", options.results)
    for table in options.tables:
        TABLES[table](page, options.models)
