"""The Darts model that trains several networks and blends them."""

from __future__ import annotations

import copy
import os
import secrets
import time
import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, replace
from functools import partial
from itertools import starmap
from typing import Any, BinaryIO, Self

import numpy as np
import pandas as pd
import torch
from darts import TimeSeries
from darts.utils.likelihood_models.torch import QuantileRegression
from darts.utils.serialization import add_safe_globals
from darts.utils.ts_utils import seq2series, series2seq
from sklearn.utils import check_random_state

from ..arguments import Count, Length, Rule, check, check_fields, document, plain
from ..distributions.blending import median_of
from ..fitting import lengths
from ..fitting.portfolio import EnsembleConfig, Recipe, recipes
from ..fitting.windows import validation_size
from ..guards import all_or_nothing
from . import _models, _seams
from ._blend import Blend, BlendPredictor, forecast
from ._members import ExtraMember, Member, NetworkMember
from ._overrides import BlendModel
from ._trainers import is_verbose, on_this_machine
from .data.query import Query
from .data.reading import by_role
from .files import saving
from .files.formats import FORMAT_VERSION, check_format, with_narrower_factors
from .inference.forecasts import as_series
from .training import jobs

# The members of a point forecast train on these, so that they are weighed in the same way.
_DECILES = [round(0.1 * i, 1) for i in range(1, 10)]
_RULES = {
    "output_chunk_length": Length,
    "input_chunk_length": Length | None,
    "output_chunk_shift": Count,
    "likelihood": Rule(
        "None or a `QuantileRegression` with several levels",
        lambda v: v is None or (type(v) is QuantileRegression and len(v.quantiles) > 1),
    ),
    "extra_members": Rule(
        "a list of global Darts models that are not fitted",
        lambda v: v is None or (isinstance(v, list | tuple) and all(map(_seams.is_new_global, v))),
    ),
}
_NAIVE = "seasonal naive"


def _note(member: Member, outcome: jobs.Outcome) -> str:
    """What the leaderboard says of a member. A failure is also a warning."""
    if outcome.error is None:
        return outcome.note
    note = f"failed with {type(outcome.error).__name__}: {outcome.error}"
    warnings.warn(f"Member {member.name} is left out, as it {note}", stacklevel=4)
    return note


@dataclass(eq=False, repr=False)
class EnsembleKeywords:
    """
    Parameters
    ----------
    output_chunk_length : int
        Steps forecast at once. Longer forecasts feed on their own output.
    input_chunk_length : int or None
        The longest context that a network reads. None suits the data.
    output_chunk_shift : int
        Steps skipped between the context and the first forecast step.
    use_static_covariates : bool
        Let the networks read the series' static covariates, if they have any.
    likelihood : QuantileRegression or None
        Forecast these quantiles instead of a point.
    add_encoders : dict or None
        Covariates to generate for the networks, such as ``{"cyclic": {"future": ["hour"]}}``.
    pl_trainer_kwargs : dict or None
        Arguments of each network's Lightning ``Trainer``. A worker takes one of the `devices`.
    """

    output_chunk_length: InitVar[int]
    _: KW_ONLY
    input_chunk_length: int | None = None
    output_chunk_shift: InitVar[int] = 0
    use_static_covariates: bool = True
    likelihood: InitVar[Any] = None
    add_encoders: InitVar[dict | None] = None
    pl_trainer_kwargs: dict | None = None


