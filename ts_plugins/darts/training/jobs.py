"""Training the members of an ensemble, in turn or side by side."""

import copy
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

import joblib
import pytorch_lightning as pl
from darts.models.forecasting.torch_forecasting_model import TorchForecastingModel
from torch import Tensor
from tqdm.auto import tqdm

from ...guards import lock_of
from .. import _seams
from .._members import ExtraMember, Member, NetworkMember
from .._module import ForecastModule
from .._trainers import worker_device
from ..data.query import Query


class Outcome(NamedTuple):
    """What became of one member. Without a `member` or an `error`, its time ran out."""

    member: Member | None = None
    unseen: Tensor | None = None  # its forecasts of the trial, from before it had seen those rows
    seconds: float = 0
    error: Exception | None = None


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
class Job:
    """What all the members train on. The origins of `data` are the rows that are held out."""

    data: Query
    trial: Query  # the forecasts of those rows that are scored
    trainer: dict[str, Any]
    deadline: float | None  # by the wall clock, which other processes share

    def _fit(
        self, model: TorchForecastingModel, data: Query, epochs: int = 0, *callbacks: Any
    ) -> Any:
        """The model after a fit on this worker's device, without its series and its callbacks."""
        trainer = {**self.trainer, **worker_device(self.trainer)}
        trainer["callbacks"] = [*callbacks, *copy.deepcopy(trainer.get("callbacks") or [])]
        if self.deadline is not None:
            trainer["max_time"] = timedelta(seconds=max(self.deadline - time.time(), 1e-3))
        _seams.set_trainer(model, trainer).fit(
            data.series,
            data.past,
            data.future,
            sample_weight=data.weight,
            epochs=epochs,
            verbose=False,
        )
        kept = {name: x for name, x in self.trainer.items() if name != "callbacks"}
        return _seams.set_trainer(_seams.cleaned(model), kept)

    def _network(self, member: NetworkMember) -> tuple[Member, Member | None]:
        """The member after its fit and, if the data allows, before it had seen the newest rows."""
        unseen = _Unseen()
        model = self._fit(member.model.untrained_model(), self.data, 0, unseen)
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
            member, earlier = member.fitted(self.data), member.fitted(self.data.earlier())
        unseen = earlier.backtest(self.trial) if earlier and self.trial else None
        if unseen is not None and unseen.isnan().all():
            raise ValueError("It forecast none of the newest rows. It may not accept gaps.")
        return Outcome(member, unseen)

    def train_further(self, member: Member, epochs: int) -> Outcome:
        """Continue a copy of a network. An extra member starts afresh."""
        if isinstance(member, ExtraMember):
            return Outcome(member.fitted(self.data))
        model = self._fit(copy.deepcopy(member.model), self.data, epochs)
        return Outcome(replace(member, model=model))


def _attempt(work: Callable[[], Outcome], deadline: float | None, first: bool) -> Outcome:
    # PyTorch has one generator in a process, so threads take turns, or no seed would hold.
    with lock_of(Job):
        start = time.time()
        if deadline is not None and start > deadline and not first:
            return Outcome()
        try:
            outcome = work()
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They hold the activations.
            outcome = Outcome(error=error)
    stopped = deadline is not None and time.time() > deadline
    if stopped and isinstance(outcome.member, NetworkMember) and not first:
        outcome = Outcome()
    return outcome._replace(seconds=time.time() - start)


class _Parallel(joblib.Parallel):
    """Moves a bar as members finish. Not every backend can hand results over one by one."""

    def __init__(self, n_jobs: int | None, bar: tqdm) -> None:
        super().__init__(n_jobs, batch_size=1, max_nbytes=None)
        self.bar = bar

    def print_progress(self) -> None:
        self.bar.update(self.n_completed_tasks - self.bar.n)


def run(
    work: Callable[[Member], Outcome],
    members: Sequence[Member],
    deadline: float | None,
    n_jobs: int | None,
    verbose: bool,
) -> list[Outcome]:
    """Do the work for each member, under one progress bar."""
    attempts = (
        joblib.delayed(_attempt)(partial(work, member), deadline, first=not i)
        for i, member in enumerate(members)
    )
    with tqdm(None, "Training", len(members), unit="member", delay=1, disable=not verbose) as bar:
        return _Parallel(n_jobs, bar)(attempts)
