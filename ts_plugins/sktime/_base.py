"""The base class that makes an sktime forecaster of a Darts model."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from darts.utils.likelihood_models.torch import QuantileRegression
from sktime.datatypes import convert_to
from sktime.forecasting.base import BaseForecaster, ForecastingHorizon
from sktime.forecasting.base._base import _format_moving_cutoff_predictions
from sktime.utils.validation.forecasting import check_fh

from ..arguments import check_fields, document, values_of
from ..darts import NetworkModel
from ..darts._schema import column_order
from ..darts.interface import Predictor
from ..fitting.config import TrainingConfig
from ..networks import SurroundConfig
from ._arguments import ForecasterArguments
from ._history import DartsData, History, times_of
from ._quantiles import point_forecast, quantile_forecast, trained_levels

_FRAMES = ["pd.DataFrame", "pd-multiindex", "pd_multiindex_hier"]


@dataclass(eq=False, repr=False)
class NetworkForecaster(SurroundConfig, TrainingConfig, ForecasterArguments, BaseForecaster):
    """The base of every sktime forecaster here, and of your own.

    Declare a forecaster as a dataclass that inherits a network's config and names a Darts model::

        @dataclass(eq=False, repr=False)
        class MyForecaster(MyConfig, NetworkForecaster):
            model_class = MyModel

    Attributes
    ----------
    model_ : NetworkModel
        The fitted Darts model, one for all the series of a panel.
    """

    model_class: ClassVar[type[NetworkModel]]
    _tags: ClassVar[dict[str, Any]] = {
        "authors": "ts_plugins",
        "maintainers": "ts_plugins",
        "y_inner_mtype": _FRAMES,
        "X_inner_mtype": _FRAMES,
        "capability:multivariate": True,
        "capability:exogenous": True,
        "capability:categorical_in_X": True,
        "capability:missing_values": True,
        "capability:pred_int": True,
        "capability:pretrain": True,
        "capability:update": True,
        "capability:random_state": True,
        "capability:insample": False,
        "capability:pred_int:insample": False,
        "property:randomness": "derandomized",
        "requires-fh-in-fit": False,
        "X-y-must-have-same-index": False,
    }

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        document(cls)

    def __post_init__(self) -> None:
        if "_state" not in vars(self):  # sktime's constructor calls this method again.
            BaseForecaster.__init__(self)
            self.set_tags(**{"capability:pred_int": self.quantiles is not None})

    # Training

    def _new_model(self, history: History, data: DartsData, furthest: int) -> NetworkModel:
        encoders, grid = self.add_encoders, history.grid
        if encoders and grid.zone is not None and not grid.follows_wall:
            encoders = {"tz": str(grid.zone), **encoders}  # Darts is given UTC.
        declarations = self.model_class.architecture.config_class, SurroundConfig, TrainingConfig
        levels = None if self.quantiles is None else trained_levels(self.quantiles)
        return self.model_class(
            *self._chunk_lengths(data.series, furthest),
            **{name: x for each in declarations for name, x in values_of(self, each).items()},
            likelihood=levels and QuantileRegression(levels),
            optimizer_kwargs={"lr": float(self.learning_rate)} if self.learning_rate else None,
            add_encoders=encoders,
            pl_trainer_kwargs=self._trainer_arguments(),
        )

    def _train(self, y: pd.DataFrame, X: Any, fh: Any) -> tuple[History, NetworkModel]:
        """Train a copy of the pretrained model if there is one, or else a new one."""
        check_fields(self)
        history = History.start(y, X, self.past_columns, self.static_columns)
        cutoff = history.grid.clock(times_of(y)).max()
        data = history.to_darts(cutoff)
        model = copy.deepcopy(getattr(self, "pretrained_model_", None))
        if model is None:
            furthest = 1 if fh is None else _steps(history, cutoff, fh).max()
            model = self._new_model(history, data, int(furthest))
        return history, model.fit(data.series, data.past, data.future)

    def _fit(self, y: pd.DataFrame, X: Any, fh: Any) -> NetworkForecaster:
        self._history, self.model_ = self._train(y, X, fh)
        self._columns = y.columns
        return self

    def _pretrain(self, y: pd.DataFrame, X: Any = None, fh: Any = None) -> NetworkForecaster:
        self.pretrained_model_ = self._train(y, X, fh)[1]
        return self

    def _update(
        self, y: pd.DataFrame, X: Any = None, update_params: bool = True
    ) -> NetworkForecaster:
        history = self._history.merged(y, X)
        data = history.to_darts(self._now())
        needed = self.model_.min_train_series_length
        ready = [i for i, series in enumerate(data.series) if len(series) >= needed]
        if update_params and ready:
            everything = data.series, data.past, data.future
            roles = (each and [each[i] for i in ready] for each in everything)
            self.model_.fit(*roles, epochs=1)
        self._history, self._columns = history, y.columns
        return self

    def update(self, y: Any, X: Any = None, update_params: bool = True) -> NetworkForecaster:
        """Add observations and move the cutoff to their end. If that fails, nothing changes.

        With `update_params`, also train for one more epoch on all the data up to the cutoff.
        """
        return self._or_unchanged(super().update, y, X, update_params)

    def update_predict_single(
        self, y: Any = None, fh: Any = None, X: Any = None, update_params: bool = True
    ) -> Any:
        """`update`, then `predict`."""
        return self._or_unchanged(super().update_predict_single, y, fh, X, update_params)

    def _update_predict_single(
        self, y: Any, fh: Any, X: Any = None, update_params: bool = True
    ) -> Any:
        # The inherited method calls the public ones, which then take a Series for a DataFrame.
        return self._update(y, X, update_params)._predict(fh, None)

    def _or_unchanged(self, method: Any, *arguments: Any) -> Any:
        before = {**vars(self), "_converter_store_y": dict(self._converter_store_y)}
        try:
            return method(*arguments)
        except Exception:
            self.__dict__ = before
            raise

    # Forecasting

    def _check_fh(self, fh: Any, pred_int: bool = False) -> Any:
        """sktime's check of times and durations needs a `freq`, which an index with holes lacks."""
        horizon = self._fh if fh is None else check_fh(fh)
        if horizon is None or _counts_steps(horizon):
            return super()._check_fh(fh, pred_int)
        first = horizon.to_pandas().min()
        if first <= (pd.Timedelta(0) if horizon.is_relative else self.cutoff[0]):
            raise NotImplementedError(
                f"{type(self).__name__} can not perform in-sample prediction, and `fh` has "
                f"{first}, which is not after the cutoff {self.cutoff[0]}."
            )
        self._fh: Any = horizon
        return horizon

    def _now(self) -> Any:
        """The cutoff, on the grid's clock."""
        return self._history.grid.clock(self.cutoff)[0]

    def _windows(
        self, history: History, cutoffs: pd.Index, steps: np.ndarray
    ) -> tuple[DartsData, Any, int]:
        """The windows at ascending cutoffs, and how many steps to forecast from each."""
        L, H = self.model_.input_chunk_length, self.model_.output_chunk_length
        if history.roles["past"] and steps.max() > H:
            raise ValueError(
                f"`fh` reaches step {steps.max()}, but `past_columns` end at the cutoff, so the "
                f"forecast cannot go beyond `output_chunk_length` ({H}). Raise it and fit again."
            )
        # Whole chunks, so that no step depends on which others were asked for.
        n = H * math.ceil(steps.max() / H)
        data = history.to_darts(cutoffs[-1], n, cutoffs[0], L)
        ends = data.axis.get_indexer(cutoffs) + 1
        if history.roles["future"]:
            asked = np.unique(ends[:, None] - 1 + steps)
            for member, known in zip(data.members, data.known, strict=True):
                if len(absent := np.setdiff1d(asked, known)):
                    whose = f" of series {member!r}" if history.y.index.nlevels > 1 else ""
                    raise ValueError(
                        f"`X` has no row for {history.grid.labels(data.axis[absent])[0]}{whose}. "
                        f"Pass {history.roles['future']} for every step of `fh`."
                    )
        origins = [ends - start for start in data.starts]
        return (
            data,
            Predictor(self.model_).windows(n, data.series, data.past, data.future, origins),
            n,
        )

    def _frame(
        self, values: np.ndarray, members: list, times: pd.Index, columns: pd.Index
    ) -> pd.DataFrame:
        """(series, steps, C, ...) -> a frame laid out like the last `y`."""
        y = self._history.y
        if order := column_order(list(self._columns), list(y.columns), "`y`"):
            values = values[:, :, order]
        index = times
        if y.index.nlevels > 1:
            keys = pd.MultiIndex.from_tuples([m if isinstance(m, tuple) else (m,) for m in members])
            levels = [keys.get_level_values(i).repeat(len(times)) for i in range(keys.nlevels)]
            tiled = times[np.tile(np.arange(len(times)), len(members))]
            index = pd.MultiIndex.from_arrays([*levels, tiled], names=y.index.names)
        return pd.DataFrame(values.reshape(len(index), -1), index, columns)

    def _forecast(self, fh: Any, X: Any, alpha: list[float] | None = None) -> pd.DataFrame:
        history, cutoff = self._history.merged(None, X), self._now()
        steps = _steps(history, cutoff, fh)
        data, windows, n = self._windows(history, pd.Index([cutoff]), steps)
        if alpha is None:
            values, columns = point_forecast(self.model_, windows, n), self._columns
        else:
            values = quantile_forecast(self.model_, windows, n, alpha)
            columns = self._get_columns("predict_quantiles", alpha=alpha)
        times = _labels(history, data, data.axis.get_loc(cutoff) + steps)
        return self._frame(values[:, steps - 1], data.members, times, columns)

    def _predict(self, fh: Any, X: Any) -> pd.DataFrame:
        return self._forecast(fh, X)

    def _predict_quantiles(self, fh: Any, X: Any, alpha: list[float]) -> pd.DataFrame:
        return self._forecast(fh, X, alpha)

    def predict_quantiles(self, fh: Any = None, X: Any = None, alpha: Any = None) -> pd.DataFrame:
        """Quantile forecasts at the levels `alpha`, as in sktime. They need `quantiles`."""
        self._require_quantiles()
        return super().predict_quantiles(fh, X, alpha)

    def predict_interval(self, fh: Any = None, X: Any = None, coverage: Any = 0.9) -> pd.DataFrame:
        """Central intervals of this `coverage`, as in sktime. They need `quantiles`."""
        self._require_quantiles()
        return super().predict_interval(fh, X, coverage)

    def _require_quantiles(self) -> None:
        if self.quantiles is None:
            raise NotImplementedError(
                f"This {type(self).__name__} gives no quantile predictions or prediction "
                "intervals. Set `quantiles`, such as (0.1, 0.5, 0.9), and fit again."
            )

    def _predict_moving_cutoff(
        self,
        y: pd.DataFrame,
        cv: Any,
        X: Any = None,
        update_params: bool = True,
        reset_forecaster: bool = True,
    ) -> Any:
        """With fixed weights, all the cutoffs of `update_predict` are one batch."""
        seen = [] if update_params else [rows for rows, _ in cv.split(y)]
        if not seen or not all(map(len, seen)) or not _counts_steps(cv.get_fh()):
            y = self._as_given(y) if self._y_metadata["mtype"] == "pd.Series" else y
            return super()._predict_moving_cutoff(y, cv, X, update_params, reset_forecaster)
        read = np.zeros(len(y), bool)
        for rows in seen:
            read[rows] = True
        history = self._history.merged(y[read], X)
        codes, times = pd.factorize(times_of(y), sort=True)
        latest, order = np.unique([codes[rows].max() for rows in seen], return_inverse=True)
        cutoffs, steps = history.grid.clock(times[latest]), cv.get_fh().to_numpy()
        fh = copy.copy(self)._check_fh(cv.get_fh())
        data, windows, n = self._windows(history, cutoffs, steps)
        values = point_forecast(self.model_, windows, n)[:, steps - 1]
        values = values.reshape(len(data.members), len(cutoffs), *values.shape[1:])

        updated = copy.copy(self) if reset_forecaster else self
        updated._history, updated._columns, updated._fh = history, y.columns, fh
        updated._set_cutoff_from_y(y.iloc[seen[-1]])
        labels, at = history.grid.labels(data.axis), data.axis.get_indexer(cutoffs)
        frames = [
            self._as_given(
                updated._frame(values[:, i], data.members, labels[at[i] + steps], y.columns)
            )
            for i in order
        ]
        return _format_moving_cutoff_predictions(frames, [times[[latest[i]]] for i in order])

    def _as_given(self, frame: pd.DataFrame) -> Any:
        """A frame in the container type of the last `y`."""
        store = self._converter_store_y
        return convert_to(frame, self._y_metadata["mtype"], store=store, store_behaviour="freeze")

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Settings small enough for the series of sktime's own checks."""
        tiny = {"d_model": 4, "nhead": 2, "dim_feedforward": 4, "num_encoder_layers": 1}
        own = {field.name for field in fields(cls)}
        shared: dict[str, Any] = {key: value for key, value in tiny.items() if key in own}
        shared |= {"n_epochs": 1, "batch_size": 256, "device": "cpu", "verbose": False}
        return [
            {**shared, "input_chunk_length": 3, "output_chunk_length": 2, "quantiles": (0.1, 0.9)},
            {**shared, "linear_skip": False},
        ]


def _counts_steps(fh: ForecastingHorizon) -> bool:
    return fh.is_relative and pd.api.types.is_integer_dtype(fh.to_pandas())


def _steps(history: History, cutoff: Any, fh: ForecastingHorizon) -> np.ndarray:
    """The horizon as steps of the grid after the cutoff."""
    if _counts_steps(fh):
        return fh.to_numpy().astype(int)
    grid, times = history.grid, fh.to_pandas()
    times = grid.labels(cutoff + times) if fh.is_relative else times
    return grid.steps(grid.axis(cutoff, cutoff, grid.clock(times).max()), times, "`fh`")


def _labels(history: History, data: DartsData, steps: np.ndarray) -> pd.Index:
    """The user's labels of some steps. Consecutive ones keep their `freq`."""
    consecutive = steps[-1] - steps[0] + 1 == len(steps)
    return history.grid.labels(
        data.axis[steps[0] : steps[-1] + 1] if consecutive else data.axis[steps]
    )
