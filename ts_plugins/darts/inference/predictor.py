"""Running a fitted model on windows, without Lightning."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from darts.models.forecasting.torch_forecasting_model import TorchForecastingModel
from torch import Tensor
from tqdm.auto import tqdm

from ...arguments import Length, check
from ...distributions.paths import QUANTILE_PATHS, Request
from ...engine import Windows, batch_capacity, explain_out_of_memory
from ...fitting import procedure
from ...guards import lock_of
from .._module import ForecastModule
from .._seams import Several, with_covariates
from .._trainers import device_of
from ..data.datasets import InferenceWindows, TrainingWindows
from ..data.query import Query
from ..data.reading import Lengths, Reading, by_role, schema_of
from .forecasts import in_callers_order

MEMORY_REMEDY = (
    "Pass a small `batch_size` to `predict`, or in a backtest's `predict_kwargs`, or ask for fewer "
    "steps or samples. The model's own `batch_size` applies only to training."
)


def _reading(model: TorchForecastingModel, query: Query, n: int, training: bool) -> Reading:
    roles = {"target": query.series, "past": query.past, "future": query.future}
    given = by_role(roles | {"weight": query.weight if training else None})
    return Reading(schema_of(model, given), given, query.origins, Lengths.of(model, n), training)


def inference_windows(model: TorchForecastingModel, query: Query, n: int) -> InferenceWindows:
    """The windows of a query that has all its covariates, for forecasts of `n` steps."""
    check("n", n, Length)
    return InferenceWindows(_reading(model, query, n, training=False), query)


def completed(model: TorchForecastingModel, query: Query, n: int) -> Query:
    """The query with the covariates that the model has stored or generates."""
    with lock_of(model):
        series, past, future = with_covariates(model, n, query.series, query.past, query.future)
    return replace(query, series=series, past=past, future=future)


class Predictor:
    """A fitted single model, as the sktime forecasters and `explain` use it."""

    def __init__(self, model: TorchForecastingModel) -> None:
        self.model = model
        self.module: ForecastModule = model.model
        self.forecaster, self.device = self.module.forecaster, device_of(model.trainer_params)
        self.network, self.objective = self.forecaster.network, self.forecaster.objective
        self.capacity = self.forecaster.capacity(self.device)
        self.has_width = self.objective.has_width

    @property
    def relative_covariates(self) -> np.ndarray:
        """(F,): True for the known covariates that are read against their series' usual value."""
        columns = self.network.normaliser.future.relative.columns
        return (
            np.zeros(self.network.shapes.future, bool) if columns is None else columns.cpu().numpy()
        )

    def windows(self, query: Query, n: int) -> InferenceWindows:
        """The query's windows, for forecasts of `n` steps."""
        return inference_windows(self.model, completed(self.model, query, n), n)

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
        request = Request(self.forecaster, n, self.network.shapes.horizon)
        return self.forecast(dataset, request.points)[..., 0]

    def quantiles(self, dataset: InferenceWindows, n: int, alpha: Sequence[float]) -> np.ndarray:
        """(N, n, C, alpha): quantiles of any level, at any step."""
        H = self.network.shapes.horizon
        paths = 1 if self.objective.has_quantiles and n <= H else QUANTILE_PATHS
        request = Request(self.forecaster, n, H, paths)
        return self.forecast(dataset, partial(request.quantiles, alpha=list(alpha)), paths)

    def outline(self, dataset: InferenceWindows, n: int, spread: bool) -> Tensor:
        """(N, n, C, 1 + Q): the point and, with `spread`, the quantiles, in the fitted order."""
        H = self.network.shapes.horizon
        paths = QUANTILE_PATHS if spread and n > H else 1
        request = Request(self.forecaster, n, H, paths)
        return self.map(dataset, request.outline if spread else request.points, paths)

    def scored(self, query: Query, by_change: bool = False) -> TrainingWindows:
        """The query's windows with their truths, read as a fit would read them."""
        reading = _reading(self.model, completed(self.model, query, 1), 0, training=True)
        dataset = TrainingWindows(reading)
        with lock_of(self.model):
            procedure.prepare(self.module.cpu().network, dataset.store, by_change)
        return dataset

    def learn_from(
        self, series: Several, past: Several | None, future: Several | None, new: Sequence[int]
    ) -> None:
        """Recalibrate the intervals on the errors in the last `new` rows of each series."""
        H = self.network.shapes.horizon
        windows = self.scored(Query.of_new_rows(series, past, future, new, H)).windows
        self.module.to(self.device)
        losses = self.forecaster.width_losses(windows.to_validate().batches(self.capacity))
        self.objective.calibrate(losses, float(np.mean(new)) / H, forget=False)
