"""Training the members of an ensemble, in turn or side by side."""

import copy
import math
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import joblib
import pytorch_lightning as pl
from darts.models.forecasting.torch_forecasting_model import TorchForecastingModel
from torch import Tensor
from tqdm.auto import tqdm

from ...engine import explain_out_of_memory
from ...guards import lock_of
from .. import _seams
from .._members import MEMORY_REMEDY, ExtraMember, Member, NetworkMember
from .._module import ForecastModule
from .._trainers import worker_device
from ..data.query import Query
from .fast_path import SOLE_TRAINER
from .pace import Pace

# A member starts if the time left is this many times what an earlier one took beside its steps.
_OVERHEADS_TO_START = 2


class Outcome(NamedTuple):
    """What became of one member. Without a `member` or an `error`, its time ran out."""

    member: Member | None = None
    unseen: Tensor | None = None  # its forecasts of the trial, from before it had seen those rows
    seconds: float = 0
    error: Exception | None = None
    note: str = ""


class _Unseen(pl.Callback):
    """Keeps a network as it is before it has seen the newest rows."""

    allows_replay = True

    def __init__(self) -> None:
        self.weights: dict[str, Any] = {}

    def __deepcopy__(self, memo: dict) -> _Unseen:
        return self  # Darts copies a model's callbacks.

    def on_unseen(self, module: ForecastModule) -> None:
        """The fitting procedure calls this, if it has held those rows out."""
        self.weights = copy.deepcopy(module.network.state_dict())


@dataclass(frozen=True)
class Attempt:
    """One member's turn at a `Job`, on its own device and at its own pace."""

    data: Query
    trial: Query
    trainer: dict[str, Any]
    pace: Pace | None
    alone: bool  # whether no other member has started

    def _fit(
        self, model: TorchForecastingModel, data: Query, epochs: int = 0, *callbacks: Any
    ) -> Any:
        """The model after a fit, without its series and its callbacks."""
        users = copy.deepcopy(self.trainer.get("callbacks") or [])
        trainer = self.trainer | {"callbacks": [*callbacks, *filter(None, [self.pace]), *users]}
        _seams.set_trainer(model, trainer).fit(
            data.series,
            data.past,
            data.future,
            sample_weight=data.weight,
            epochs=epochs,
            verbose=False,
        )
        return _seams.set_trainer(_seams.cleaned(model), trainer | {"callbacks": []})

    def _network(self, member: NetworkMember) -> tuple[Member, Member | None]:
        """The member after its fit and, if the data allows, before it had seen the newest rows."""
        unseen = _Unseen()
        model = self._fit(member.model.untrained_model(), self.data, 0, unseen)
        if self.alone and self.pace and self.pace.is_pressed:  # There will be nothing to weigh.
            return replace(member, model=model), None
        if unseen.weights:
            earlier = copy.deepcopy(model)
            earlier.model.network.load_state_dict(unseen.weights)
        else:
            try:
                earlier = self._fit(member.model.untrained_model(), self.data.earlier())
            except ValueError:  # All the data was accepted, so a column begins in its newest rows.
                return replace(member, model=model), None
        return replace(member, model=model), replace(member, model=earlier)

    def train(self, member: Member) -> Outcome:
        """Fit a member to all the data, and get its forecasts of rows that it had not yet seen."""
        if isinstance(member, NetworkMember):
            member, earlier = self._network(member)
        else:
            member, earlier = (
                member.fitted(x, self.trainer) for x in (self.data, self.data.earlier())
            )
        unseen = earlier.backtest(self.trial) if earlier and self.trial else None
        if unseen is not None and unseen.isnan().all():
            raise ValueError("It forecast none of the newest rows.")
        return Outcome(member, unseen)

    def train_further(self, member: Member, epochs: int) -> Outcome:
        """Continue a copy of a network. An extra member starts afresh."""
        if isinstance(member, ExtraMember):
            return Outcome(member.fitted(self.data, self.trainer))
        model = self._fit(copy.deepcopy(member.model), self.data, epochs)
        return Outcome(replace(member, model=model))


type Work = Callable[[Attempt, Member], Outcome]


@dataclass(frozen=True)
class Job:
    """What all the members train on. The origins of `data` are the rows that are held out."""

    data: Query
    trial: Query  # the forecasts of those rows that are scored
    trainer: dict[str, Any]
    deadline: float | None  # by the wall clock, which other processes share
    # The seconds that each network in this process took beside its steps.
    overheads: list[float] = field(default_factory=list)

    def attempt(self, work: Work, member: Member, number: int, side_by_side: bool) -> Outcome:
        """Do the work for the member with this number, if it is the first or can finish in time."""
        # PyTorch has one generator in a process, so threads take turns, or no seed would hold.
        with lock_of(Job):
            start = time.time()
            overhead, alone = max(self.overheads, default=0), not (number or side_by_side)
            if number and start + _OVERHEADS_TO_START * overhead > (self.deadline or math.inf):
                return Outcome(note="out of time")
            pace = None if self.deadline is None else Pace(self.deadline, overhead / 2)
            trainer = self.trainer | worker_device(self.trainer, number if side_by_side else None)
            try:
                with SOLE_TRAINER.set(True), explain_out_of_memory(MEMORY_REMEDY):
                    outcome = work(Attempt(self.data, self.trial, trainer, pace, alone), member)
            except Exception as error:
                outcome = Outcome(error=_without_frames(error))
        seconds = time.time() - start
        if isinstance(outcome.member, NetworkMember):
            kept = {name: x for name, x in self.trainer.items() if name != "callbacks"}
            _seams.set_trainer(outcome.member.model, kept)
            self.overheads.append(seconds - (pace.seconds if pace else 0))
        if pace and pace.is_pressed:
            self.overheads.append(math.inf)  # What it has left is too little for another.
        if pace and pace.taken < pace.planned:
            note = f"cut short to {pace.taken} of {pace.planned} steps"
            outcome = outcome._replace(note=note)
        return outcome._replace(seconds=seconds)


def _without_frames(error: Exception) -> Exception:
    """The frames of an error and of its causes hold the activations."""
    cause: BaseException | None = error
    while cause is not None:
        traceback.clear_frames(cause.__traceback__)
        cause = cause.__context__
    return error


class _Parallel(joblib.Parallel):
    """Moves a bar as members finish. Not every backend can hand results over one by one."""

    def __init__(self, n_jobs: int | None, bar: tqdm) -> None:
        super().__init__(n_jobs, batch_size=1, max_nbytes=None)
        self.bar = bar

    def print_progress(self) -> None:
        self.bar.update(self.n_completed_tasks - self.bar.n)


def run(
    job: Job, work: Work, members: Sequence[Member], n_jobs: int | None, verbose: bool
) -> list[Outcome]:
    """Do the work for each member, under one progress bar."""
    side_by_side = joblib.effective_n_jobs(n_jobs) > 1
    attempts = (
        joblib.delayed(job.attempt)(work, member, number, side_by_side)
        for number, member in enumerate(members)
    )
    with tqdm(None, "Training", len(members), unit="member", delay=1, disable=not verbose) as bar:
        return _Parallel(n_jobs, bar)(attempts)
