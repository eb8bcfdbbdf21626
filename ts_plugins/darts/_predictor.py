"""Running a fitted model on windows, without Lightning."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..engine import Windows, batch_capacity, explain_out_of_memory
from ..fitting import start
from ..fitting.holdout import MOST_VALIDATION_WINDOWS
from ..guards import lock_of
from ._calibration import width_losses
from ._datasets import InferenceWindows, TrainingWindows
from ._forecasts import in_callers_order
from ._module import ForecastModule
from ._paths import QUANTILE_PATHS, Request
from ._query import Query
from ._reading import Lengths, Reading, by_role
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
        self.has_width = self.objective.has_width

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

    def map(
        self, dataset: InferenceWindows, function: Callable[[Windows], Tensor], paths: int = 1
    ) -> Tensor:
        """What `function` makes of the windows, joined along the first axis, on the host."""
        with self.running():
            batches = self.batches(dataset, paths, self.capacity)
            return torch.cat([function(w).cpu() for w in batches])

    def forecast(
        self,
        dataset: InferenceWindows,
        function: Callable[[Windows], Tensor],
        paths: int = 1,
        capacity: int | None = None,
        verbose: bool = False,
    ) -> np.ndarray:
        """The (N, n, columns, ...) forecasts that `function` makes, each in its series' order."""
        with self.running():
            batches = self.batches(dataset, paths, capacity or self.capacity, verbose)
            return in_callers_order([function(w).cpu() for w in batches], dataset)

    def points(self, dataset: InferenceWindows, n: int) -> np.ndarray:
        """(N, n, C): the point forecasts."""
        request = Request(self.module, n, self.network.shapes.horizon)
        return self.forecast(dataset, request.points)[..., 0]

    def quantiles(self, dataset: InferenceWindows, n: int, alpha: Sequence[float]) -> np.ndarray:
        """(N, n, C, alpha): quantiles of any level, at any step."""
        H = self.network.shapes.horizon
        paths = 1 if self.objective.has_quantiles and n <= H else QUANTILE_PATHS
        request = Request(self.module, n, H, paths)
        return self.forecast(dataset, partial(request.quantiles, alpha=list(alpha)), paths)

    def outline(self, dataset: InferenceWindows, n: int, spread: bool) -> Tensor:
        """(N, n, C, 1 + Q): the point and, with `spread`, the quantiles, in the fitted order."""
        H = self.network.shapes.horizon
        paths = QUANTILE_PATHS if spread and n > H else 1
        request = Request(self.module, n, H, paths)
        return self.map(dataset, request.outline if spread else request.points, paths)

    def scored(self, query: Query, by_change: bool = False) -> TrainingWindows:
        """The query's windows with their truths, read as a fit would read them."""
        roles = self.model._with_covariates(1, query.series, query.past, query.future)
        schema, given = self.module.schema, by_role(roles | {"weight": query.weight})
        assert schema is not None
        reading = Reading(schema, given, query.origins, Lengths.of(self.model), training=True)
        dataset = TrainingWindows(reading)
        with lock_of(self.model):
            start.prepare(self.module.cpu().network, dataset.store, schema.most_outliers, by_change)
        return dataset

    def learn_from(
        self, series: Several, past: Several | None, future: Several | None, new: Sequence[int]
    ) -> None:
        """Recalibrate the intervals on the errors in the last `new` rows of each series."""
        H = self.network.shapes.horizon
        windows = self.scored(Query.of_new_rows(series, past, future, new, H)).windows
        batches = windows.at_most(MOST_VALIDATION_WINDOWS).batches(self.capacity)
        losses = width_losses(self.module.to(self.device), batches)
        self.objective.calibrate(losses, float(np.mean(new)) / H, forget=False)