@dataclass(eq=False, repr=False)
class AutoEnsembleModel(BlendModel, EnsembleConfig, EnsembleKeywords):
    """Trains a portfolio of unlike networks, and blends them by their errors on unseen rows.

    Attributes
    ----------
    leaderboard_ : pandas.DataFrame
        Each member's settings, validation error, weight and seconds, beside seasonal naive.

    Examples
    --------
    >>> from darts.utils.timeseries_generation import sine_timeseries
    >>> from ts_plugins.darts import AutoEnsembleModel
    >>> model = AutoEnsembleModel(6, n_members=2, n_epochs=1).fit(sine_timeseries(length=100))
    >>> len(model.predict(6))
    6
    """

    def __post_init__(self, *_: Any) -> None:  # type: ignore[override]
        self._initialise(self.use_static_covariates)
        for name, rule in _RULES.items():
            check(name, self.model_params[name], rule)
        check_fields(self)
        if any(m.output_chunk_shift != self.output_chunk_shift for m in self.extra_members or ()):
            raise ValueError("`extra_members` must have the ensemble's `output_chunk_shift`.")
        self.blend_: Blend | None = None
        # NumPy's own way to seed afresh leaves a generator that Darts refuses to load.
        seed: Any = secrets.randbits(32) if self.random_state is None else plain(self.random_state)
        self._generator = check_random_state(copy.deepcopy(seed))

    # Training

    def fit(
        self,
        series: TimeSeries | Sequence[TimeSeries],
        past_covariates: TimeSeries | Sequence[TimeSeries] | None = None,
        future_covariates: TimeSeries | Sequence[TimeSeries] | None = None,
        verbose: bool | None = None,
        sample_weight: TimeSeries | Sequence[TimeSeries] | str | None = None,
        epochs: int = 0,
    ) -> Self:
        """Train the members and blend them. The arguments are those of a single model.

        A second fit continues the networks, refits the extra members, and keeps their weights in
        the blend. If it fails, nothing changes.
        """
        start, given = time.time(), (series, past_covariates, future_covariates)
        targets, past, future = map(series2seq, given)
        weight = _seams.sample_weights(sample_weight, targets)
        by_role({"target": targets, "past": past, "future": future, "weight": weight})
        data = Query.of_newest_rows(targets, past, future, weight)
        deadline = start + self.time_limit if self.time_limit else None
        trainer = self.pl_trainer_kwargs or {}
        job = jobs.Job(data, data.at_most(validation_size(targets[0].width)), trainer, deadline)
        run = partial(jobs.run, job, n_jobs=self.n_jobs, verbose=is_verbose(trainer, verbose))
        with all_or_nothing(self):
            if self.blend_ is None:
                entries = self._entries(data, epochs or plain(self.n_epochs))
                self._take(entries, run(jobs.Attempt.train, list(entries)), job.trial)
            else:
                work = partial(jobs.Attempt.train_further, epochs=epochs)
                self._renew(self.blend_, run(work, self.blend_.members))
            self.training_series = self.past_covariate_series = self.future_covariate_series = None
            super().fit(*map(seq2series, given))
        return self

    def _entries(self, data: Query, epochs: int | None) -> dict[Member, dict[str, Any]]:
        """The unfitted members with their settings, in the order in which they train."""
        H, first = self.output_chunk_length, data.series[0]
        tables, seasons = (
            lengths.begun([s.values(copy=False) for s in data.series]),
            plain(self.seasons),
        )
        levels = self.likelihood.quantiles if self.likelihood else _DECILES
        longest = self.input_chunk_length
        found = seasons or lengths.seasons_of(tables, first.freq, longest)

        def network(number: int, recipe: Recipe) -> tuple[Member, dict[str, Any]]:
            cls = getattr(_models, f"{recipe.name}Model")
            L = lengths.context_length(
                tables, found, H, lengths.reader_of(cls.is_pretrained, cls.fixed_options)
            )
            L = min(L, longest or L)
            settings = {"input_chunk_length": L, **recipe.arguments}
            model = cls(
                output_chunk_length=H,
                output_chunk_shift=self.output_chunk_shift,
                use_static_covariates=self.use_static_covariates,
                likelihood=QuantileRegression(levels),
                add_encoders=self.model_params["add_encoders"],
                n_epochs=epochs,
                effort=self.effort,
                loss=self.loss,
                seasons=[x for x in seasons or () if x <= L] or None,
                non_negative=self.non_negative,
                random_state=self.next_seed(),
                **settings,
            )
            return NetworkMember(f"{number} {recipe.name}", model), settings

        roles = {"target": data.series, "past": data.past, "future": data.future}
        columns = {role: list(each[0].components) for role, each in roles.items() if each}
        if self.use_static_covariates and first.static_covariates is not None:
            columns["static"] = list(map(str, first.static_covariates))
        layout = levels, H, self.loss == "mean", columns, first.dtype.name
        lead, *others = starmap(network, enumerate(recipes(self.n_members), 1))
        extra = [
            (
                ExtraMember(
                    f"{number} {type(m).__name__.removesuffix('Model')}",
                    m,
                    *layout,
                    seasons=list(found),
                ),
                str(m),
            )
            for number, m in enumerate(self.extra_members or (), self.n_members + 1)
        ]
        return dict([lead, *extra, *others])  # type: ignore[list-item]

    def _take(self, entries: dict[Member, Any], outcomes: list[jobs.Outcome], trial: Query) -> None:
        """Blend the members that were trained, and report on all."""
        trained = [each for each in outcomes if isinstance(each.member, NetworkMember)]
        if not trained:
            error = next(each.error for each in outcomes if each.error)
            error.add_note("Every network of the ensemble failed. This is the first one's error.")
            raise error
        trained += [each for each in outcomes if isinstance(each.member, ExtraMember)]
        members, unseen, *_ = map(list, zip(*trained, strict=True))
        blend, errors = Blend.unweighed(members, self.output_chunk_length, len(trial)), {}
        if all(each is not None for each in unseen):
            truth, naive = blend.lead.truth(trial)
            medians = {m.name: median_of(x) for m, x in zip(members, unseen, strict=True)}
            errors = {name: truth.mean_error(x) for name, x in {**medians, _NAIVE: naive}.items()}
            blend = blend.weighed(unseen, truth) if truth.weight.any() else blend

        self.blend_, self._rows = blend, {}
        weights = {m.name: weight for m, weight in zip(blend.members, blend.weights, strict=True)}
        for (member, settings), outcome in zip(entries.items(), outcomes, strict=True):
            name, note = member.name, _note(member, outcome)
            scores = errors.get(name, np.nan), weights.get(name, 0.0)
            self._rows[name] = settings, *scores, outcome.seconds, note
        season = {"season": BlendPredictor(self).lead.network.period}
        self._rows[_NAIVE] = season, errors.get(_NAIVE, np.nan), 0.0, 0.0, ""

    def _renew(self, blend: Blend, outcomes: list[jobs.Outcome]) -> None:
        """Take the members after a further fit. An extra one that failed is left out."""
        pairs = list(zip(blend.members, outcomes, strict=True))
        for member, outcome in pairs:
            if outcome.error and isinstance(member, NetworkMember):
                raise outcome.error
        blend = replace(blend, members=[outcome.member or member for member, outcome in pairs])
        self.blend_ = blend.without([member for member, outcome in pairs if outcome.error])
        weights = {m.name: x for m, x in zip(self.blend_.members, self.blend_.weights, strict=True)}
        for member, outcome in pairs:
            settings, error, _, seconds, note = self._rows[member.name]
            note = _note(member, outcome) or note
            self._rows[member.name] = settings, error, weights.get(member.name, 0.0), seconds, note

    def next_seed(self) -> int:
        """A seed for a member or for samples, which `random_state` decides."""
        return int(self._generator.randint(2**31 - 1))

    # Forecasting

    def predict(
        self,
        n: int,
        series: TimeSeries | Sequence[TimeSeries] | None = None,
        past_covariates: TimeSeries | Sequence[TimeSeries] | None = None,
        future_covariates: TimeSeries | Sequence[TimeSeries] | None = None,
        num_samples: int = 1,
        verbose: bool | None = None,
        predict_likelihood_parameters: bool = False,
        show_warnings: bool = True,
        random_state: int | None = None,
    ) -> TimeSeries | Sequence[TimeSeries]:
        """Forecast `n` steps. The arguments are those of a single model."""
        if self.blend_ is None:
            raise ValueError("The model must be fit before calling `predict`.")
        if (given := self.training_series if series is None else series) is None:
            raise ValueError("Pass `series`. A model keeps only a lone series that it trained on.")
        query = Query.of_ends(*map(series2seq, (given, past_covariates, future_covariates)))
        parameters = predict_likelihood_parameters
        result = forecast(self, query, n, num_samples, parameters, show_warnings, random_state)
        forecasts = as_series(*result, self.likelihood if parameters else None)
        return forecasts[0] if isinstance(given, TimeSeries) else forecasts

    @property
    def leaderboard_(self) -> pd.DataFrame:
        """The members, best first. The error is the median's MAE in each series' typical change."""
        if self.blend_ is None:
            raise AttributeError("There is no `leaderboard_` before `fit`.")
        columns = ["settings", "validation_error", "weight", "seconds", "note"]
        table = pd.DataFrame(self._rows.values(), pd.Index(self._rows, name="member"), columns)
        return table.sort_values("validation_error", kind="stable")

    # Files

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(version := state.pop("format_version"))
        self.__dict__ = state
        if version < 3 and self.blend_ is not None:
            losses = with_narrower_factors(torch.tensor(self.blend_.losses))
            self.blend_ = replace(self.blend_, losses=losses.numpy())
        trainer = self.pl_trainer_kwargs and on_this_machine(self.pl_trainer_kwargs)
        _seams.set_arguments(self, {"effort": self.effort, "pl_trainer_kwargs": trainer})

    def save(self, path: str | os.PathLike | BinaryIO | None = None, clean: bool = False) -> None:
        """Write the ensemble with all its weights to one file, or leave an earlier one as it was.

        With `clean`, the training series and the trainer's settings are left out.
        """
        saving.save_ensemble(
            self, _seams.default_path(self, ".pkl") if path is None else path, clean
        )

    @staticmethod
    def load(path: str | os.PathLike | BinaryIO, trusted: bool = False) -> Any:
        """Load what `save` wrote, on any device. `trusted` is as in Darts."""
        return saving.load_ensemble(path, trusted)


document(AutoEnsembleModel)
add_safe_globals([AutoEnsembleModel])
