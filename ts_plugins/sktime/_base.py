"""The base class that makes an sktime forecaster of any of our Darts models."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sktime.datatypes import convert_to
from sktime.forecasting.base import BaseForecaster
from sktime.forecasting.base._base import _format_moving_cutoff_predictions
from sktime.utils.validation.forecasting import check_fh

from ..arguments import check_fields, document
from ..columns import column_order
from ..darts.interface import Model
from ..fitting import lengths
from ..guards import all_or_nothing, lock_of
from ._arguments import ForecasterArguments
from ._history import History, common_cutoffs
from ._horizon import counts_steps, steps_of
from ._launches import launch_values, split_off_launches
from ._record import with_record
from ._rows import last_rows, member_numbers, members_of, times_of, with_times
from ._to_darts import DartsData, to_darts
from ._values import forecast_values, labels_of, learn_from_new_rows

_FRAMES = ["pd.DataFrame", "pd-multiindex", "pd_multiindex_hier"]


@dataclass(eq=False, repr=False)
class TableForecaster(ForecasterArguments, BaseForecaster):
    """Keeps tables of series, and forecasts them with one Darts model, its `model_`."""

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
        "capability:insample": True,
        "capability:pred_int:insample": True,
        "property:randomness": "derandomized",
        "requires-fh-in-fit": False,
        "X-y-must-have-same-index": False,
    }

    _learns_from_updates = True  # `diagnose` must see the intervals as they were before its rows.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        document(cls)

    def __post_init__(self) -> None:
        if "_state" not in vars(self):  # sktime's constructor calls this method again.
            BaseForecaster.__init__(self)
            tags = "capability:pred_int", "capability:pred_int:insample"
            self.set_tags(**dict.fromkeys(tags, self._is_probabilistic))

    @property
    def _is_probabilistic(self) -> bool:
        return self.quantiles is not None

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = dict(state)
        history = state.get("_history")
        if history is not None and not hasattr(history, "cutoffs"):
            # Release 0.1.0 forecast all the members from the forecaster's own cutoff.
            history.cutoffs = common_cutoffs(history.y, self.cutoff)

    # Training

    def _new_model(self, data: DartsData, furthest: int | None, **shared: Any) -> Model:
        """An unfitted Darts model for this data, with the `shared` arguments."""
        raise NotImplementedError

    def _chunk_lengths(
        self, data: DartsData, furthest: int | None, seasons: Any, reader: lengths.Reader
    ) -> tuple[int, int]:
        """The two lengths, derived where they are not given."""
        given = self.input_chunk_length, self.output_chunk_length
        tables = [series.values(copy=False) for series in data.series]
        return lengths.derived(tables, data.series[0].freq, given, seasons, furthest, reader)

    @property
    def output_chunk_length_(self) -> int:
        """The steps that the fitted model forecasts at once."""
        return self.model_.output_chunk_length

    def _train(self, y: pd.DataFrame, X: Any, fh: Any) -> tuple[History, Model]:
        """Train a copy of the pretrained model if there is one, or else a new one."""
        check_fields(self)
        history = History.start(y, X, self.past_columns, self.static_columns, self.freq)
        data = to_darts(history, history.origins())
        model = copy.deepcopy(getattr(self, "pretrained_model_", None))
        if model is None:
            # A member that ended long before a date in `fh` must not set the others' lengths.
            furthest = 0 if fh is None else int(steps_of(fh, history).max(1).min())
            encoders, grid = self.add_encoders, history.grid
            if encoders and grid.zone is not None and not grid.follows_wall:
                encoders = {"tz": str(grid.zone), **encoders}  # Darts is given UTC.
            shared = {"add_encoders": encoders, "pl_trainer_kwargs": self._trainer_arguments()}
            model = self._new_model(data, furthest if furthest > 0 else None, **shared)
        return history, model.fit(data.series, data.past, data.future)

    def _fit(self, y: pd.DataFrame, X: Any, fh: Any) -> Self:
        self._history, self.model_ = self._train(y, X, fh)
        self._columns = y.columns
        return self

    def _pretrain(self, y: pd.DataFrame, X: Any = None, fh: Any = None) -> Self:
        self.pretrained_model_ = self._train(y, X, fh)[1]
        return self

    def _update(self, y: pd.DataFrame, X: Any = None, update_params: bool = True) -> Self:
        history = self._history.merged(y, X)
        if self._learns_from_updates:
            history = with_record(self.model_, self._history, history)
        if update_params or (self._is_probabilistic and self._learns_from_updates):
            data = to_darts(history, history.origins())
            # A copy learns, so that whatever fails later in this call leaves the old model.
            self.model_ = copy.deepcopy(self.model_)
            learn_from_new_rows(self.model_, self._history, history, data)
            if update_params:
                self.model_.fit(data.series, data.past, data.future, epochs=1)
        self._history, self._columns = history, y.columns
        return self

    def update(self, y: Any, X: Any = None, update_params: bool = True) -> Self:
        """Add observations and move the cutoff to their end. If that fails, nothing changes.

        Intervals learn from the errors on the new rows. With `update_params`, the network also
        trains for one more epoch on all the data up to the cutoff.
        """
        with all_or_nothing(self):
            return super().update(y, X, update_params)

    def retire(self, members: Any) -> Self:
        """Drop one member of a panel, or a list of them, until the next `fit`.

        Their history is forgotten, and any later rows of theirs in `y` or `X` are skipped. A member
        of a hierarchy is a tuple.
        """
        self.check_is_fitted()
        history = self._history
        several = pd.api.types.is_list_like(members) and not isinstance(members, tuple)
        named, known = set(members if several else [members]), members_of(history.cutoffs)
        retired = [] if history.retired is None else members_of(history.retired)
        if unknown := named - {*known, *retired}:
            raise ValueError(f"There is no series {unknown.pop()!r}. The first are {known[:5]}.")
        leaving = np.array([member in named for member in known])
        if leaving.all():
            raise ValueError("At least one series must stay. Fit again on the new ones.")
        self._history = history.without(leaving)
        return self

    def update_predict_single(
        self, y: Any = None, fh: Any = None, X: Any = None, update_params: bool = True
    ) -> Any:
        """`update`, then `predict`."""
        with all_or_nothing(self):
            return super().update_predict_single(y, fh, X, update_params)

    @wraps(BaseForecaster.update_predict)
    def update_predict(self, *args: Any, **kwargs: Any) -> Any:
        with all_or_nothing(self):
            return super().update_predict(*args, **kwargs)

    def _update_predict_single(
        self, y: Any, fh: Any, X: Any = None, update_params: bool = True
    ) -> Any:
        # The inherited method calls the public ones, which then take a Series for a DataFrame.
        return self._update(y, X, update_params)._predict(fh, None)

    # Forecasting

    def _check_fh(self, fh: Any, pred_int: bool = False) -> Any:
        """sktime's check of times and durations needs a `freq`, which an index with holes lacks."""
        horizon = self._fh if fh is None else check_fh(fh)
        if horizon is None or counts_steps(horizon):
            with lock_of(type(self)):  # sktime stores the horizon and then reads it back.
                return super()._check_fh(fh, pred_int)
        self._fh: Any = horizon
        return horizon

    def _history_with(self, X: Any) -> History:
        """The history to forecast from. sktime may set a lone series' cutoff without an update."""
        history = self._history.merged(None, X)
        return history if history.y.index.nlevels > 1 else replace(history, cutoffs=self.cutoff)

    def _frame(
        self, history: History, values: np.ndarray, times: pd.Index, columns: pd.Index
    ) -> pd.DataFrame:
        """(members, steps, C, ...) -> a frame laid out like the last `y`."""
        if order := column_order(list(self._columns), list(history.y.columns), "`y`"):
            values = values[:, :, order]
        index = with_times(history.cutoffs.repeat(values.shape[1]), times)
        return pd.DataFrame(values.reshape(len(index), -1), index, columns)

    def _forecast(self, fh: Any, X: Any, alpha: list[float] | None = None) -> pd.DataFrame:
        everyone, columns, frames = self._history_with(X), self._columns, []
        if alpha is not None:
            columns = self._get_columns("predict_quantiles", alpha=alpha)
        known, new = split_off_launches(everyone, X)
        for history in (known, new):
            if history is None or history.cutoffs.empty:
                continue
            steps = steps_of(fh, history)
            data, values = (
                forecast_values(self.model_, history, history.origins(), steps, alpha)
                if history is known
                else launch_values(self.model_, everyone, history, steps, alpha)
            )
            times = labels_of(history, data, data.cutoffs + steps)
            frames.append(self._frame(history, values[:, 0], times, columns))
        if len(frames) == 1:
            return frames[0]
        both = pd.concat(frames)
        return both.iloc[member_numbers(both.index, everyone.covered_by(X)).argsort(stable=True)]

    def _predict(self, fh: Any, X: Any) -> pd.DataFrame:
        return self._forecast(fh, X)

    def _predict_quantiles(self, fh: Any, X: Any, alpha: list[float]) -> pd.DataFrame:
        return self._forecast(fh, X, alpha)

    def predict_quantiles(self, fh: Any = None, X: Any = None, alpha: Any = None) -> pd.DataFrame:
        """Quantile forecasts at the levels `alpha`, as in sktime."""
        self._require_quantiles()
        return super().predict_quantiles(fh, X, alpha)

    def predict_interval(self, fh: Any = None, X: Any = None, coverage: Any = 0.9) -> pd.DataFrame:
        """Central intervals of this `coverage`, as in sktime."""
        self._require_quantiles()
        return super().predict_interval(fh, X, coverage)

    def _require_quantiles(self) -> None:
        if not self._is_probabilistic:
            raise NotImplementedError(
                f"This {type(self).__name__} gives no quantile predictions or prediction "
                "intervals. Set `quantiles`, such as (0.1, 0.9), and fit again."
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
        y = self._history.current(y)
        launching = len(self._history.observed().cutoffs) < len(self._history.cutoffs)
        seen = [] if update_params or launching else [rows for rows, _ in cv.split(y)]
        members = last_rows(y.index)
        member = member_numbers(y.index, members)
        whole = all(len(np.unique(member[rows])) == len(members) for rows in seen)
        if not seen or not whole or not counts_steps(cv.get_fh()):
            y = self._as_given(y) if self._y_metadata["mtype"] == "pd.Series" else y
            return super()._predict_moving_cutoff(y, cv, X, update_params, reset_forecaster)
        read = np.zeros(len(y), bool)
        for rows in seen:
            read[rows] = True
        history = self._history.merged(y[read], X)
        fh = copy.copy(self)._check_fh(cv.get_fh())

        # A member that `y` lacks stays at its cutoff, and the others move to each window's end.
        times, member = times_of(y.index), member_numbers(y.index, history.cutoffs)
        clock = history.grid.clock(times).to_numpy()
        origins = history.origins().repeat(len(seen), 1)
        for i, rows in enumerate(seen):
            moved, last = np.unique(member[rows[::-1]], return_index=True)
            origins[moved, i] = clock[rows[::-1][last]]
        steps = steps_of(fh, history)
        data, values = forecast_values(self.model_, history, origins, steps)

        updated = copy.copy(self) if reset_forecaster else self
        updated._history, updated._columns, updated._fh = history, y.columns, fh
        labels = history.grid.labels(data.axis.times)
        frames = [
            updated._frame(
                history, values[:, i], labels[(cutoffs[:, None] + steps).ravel()], y.columns
            )
            for i, cutoffs in enumerate(data.cutoffs.T)
        ]
        updated._history = history.moved_to(y.index[seen[-1]])
        updated._set_cutoff_from_y(y.iloc[seen[-1]])
        latest = [times[[rows[clock[rows].argmax()]]] for rows in seen]
        return _format_moving_cutoff_predictions(list(map(self._as_given, frames)), latest)

    def _as_given(self, frame: pd.DataFrame) -> Any:
        """A frame in the container type of the last `y`."""
        store = self._converter_store_y
        return convert_to(frame, self._y_metadata["mtype"], store=store, store_behaviour="freeze")
