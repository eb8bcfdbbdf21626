"""The Darts model's side of `fit`."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any

import pytorch_lightning as pl
from darts.utils.data import TorchTrainingDataset
from torch.utils.data import RandomSampler, Subset

from ..arguments import Positive, check
from ..engine import explain_out_of_memory
from ..fitting import start
from ..fitting.intervals import start_error
from ..fitting.plan import GRADIENT_NORM, MOST_VALIDATION_WINDOWS, ROUNDS, Plan, Progress
from ..guards import all_or_nothing
from ._callbacks import FollowPlan, OneBar
from ._datasets import Batches, TrainingWindows, loader_arguments, sample_of
from ._likelihoods import FAMILIES
from ._module import ForecastModule
from ._predictor import windows_in_a_pass
from ._quiet import quiet
from ._reading import Lengths, Reading, by_role, training_origins
from ._schema import Schema
from ._seams import Fit, Seams, Several
from ._steps import Steps
from ._trainers import device_of, has_own_precision, is_verbose, trainer_arguments

_MEMORY_REMEDY = (
    "Lower `batch_size` first, then `input_chunk_length`, `output_chunk_length`, `d_model` or "
    "`dim_feedforward`."
)


def _guarded(method: Callable) -> Callable:
    """Make a method that trains quiet, and leave the model as it was unless it succeeds."""

    @wraps(method)
    def guarded(self: "Training", *args: Any, **kwargs: Any) -> Any:
        with all_or_nothing(self), ExitStack() as undo:
            if (module := self.model) is not None:
                undo.callback(module.load_state_dict, copy.deepcopy(module.state_dict()))
                undo.callback(lambda: module.steps.stop())
            with quiet(self.model_params["show_warnings"]), explain_out_of_memory(_MEMORY_REMEDY):
                result = method(self, *args, **kwargs)
            undo.pop_all()
        return result

    return guarded


class Training(Seams):
    """Reads the training data, arranges the trainer, and gives the module its starting point."""

    fit = _guarded(Seams.fit)
    fit_from_dataset = _guarded(Seams.fit_from_dataset)
    lr_find = _guarded(Seams.lr_find)

    @_guarded
    @wraps(Seams.scale_batch_size)
    def scale_batch_size(self, *args: Any, **kwargs: Any) -> int:
        if "n" in kwargs:  # The tuner cannot lower a forecast's batch that already holds the data.
            kwargs.setdefault("batch_size", 1)
        return super().scale_batch_size(*args, **kwargs)

    def _training_windows(
        self, roles: dict[str, Several | None], stride: int, most: int | None
    ) -> TrainingWindows:
        check("stride", stride, Positive)
        check("max_samples_per_ts", most, Positive | None)
        given, lengths = by_role(roles), Lengths.of(self)
        schema = self.model and self.model.schema
        schema = schema or Schema.of(given, self.uses_static_covariates, self.needs_phase)
        origins = [training_origins(len(s), lengths, stride, most) for s in given["target"]]
        dataset = TrainingWindows(Reading(schema, given, origins, lengths, training=True))
        if self.likelihood is not None:
            support = FAMILIES[self.likelihood.type].support
            needs = f"`likelihood` {type(self.likelihood).__name__} needs values that are"
            dataset.reading.refuse("target", support.excludes, f"{needs} {support.words}.")
        return dataset

    def _arrange_fit(  # type: ignore[override]
        self,
        train_dataset: TorchTrainingDataset,
        val_dataset: TorchTrainingDataset | None = None,
        trainer: pl.Trainer | None = None,
        verbose: bool | None = None,
        epochs: int = 0,
        dataloader_kwargs: dict[str, Any] | None = None,
    ) -> Fit:
        given, loader = self.trainer_params, dict(dataloader_kwargs or {})
        batch_size = loader.pop("batch_size", self.model_params["batch_size"] and self.batch_size)
        if isinstance(train_dataset, TrainingWindows):
            loader = loader_arguments(loader)
            if isinstance(val_dataset, TrainingWindows):
                val_dataset = val_dataset.to_validate(train_dataset)
        fixed = {**loader, "batch_size": batch_size or self.batch_size}
        if trainer is not None:
            return Fit(train_dataset, val_dataset, trainer, True, fixed)

        length, bar = epochs or self.n_epochs, OneBar() if is_verbose(given, verbose) else None
        arguments = trainer_arguments(given, bar)
        if length is not None or "max_steps" in given:
            arguments.setdefault("gradient_clip_val", self.gradient_clip_val)
            trainer = self._new_trainer(arguments, -1 if length is None else length)
            return Fit(train_dataset, val_dataset, trainer, False, fixed)

        plan, training, validation = _planned(train_dataset, val_dataset, batch_size)
        progress = Progress(plan, first_fit=self.model is None or not self.model.calibrated)
        indexed = training if isinstance(training, TrainingWindows) else None
        loader["batch_size"] = plan.batch_size
        if indexed is None and not {"sampler", "shuffle"} & set(loader):
            sampler = RandomSampler(training, num_samples=plan.steps * plan.batch_size)
            loader |= {"sampler": sampler, "shuffle": False}
        arguments["callbacks"].append(FollowPlan(progress, indexed))
        arguments.setdefault("gradient_clip_val", self.gradient_clip_val or GRADIENT_NORM)
        arguments.setdefault("limit_train_batches", plan.steps)
        arguments["num_sanity_val_steps"] = -1  # The untrained model competes too.
        return Fit(training, validation, self._new_trainer(arguments, ROUNDS), False, loader, plan)

    def _start_fit(self, fit: Fit, module: ForecastModule) -> Batches | None:
        in_float32 = fit.trainer.precision == "32-true" and not has_own_precision(self.model_params)
        fast = self.fast_path and in_float32
        module.steps = Steps(module, fast, autocast=fast and not fit.own_trainer, plan=fit.plan)
        _calibrate(module.cpu().train(), fit)
        if not isinstance(fit.training, TrainingWindows):
            return None
        # Validation needs no gradients, so it takes batches as large as a forecast's.
        size = windows_in_a_pass(module, device_of(self.trainer_params))
        return Batches(
            fit.training, fit.validation, fit.loader, max(size, fit.loader["batch_size"])
        )

    def _end_fit(self, module: ForecastModule, data: pl.LightningDataModule) -> None:
        module.on_fit_end()  # After an error too, as it restores the loss's `reduction`.
        module.steps.stop()
        module.steps = Steps(module)
        data.teardown("fit")


def _planned(
    training: TorchTrainingDataset, validation: TorchTrainingDataset | None, batch_size: int | None
) -> tuple[Plan, TorchTrainingDataset, TorchTrainingDataset]:
    """The plan of a fit, with its datasets for training and validation."""
    if not isinstance(training, TrainingWindows):
        if validation is None:  # Its windows have no known order in time, so none is held out.
            every = 1 + len(training) // MOST_VALIDATION_WINDOWS
            validation = Subset(training, range(0, len(training), every))
        columns = training[0].future_target.shape[-1]
        return Plan.for_size(len(training), columns, batch_size), training, validation
    plan = Plan.for_windows(training.windows, validation and validation.windows, batch_size)
    assert plan.validation is not None and plan.older is not None
    validation = (validation or training).restricted_to(plan.validation)
    return plan, training.restricted_to(plan.round_windows(plan.older)), validation


def _calibrate(module: ForecastModule, fit: Fit) -> None:
    """Set the statistics and, at the first fit, the linear start and the distributions' width."""
    network, training, new = module.network, fit.training, not module.calibrated
    pooled = module.objective.units == "none"  # Columns of shares keep their own levels.
    if isinstance(training, TrainingWindows):
        reading, store = training.reading, training.store
        reading.refuse_empty_columns()
        schema = module.schema = module.schema or reading.schema
        start.read_series(network, store, reading.series[0].freq, new)
        start.prepare(network, store, schema.most_outliers, by_change=fit.plan is not None)
        if isinstance(fit.validation, TrainingWindows) and fit.validation.store is not store:
            start.prepare(network, fit.validation.store, schema.most_outliers, by_change=False)
        windows = (fit.plan and fit.plan.older) or training.windows
        sample = start.start_from_windows(network, windows, new, pooled)
    else:
        sample = sample_of(training, network.shapes)
        start.start_from_sample(network, sample, new, pooled)
    if new and module.likelihood is not None:
        module.objective.error_size.copy_(start_error(network, sample))
    module.calibrated = True
