"""The fitted members of an ensemble. They never change, and forecast in the fitted column order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from darts import TimeSeries
from darts.models.forecasting.conformal_models import ConformalModel
from darts.models.forecasting.forecasting_model import GlobalForecastingModel
from darts.models.forecasting.torch_forecasting_model import TorchForecastingModel
from darts.utils.serialization import add_safe_globals
from torch import Tensor

from ..columns import column_order
from ..distributions.blending import Truth
from ..distributions.objective import observed
from ..engine import Windows
from ..fitting.periods import naive_offsets
from ..fitting.windows import WindowSet
from ..networks.layers.interpolation import between_quantiles
from ..networks.layers.normalisation import bridge, reciprocal
from . import _seams
from ._module import ForecastModule
from ._quiet import quiet
from ._seams import Several
from ._trainers import on_this_machine
from .data.cleaning import held, tamed
from .data.datasets import InferenceWindows
from .data.query import Query
from .files.saving import as_arrays, as_tensors
from .inference.predictor import Predictor

MEMORY_REMEDY = (
    "Ask for fewer series, steps or samples at once, or lower `input_chunk_length` or `n_jobs`."
)
_DEVICE = "accelerator", "devices", "strategy", "num_nodes"
# An extra member's quantiles come from this many samples, unless it gives them itself.
_SAMPLES = 200


@dataclass(frozen=True, eq=False)
class NetworkMember:
    """One of our own models, with quantiles."""

    name: str
    model: TorchForecastingModel

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def windows(self, query: Query, n: int) -> InferenceWindows:
        """The query's windows for a forecast of `n` steps."""
        return Predictor(self.model).windows(query, n)

    def forecast(self, query: Query, n: int, spread: bool) -> Tensor:
        """(N, n, C, 1 + Q): the point and, with `spread`, the quantiles."""
        return Predictor(self.model).outline(self.windows(query, n), n, spread)

    def _scored(self, query: Query) -> Iterator[tuple[Predictor, Windows]]:
        predictor = Predictor(self.model)
        store = predictor.scored(query, by_change=True).store
        with predictor.running():
            for w in WindowSet(store, np.arange(len(query))).batches(predictor.capacity):
                yield predictor, w.map(lambda x: x.to(predictor.device))

    def backtest(self, query: Query) -> Tensor:
        """`forecast` for one chunk, where the covariates may end with the series."""
        return torch.cat([p.forecaster.describe(w).cpu() for p, w in self._scored(query)])

    def truth(self, query: Query) -> tuple[Truth, Tensor]:
        """What `backtest` should have said, and what the seasonal-naive forecast says."""
        batches = []
        for predictor, w in self._scored(query):
            assert w.future_target is not None and w.unit is not None
            network, counted = predictor.network, observed(w) * (w.unit > 0)
            leads = network.shapes.shift + np.arange(network.shapes.horizon)
            naive = bridge(w.past_target)[:, naive_offsets(leads, network.period)]
            weight = counted * (1.0 if w.weight is None else w.weight)
            floor = predictor.forecaster.floor(w)
            batches.append((w.future_target, reciprocal(w.unit), weight, floor, naive))
        *parts, naive = (torch.cat(each).cpu() for each in zip(*batches, strict=True))
        return Truth(*parts), naive

    def cleaned(self) -> Self:
        """The member without the trainer's settings."""
        return replace(self, model=_seams.cleaned(self.model))


def _torch_models(model: Any) -> Iterator[TorchForecastingModel]:
    """Those that are or are in this model, and that a pickle would leave without weights."""
    if isinstance(model, TorchForecastingModel) and not isinstance(model.model, ForecastModule):
        yield model
    inner = [model.model] if isinstance(model, ConformalModel) else []
    for each in getattr(model, "forecasting_models", inner):
        yield from _torch_models(each)


def in_order(series: TimeSeries, fitted: list[str], statics: list[str] | None = None) -> TimeSeries:
    """The series with its columns, and any of these `statics`, in the fitted order."""
    if order := column_order(fitted, list(series.components), "a series"):
        series = series[list(series.components[order])]
    frame = series.static_covariates
    if statics and (order := column_order(statics, list(map(str, frame)), "static covariates")):
        series = series.with_static_covariates(frame.iloc[:, order])
    return series


