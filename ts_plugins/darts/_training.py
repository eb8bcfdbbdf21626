"""The Darts model's side of `fit`."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any

import pytorch_lightning as pl
from darts.utils.data import TorchTrainingDataset
from darts.utils.likelihood_models.torch import BetaLikelihood
from torch.utils.data import RandomSampler, Subset

from ..arguments import Positive, check
from ..engine import explain_out_of_memory
from ..fitting import start
from ..fitting.holdout import MOST_VALIDATION_WINDOWS, Holdout
from ..fitting.intervals import best_factors, start_errors
from ..fitting.leads import find_leads
from ..fitting.marks import NO_MARKS, with_marks
from ..fitting.plan import GRADIENT_NORM, ROUNDS, Plan
from ..fitting.windows import Sample, WindowSet, draw
from ..guards import all_or_nothing
from ._calibration import width_losses
from ._callbacks import HoldOut, KeepBest, OneBar
from ._datasets import Batches, TrainingWindows, loader_arguments, sample_of, some_batches
from ._likelihoods import FAMILIES, beta_start
from ._module import ForecastModule
from ._predictor import windows_in_a_pass
from ._quiet import quiet
from ._reading import Lengths, Reading, by_role, training_origins
from ._schema import Schema
from ._seams import Fit, Seams, Several, time_index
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

    trained_marks = NO_MARKS  # By these, `diagnose` knows which rows not to score.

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
        loader = dict(dataloader_kwargs or {})
        batch_size = loader.pop("batch_size", self.model_params["batch_size"] and self.batch_size)
        length = epochs or self.n_epochs
        planned = trainer is None and length is None and "max_steps" not in self.trainer_params
        plan = Plan.for_size(*_size_of(train_dataset), batch_size, self.effort) if planned else None
        loader["batch_size"] = plan.batch_size if plan else batch_size or self.batch_size

        holdout = None
        if isinstance(train_dataset, TrainingWindows):
            loader = loader_arguments(loader)
            if isinstance(val_dataset, TrainingWindows):
                val_dataset = val_dataset.to_validate(train_dataset)
            elif plan or self.likelihood is not None:
                holdout = Holdout.of(train_dataset.windows)
        own = trainer is not None
        trainer = trainer or self._trainer_for(length, plan, verbose)
        fit = Fit(train_dataset, val_dataset, trainer, own, loader, plan, holdout)
        fit = _in_rounds(fit, plan) if plan else fit
        first_fit = self.model is None or not self.model.calibrated
        if holdout or plan:
            follower = HoldOut(holdout, fit.training, first_fit) if holdout else KeepBest()
            trainer.callbacks.insert(0, follower)  # type: ignore[attr-defined]
        return fit

    def _trainer_for(
        self, epochs: int | None, plan: Plan | None, verbose: bool | None
    ) -> pl.Trainer:
        given = self.trainer_params
        arguments = trainer_arguments(given, OneBar() if is_verbose(given, verbose) else None)
        if plan is None:
            arguments.setdefault("gradient_clip_val", self.gradient_clip_val)
            return self._new_trainer(arguments, -1 if epochs is None else epochs)
        arguments.setdefault("gradient_clip_val", self.gradient_clip_val or GRADIENT_NORM)
        arguments.setdefault("limit_train_batches", plan.steps)
        arguments["num_sanity_val_steps"] = -1  # The untrained model competes too.
        return self._new_trainer(arguments, ROUNDS)

    def _start_fit(self, fit: Fit, module: ForecastModule) -> Batches | None:
        in_float32 = fit.trainer.precision == "32-true" and not has_own_precision(self.model_params)
        fast = self.fast_path and in_float32
        settled = module.calibrated and self.n_epochs is None and fit.plan is None
        _calibrate(module.cpu().train(), fit)
        # Validation needs no gradients, so it takes batches as large as a forecast's.
        size = windows_in_a_pass(module, device_of(self.trainer_params))
        unseen = []
        if module.objective.has_width and fit.validation is not None and not fit.holdout:
            unseen = some_batches(fit.validation, MOST_VALIDATION_WINDOWS, size)
        module.steps = Steps(module, fast, fast and not fit.own_trainer, fit.plan, unseen, settled)
        if not isinstance(fit.training, TrainingWindows):
            return None
        tables = ((time_index(s), s.values(copy=False)) for s in fit.training.reading.series)
        self.trained_marks = with_marks(self.trained_marks, tables)
        return Batches(
            fit.training, fit.validation, fit.loader, max(size, fit.loader["batch_size"])
        )

    def _end_fit(
        self, trainer: pl.Trainer, module: ForecastModule, data: pl.LightningDataModule
    ) -> None:
        module.on_fit_end()  # After an error too, as it restores the loss's `reduction`.
        module.steps.stop()
        module.steps = Steps(module)
        data.teardown("fit")
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        callbacks[:] = [each for each in callbacks if not isinstance(each, HoldOut | KeepBest)]


def _size_of(dataset: TorchTrainingDataset) -> tuple[int, int]:
    """The numbers of windows and of target columns."""
    return len(dataset), dataset[0].future_target.shape[-1]


def _in_rounds(fit: Fit, plan: Plan) -> Fit:
    """The fit with enough windows to fill a round, and few enough to validate on after each."""
    training, validation, count = fit.training, fit.validation, plan.steps * plan.batch_size
    if isinstance(training, TrainingWindows):
        windows = fit.holdout.validation if fit.holdout else validation.windows  # type: ignore[union-attr]
        return fit._replace(
            training=training.restricted_to(
                training.windows.repeated_to(max(count, len(training)))
            ),
            validation=(validation or training).restricted_to(
                windows.at_most(MOST_VALIDATION_WINDOWS)
            ),
        )
    if validation is None:  # Its windows have no known order in time, so none is held out.
        validation = Subset(training, draw(len(training), MOST_VALIDATION_WINDOWS).tolist())
    sampling = {"sampler": RandomSampler(training, num_samples=count), "shuffle": False}
    own = set(sampling) & set(fit.loader)
    return fit._replace(validation=validation, loader=fit.loader if own else fit.loader | sampling)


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
        windows: WindowSet | Sample = fit.holdout.older if fit.holdout else training.distinct
        sample = start.read_windows(network, windows, pooled)  # type: ignore[arg-type]
    else:
        windows = sample = sample_of(training, network.shapes)
        start.read_sample(network, sample, new, pooled)
    if new:
        start.solve(network, errors := module.objective.errors, windows)
        if network.refiner is not None and network.shapes.past:
            network.refiner.leads.copy_(find_leads(network, sample))
        if errors is not None:
            sizes, standardised = start_errors(network, sample, by_width=not pooled)
            module.objective.error_size.copy_(sizes)
            errors.set_correlation(standardised)
        if isinstance(module.likelihood, BetaLikelihood):
            moments = network.target.mean(sizes.dtype), network.target.deviation, sizes
            module.objective.to_raw.copy_(beta_start(*(float(x.mean()) for x in moments)))
        if module.objective.has_width and not module.objective.measures_errors:
            # The spread that suits a skewed family may be far from the errors' size.
            size = windows_in_a_pass(module, module.device)
            losses = width_losses(module, some_batches(training, MOST_VALIDATION_WINDOWS, size))
            module.objective.error_size.mul_(best_factors(losses, network.shapes.horizon))
    module.calibrated = True
