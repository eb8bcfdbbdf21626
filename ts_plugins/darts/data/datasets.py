"""Darts datasets whose batches are only window numbers."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pytorch_lightning as pl
import torch
from darts.utils.data import TorchInferenceDataset, TorchTrainingDataset
from darts.utils.data.torch_datasets.utils import TorchInferenceSample, TorchTrainingSample
from torch.utils.data import DataLoader

from ...distributions import dependence
from ...engine import Selection, Windows
from ...fitting import linear_start
from ...fitting.split import cutoff
from ...fitting.windows import Sample, WindowSet, draw, sample_size, validation_size
from ...networks import Shapes
from .. import _seams
from .query import Query
from .reading import Reading, time_at
from .table import store_of


def from_stock(batch: Any) -> Windows:
    """One of Darts' own batches, or its module input, as windows."""

    def along_time(first: str, second: str) -> Any:
        parts = [x for name in (first, second) if (x := getattr(batch, name, None)) is not None]
        return torch.cat(parts, 1) if parts else None

    return Windows(
        batch.past_target,
        along_time("past_covariates", "future_past_covariates"),
        along_time("historic_future_covariates", "future_covariates"),
        batch.static_covariates,
        future_target=getattr(batch, "future_target", None),
        weight=getattr(batch, "sample_weight", None),
    )


def sample_of(dataset: TorchTrainingDataset, shapes: Shapes) -> Sample:
    """A bounded sample of a custom dataset, read as one series with its newest windows first."""
    places = draw(len(dataset), sample_size(shapes, linear_start.WINDOWS))
    windows = from_stock(_seams.stack([dataset[int(i)] for i in places]))
    newest = np.arange(len(places))[::-1] >= cutoff(np.zeros((len(places), 1)))
    return Sample.of(windows, ~newest, newest)


def some_batches(dataset: TorchTrainingDataset, size: int) -> list[Windows]:
    """Enough of any dataset's windows to validate on, in batches of a `size`."""
    if isinstance(dataset, TrainingWindows):
        return list(dataset.windows.to_validate().batches(size))
    samples = [dataset[int(i)] for i in draw(len(dataset), validation_size(1))]
    return [from_stock(_seams.stack(samples[i : i + size])) for i in range(0, len(samples), size)]


class _Indexed:
    """A list of windows in a store. Indexed one at a time, it gives Darts' own samples."""

    def __init__(self, reading: Reading) -> None:
        super().__init__()
        self.reading, self.store = reading, store_of(reading)
        self.ids = np.arange(len(self.store.origins))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError

    def __getitems__(self, indices: Sequence[int]) -> tuple[Self, Sequence[int]]:
        return self, indices

    def select(self, indices: Sequence[int] | np.ndarray | slice) -> Selection:
        """Some of the windows, as a batch."""
        return Selection(self.store, torch.from_numpy(self.ids[indices]))

    def _arrays(self, index: int) -> tuple[Windows, dict[str, Any]]:
        w = self.store.gather(self.select([index]).ids).map(lambda x: x[0].numpy())
        past, future, L = w.past_covariates, w.future_covariates, self.store.context
        return w, {
            "past_target": w.past_target,
            "past_covariates": None if past is None else past[:L],
            "historic_future_covariates": None if future is None else future[:L],
            "future_covariates": None if future is None else future[L:],
            "static_covariates": w.static_covariates,
        }


def _collate(request: tuple[_Indexed, Sequence[int]], own: Callable | None) -> Selection:
    dataset, indices = request
    selection = dataset.select(indices)
    if own is not None:
        edited = from_stock(own([dataset[index] for index in indices]))
        selection.edits |= {k: x for k, x in edited._asdict().items() if x is not None}
    return selection


def loader_arguments(given: dict[str, Any] | None) -> dict[str, Any]:
    """`dataloader_kwargs` for these datasets, where workers and pinning have nothing to do."""
    idle = ("num_workers", "persistent_workers", "prefetch_factor", "multiprocessing_context")
    arguments = {key: value for key, value in (given or {}).items() if key not in idle}
    collate = partial(_collate, own=arguments.get("collate_fn"))
    return {**arguments, "collate_fn": collate, "pin_memory": False}


