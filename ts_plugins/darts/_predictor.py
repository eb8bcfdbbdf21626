"""Running a fitted model on windows, without Lightning."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..engine import Draw, RollOut, Windows, batch_capacity, explain_out_of_memory
from ..guards import lock_of
from ._datasets import InferenceWindows
from ._forecasts import in_callers_order
from ._module import ForecastModule
from ._seams import Several
from ._trainers import device_of

if TYPE_CHECKING:
    from ._inference import Inference

# CUDA's attention kernels launch fewer than 65,536 sequences.
_MOST_SEQUENCES = 2**15
MEMORY_REMEDY = (
    "Pass a small `batch_size` to `predict`, or in a backtest's `predict_kwargs`, or ask for fewer "
    "steps or samples. The model's own `batch_size` applies only to training."
)


def windows_in_a_pass(module: ForecastModule, device: torch.device) -> int:
    """How many windows the network should be given at once when it needs no gradients."""
    network = module.network
    most = max(_MOST_SEQUENCES // network.architecture.folds, 1)
    return min(batch_capacity(device, network.activations), most)


class Predictor:
    """A fitted Darts model, as the sktime forecasters and `explain` use it."""

    def __init__(self, model: Inference) -> None:
        assert model.model is not None
        self.model, self.module = model, model.model
        self.network, self.objective = self.module.network, self.module.objective
        self.device = device_of(model.trainer_params)
        self.capacity = windows_in_a_pass(self.module, self.device)

    def windows(
        self,
        n: int,
        series: Several,
        past: Several | None,
        future: Several | None,
        origins: Sequence[np.ndarray],
    ) -> InferenceWindows:
        """The windows of `n`-step forecasts that start at these positions of each series."""
        with lock_of(self.model):
            roles = self.model._with_covariates(n, series, past, future)
        return self.model._inference_windows(n, roles, origins)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Within this block the network is ready to forecast, and no other thread uses it."""
        with lock_of(self.model):
            if self.module.device != self.device:
                self.module.to(self.device)
            if self.module.training:
                self.module.eval()
            with torch.inference_mode(), explain_out_of_memory(MEMORY_REMEDY):
                yield

    def batches(
        self, dataset: InferenceWindows, paths: int, capacity: int, verbose: bool = False
    ) -> Iterator[Windows]:
        """The windows, in batches that leave room for them and for this many paths of each."""
        forecast = paths * dataset.reading.lengths.ahead * self.network.shapes.targets
        size = min(capacity, batch_capacity(self.device, dataset.store.window_size + forecast))
        starts = range(0, len(dataset), size)
        shown = verbose and len(starts) > 1
        try:
            for i in tqdm(starts, "Forecasting", unit="batch", delay=1) if shown else starts:
                yield dataset.select(slice(i, i + size)).gather(self.device)
        finally:
            dataset.store.release()

    def map(self, dataset: InferenceWindows, function: Callable[[Windows], Tensor]) -> Tensor:
        """What `function` makes of the windows, joined along the first axis, on the host."""
        with self.running():
            return torch.cat([function(w).cpu() for w in self.batches(dataset, 1, self.capacity)])

    def paths(self, dataset: InferenceWindows, n: int, draw: Draw, count: int = 1) -> np.ndarray:
        """(N, n, columns, count): forecasts, where `draw` turns a chunk's outputs into values."""
        H = self.network.shapes.horizon
        return self.roll(dataset, RollOut(self.module.outputs, draw, H, n, H, count, self.capacity))

    def roll(
        self, dataset: InferenceWindows, roll_out: RollOut, verbose: bool = False
    ) -> np.ndarray:
        """(N, steps, columns, paths), in the columns' order that each series came in."""
        with self.running():
            batches = self.batches(dataset, roll_out.paths, roll_out.capacity, verbose)
            return in_callers_order([roll_out(w).cpu() for w in batches], dataset)
