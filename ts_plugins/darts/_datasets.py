"""Darts datasets whose batches are only window numbers."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from darts.utils.data import TorchInferenceDataset, TorchTrainingDataset
from darts.utils.data.torch_datasets.utils import TorchInferenceSample, TorchTrainingSample

from ..engine import Selection, Windows
from ._reading import ARGUMENTS, Reading, time_at

_NEWEST_SHARE = 0.2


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


class _Indexed:
    """A list of windows in a store. Indexed one at a time, it gives Darts' own samples."""

    def __init__(self, reading: Reading) -> None:
        super().__init__()
        self.reading, self.store = reading, reading.store()
        self.ids = np.arange(len(self.store.origins))
        self.series_of = self.store.series.numpy()
        self.steps = np.concatenate(reading.origins)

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
        selection.edits = {k: x for k, x in edited._asdict().items() if x is not None}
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
        self.ids = np.lexsort((-self.steps, self.series_of))
        if self.store.latest is not None:
            self.ids = self.ids[self._teachable()[self.ids]]
        if not len(self.ids):
            raise ValueError(
                "No window has an observed target both in its context and in its horizon. Pass "
                "series with more observations, or lower `input_chunk_length`."
            )

    def _teachable(self) -> np.ndarray:
        store, (L, H, shift, _) = self.store, self.reading.lengths
        observed = ~store.rows[:, store.columns["target"]].isnan().all(1)
        seen, origins = np.append(0, observed.numpy().cumsum()), store.origins.numpy()
        return (seen[origins] > seen[origins - L]) & (
            seen[origins + shift + H] > seen[origins + shift]
        )

    def __getitem__(self, index: int) -> TorchTrainingSample:
        w, inputs = self._arrays(index)
        return TorchTrainingSample(**inputs, future_target=w.future_target, sample_weight=w.weight)

    def rows(self) -> dict[str, torch.Tensor]:
        """(rows, columns) of each role, for the training statistics."""
        pieces = self.reading.pieces
        rows = {r: np.concatenate([p.read for p in pieces[r]]) for r in pieces if r != "weight"}
        for role, values in rows.items():
            if (unseen := np.isnan(values).all(0)).any():
                raise ValueError(
                    f"Column {self.reading.schema.columns[role][unseen.argmax()]!r} of "
                    f"`{ARGUMENTS[role]}` has no observation. Leave it out."
                )
        if (statics := self.reading.statics) is not None:
            rows["static"] = statics.reshape(-1, statics.shape[-1])
        return {role: torch.from_numpy(values) for role, values in rows.items()}

    def with_ids(self, ids: np.ndarray) -> Self:
        """A dataset of other windows in the same store."""
        other = copy.copy(self)
        other.ids = ids
        return other

    def sample(self, most: int) -> Self:
        """At most this many windows. They are drawn, as even spacing could lock onto a season."""
        drawn = np.random.default_rng(0).choice(len(self), min(most, len(self)), replace=False)
        return self.with_ids(self.ids[np.sort(drawn)])

    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the older and of the newest windows; the same ones if there are too few.

        Where the data allows, no target of an older window is also one of the newest windows'.
        """
        series, steps = self.series_of[self.ids], self.steps[self.ids]
        _, starts, member, counts = np.unique(
            series, return_index=True, return_inverse=True, return_counts=True
        )
        newest = (np.arange(len(self)) - starts[member] + 0.5) / counts[member] < _NEWEST_SHARE
        if not newest.any():
            return ~newest, ~newest
        border = np.minimum.reduceat(np.where(newest, steps, np.iinfo(steps.dtype).max), starts)
        apart = steps + self.store.horizon <= border[member]
        return apart if 2 * apart.sum() >= (~newest).sum() else ~newest, newest


class InferenceWindows(_Indexed, TorchInferenceDataset):
    """The windows of a forecast or a backtest, in order."""

    # Set once the model has taken charge of the dataset, and so of what its samples leave out.
    claimed = False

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
            "text static covariates": bool(schema.text_statics),
            "columns in another order than at fit": self.reading.reordered,
        }
        if found := [cause for cause, applies in causes.items() if applies]:
            raise ValueError(
                f"`ShapExplainer` passes plain arrays, which cannot express {' or '.join(found)}. "
                "Use `ts_plugins.explain.explain`, or do without."
            )