@dataclass(frozen=True, eq=False)
class ExtraMember:
    """A user's model. Its forecasts have NaN for whatever it cannot give."""

    name: str
    model: GlobalForecastingModel
    levels: list[float]
    horizon: int
    wants_mean: bool
    columns: dict[str, list[str]]  # the names by role, in the ensemble's order
    dtype: str  # that of its training data, which a network of Darts insists on
    clean: bool = False
    seasons: Sequence[float] = ()

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        weights = [as_arrays(each.model.state_dict()) for each in _torch_models(self.model)]
        model = _seams.cleaned(self.model) if self.clean else self.model
        return {**vars(self), "model": model, "weights": weights, "clean": False}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for model, weights in zip(_torch_models(state["model"]), state.pop("weights"), strict=True):
            _seams.give_weights(model, as_tensors(weights))
            model.trainer_params = on_this_machine(model.trainer_params)
        vars(self).update(state)

    def cleaned(self) -> Self:
        """The member, to be saved without its training series."""
        return replace(self, clean=True)

    def _arranged(self, query: Query) -> Query:
        """The query as the model was trained: in its columns and dtype, and with its roles."""

        def each(several: Several | None, role: str, statics: list[str] | None = None) -> Any:
            return several and [
                in_order(s, self.columns[role], statics).astype(self.dtype) for s in several
            ]

        past = query.past if self.model.supports_past_covariates else None
        future = query.future if self.model.supports_future_covariates else None
        series = each(query.series, "target", self.columns.get("static"))
        past, future = (
            x and list(map(held, x)) for x in (each(past, "past"), each(future, "future"))
        )
        return replace(query, series=series, past=past, future=future)

    def _tamed(self, query: Query) -> Query:
        roles = zip(query.series, *filter(None, (query.past, query.future)), strict=True)
        return replace(query, series=[tamed(y, others, self.seasons) for y, *others in roles])

    def fitted(self, query: Query, trainer: dict[str, Any]) -> Self:
        """A copy, trained afresh on those of the series that are long enough for it.

        A network takes the device of the `trainer`, unless its own settings name one.
        """
        model = self.model.untrained_model()
        for each in _torch_models(model):
            if not set(_DEVICE) & set(each.model_params.get("pl_trainer_kwargs") or ()):
                each.trainer_params |= {name: trainer[name] for name in _DEVICE}
        enough = [i for i, s in enumerate(query.series) if len(s) >= model.min_train_series_length]
        query = self._tamed(self._arranged(query.only(enough) if enough else query))
        if query.past and model.output_chunk_length < self.horizon:
            raise ValueError(
                f"With past covariates, its `output_chunk_length` must be at least {self.horizon}."
            )
        weight = query.weight if model.supports_sample_weight else None
        given = _given(
            past_covariates=query.past, future_covariates=query.future, sample_weight=weight
        )
        with quiet():
            model.fit(query.series, **given, verbose=False)
        return replace(self, model=model)

    def forecast(self, query: Query, n: int, spread: bool) -> Tensor:
        """(N, n, C, 1 + Q): the point and, with `spread`, the quantiles."""
        query = self._extended(self._arranged(query), n)
        needed = -(self.model.extreme_lags[0] or -1)
        owners = np.arange(len(query.series)).repeat([len(each) for each in query.origins])
        origins = np.concatenate(query.origins)
        values = np.full((len(origins), n, query.series[0].width, 1 + len(self.levels)), np.nan)
        if (able := origins >= needed).any():
            windows = query.only(owners[able].tolist())
            pairs = zip(windows.series, origins[able].tolist(), strict=True)
            seen = [_seams.first_rows(series, count) for series, count in pairs]
            values[able] = self._ask(n, self._tamed(replace(windows, series=seen)))
        values[np.isinf(values)] = np.nan
        return torch.from_numpy(values if spread else values[..., :1])

    def backtest(self, query: Query) -> Tensor:
        """`forecast` for one chunk."""
        return self.forecast(query, self.horizon, spread=True)

    def _extended(self, query: Query, n: int) -> Query:
        """Future covariates go on at their last row, as the model may read further than we do."""
        ahead = n + (self.model.extreme_lags[5] or 0) + 1
        future = query.future and [
            s.append_values(s.all_values(copy=False)[-1:].repeat(ahead, 0)) for s in query.future
        ]
        return replace(query, future=future)

    def _ask(self, n: int, query: Query) -> np.ndarray:
        model, known = self.model, getattr(self.model.likelihood, "quantiles", ())
        given = _given(past_covariates=query.past, future_covariates=query.future)
        if direct := len(known) > 1 and n <= model.output_chunk_length:
            given["predict_likelihood_parameters"] = True
        elif model.likelihood is not None:
            given |= {"num_samples": _SAMPLES, "random_state": 0}
        with quiet():
            forecasts = model.predict(n, query.series, **given, verbose=False, show_warnings=False)
        values = np.stack([each.all_values(copy=False) for each in forecasts]).astype(float)
        if model.likelihood is None:
            return np.pad(values, [(0, 0)] * 3 + [(0, len(self.levels))], constant_values=np.nan)
        if direct:
            # Evenly spaced quantiles stand in for samples.
            given_at = (
                torch.from_numpy(values).view(*values.shape[:2], -1, len(known)).sort().values
            )
            even = (torch.arange(_SAMPLES) + 0.5) / _SAMPLES
            scores = (torch.special.ndtri(x) for x in (torch.tensor(known), even))
            values = between_quantiles(given_at, *scores).numpy()
        quantiles = np.quantile(values, [0.5, *self.levels], -1, method="hazen")
        if self.wants_mean:
            quantiles[0] = values.mean(-1)
        return np.moveaxis(quantiles, 0, -1)


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: x for name, x in arguments.items() if x is not None}


Member = NetworkMember | ExtraMember
add_safe_globals([NetworkMember, ExtraMember])