class TrainingWindows(_Indexed, TorchTrainingDataset):
    """Each window of each series once, newest first as in Darts."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self.distinct = WindowSet.teachable(self.store)
        self.switch_to(self.distinct)

    def __getitem__(self, index: int) -> TorchTrainingSample:
        w, inputs = self._arrays(index)
        return TorchTrainingSample(**inputs, future_target=w.future_target, sample_weight=w.weight)

    @property
    def windows(self) -> WindowSet:
        """The windows that the dataset offers."""
        return WindowSet(self.store, self.ids)

    def switch_to(self, windows: WindowSet) -> None:
        """Offer other windows of the same series from now on."""
        self.store, self.ids = windows.store, windows.ids

    def restricted_to(self, windows: WindowSet) -> Self:
        """A dataset of other windows of the same series."""
        other = copy.copy(self)
        other.switch_to(windows)
        return other

    def to_validate(self, training: TrainingWindows) -> TrainingWindows:
        """These series, read like the `training` ones, with only whole windows if they have any.

        The first rows of a validation series are usually its context, which training has seen.
        """
        mine, schema = self.reading, training.reading.schema
        L, H, shift, _ = mine.lengths
        origins = []
        for steps, series in zip(mine.origins, mine.series, strict=True):
            whole = steps[(steps >= L) & (steps + shift + H <= len(series))]
            origins.append(whole if len(whole) else steps)
        return TrainingWindows(Reading(schema, mine.roles, origins, mine.lengths, training=True))


class Batches(pl.LightningDataModule):
    """The loaders of a fit. Lightning's tuner varies `batch_size`."""

    def __init__(
        self,
        training: TrainingWindows,
        validation: TrainingWindows | None,
        loader: dict[str, Any],
        val_batch_size: int,
    ) -> None:
        super().__init__()
        self.train_dataset, self.val_dataset = training, validation
        self.loader = {"shuffle": True, **loader}
        self.batch_size, self.val_batch_size = self.loader.pop("batch_size"), val_batch_size

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.train_dataset, self.batch_size, **self.loader)

    def val_dataloader(self) -> DataLoader | list:
        if self.val_dataset is None:
            return []
        collate = self.loader["collate_fn"]
        return DataLoader(self.val_dataset, self.val_batch_size, collate_fn=collate)

    def teardown(self, stage: str) -> None:
        for dataset in filter(None, (self.train_dataset, self.val_dataset)):
            dataset.store.release()


class InferenceWindows(_Indexed, TorchInferenceDataset):
    """The windows of a forecast or a backtest, in order."""

    def __init__(self, reading: Reading, query: Query) -> None:
        super().__init__(reading)
        self.query, self.series_of = query, self.store.series.numpy()
        self.steps = np.concatenate(reading.origins)
        self.claimed = False
        self._shared: dict[str, torch.Tensor] = {}

    def share_shocks(self, seasons: Sequence[float]) -> None:
        """Let the paths of all the columns and series that start together move together."""
        reading, together = self.reading, defaultdict(list)
        pasts = [
            p.values[: at[0]]
            for p, at in zip(reading.pieces["target"], reading.origins, strict=True)
        ]
        for i, (series, past) in enumerate(zip(reading.series, pasts, strict=True)):
            together[series.freq, _seams.time_index(series)[len(past) - 1]].append(i)
        C, groups = pasts[0].shape[1], np.zeros(len(pasts), int)
        loadings = torch.zeros(len(pasts), C, dependence.MOST_SHOCKS)
        for group, numbers in enumerate(together.values()):
            groups[numbers] = group
            if len(numbers) * C > 1:
                found = dependence.loadings_of([pasts[i] for i in numbers], seasons)
                loadings[numbers] = found.unflatten(0, (-1, C))
        if loadings.any():
            later = np.concatenate([at - at[0] for at in reading.origins])
            seeds = torch.randint(2**62, (len(together), later.max() + 1))
            self._shared = {
                "loadings": loadings[self.series_of],
                "shock_seed": seeds[groups[self.series_of], later],
            }

    def select(self, indices: Sequence[int] | np.ndarray | slice) -> Selection:
        ids = super().select(indices).ids
        return Selection(self.store, ids, {name: x[ids] for name, x in self._shared.items()})

    def claim(self) -> None:
        """Say that the model gathers these windows itself, and so sees what samples leave out."""
        self.claimed = True

    @property
    def columns(self) -> dict[str, list[str]]:
        """The fitted names of each role's columns."""
        return self.reading.schema.columns

    def start_time(self, index: int) -> Any:
        """When a window's forecast starts."""
        series = self.reading.series[self.series_of[index]]
        return time_at(series, self.steps[index] + self.reading.lengths.shift)

    def schema(self, index: int) -> dict[str, Any]:
        """Darts' description of a window's series."""
        return self.reading.series[self.series_of[index]].schema(copy=False)

    def __getitem__(self, index: int) -> TorchInferenceSample:
        if not self.claimed:
            self._check_plain()
        w, inputs = self._arrays(index)
        beyond = None if w.past_covariates is None else w.past_covariates[self.store.context :]
        return TorchInferenceSample(
            **inputs,
            future_past_covariates=beyond if beyond is not None and len(beyond) else None,
            series_schema=self.schema(index),
            pred_time=self.start_time(index),
        )

    def _check_plain(self) -> None:
        schema = self.reading.schema
        causes = {
            "`cycle_length`": schema.origin is not None,
            "effects of the calendar": schema.calendar_step is not None,
            "text static covariates": bool(schema.text_statics),
            "columns in another order than at fit": self.reading.reordered,
        }
        if found := [cause for cause, applies in causes.items() if applies]:
            raise ValueError(
                f"`ShapExplainer` passes plain arrays, which cannot express {' or '.join(found)}. "
                "Use `ts_plugins.explain.explain`, or do without."
            )
