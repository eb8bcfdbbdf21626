"""The Darts model's side of `fit`: its windows, its trainer, and the start of the procedure."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import wraps
from typing import Any, NamedTuple

import pytorch_lightning as pl
from darts.models.forecasting.torch_forecasting_model import TorchForecastingModel
from darts.utils.data import TorchTrainingDataset
from darts.utils.ts_utils import series2seq
from torch.utils.data import RandomSampler, Subset

from ...arguments import Positive, check
from ...distributions.likelihoods import FAMILIES
from ...engine import explain_out_of_memory
from ...fitting import lengths, procedure
from ...fitting.fingerprints import with_fingerprints
from ...fitting.plan import GRADIENT_NORM, ROUNDS, Plan, budget_of
from ...fitting.windows import Sample, Split, WindowSet, draw, validation_size
from ...guards import all_or_nothing
from .. import _seams
from .._module import ForecastModule
from .._quiet import quiet
from .._trainers import device_of, has_own_precision, is_verbose, trainer_arguments
from ..data.datasets import (
    Batches,
    TrainingWindows,
    from_stock,
    loader_arguments,
    sample_of,
    some_batches,
)
from ..data.reading import Lengths, Reading, by_role, schema_of, training_origins
from .callbacks import Follower, OneBar, OnValidationSeries, Stages
from .optimizer import suits_soap
from .steps import Steps

# A round validates on at most one window for every so many that it trains on.
_TRAINED_PER_VALIDATED = 8
_MEMORY_REMEDY = (
    "Lower `batch_size` first, then `input_chunk_length`, `output_chunk_length`, `d_model` or "
    "`dim_feedforward`."
)


class Fit(NamedTuple):
    """What one fit runs on."""

    training: TorchTrainingDataset
    validation: TorchTrainingDataset | None
    trainer: pl.Trainer
    loader: dict[str, Any]
    plan: Plan | None
    split: Split | None
    own_trainer: bool
    own_validation: bool


def guarded(method: Callable) -> Callable:
    """Make a method that trains quiet, and leave the model as it was unless it succeeds."""

    @wraps(method)
    def run(model: TorchForecastingModel, *args: Any, **kwargs: Any) -> Any:
        with all_or_nothing(model), ExitStack() as undo:
            if (module := model.model) is None:
                _derive_lengths(model, *args[:1], **kwargs)
            else:
                undo.callback(module.load_state_dict, copy.deepcopy(module.state_dict()))
                undo.callback(lambda: module.steps.stop())
            with quiet(model.model_params["show_warnings"]), explain_out_of_memory(_MEMORY_REMEDY):
                result = method(model, *args, **kwargs)
            undo.pop_all()
        return result

    return run


def _derive_lengths(
    model: TorchForecastingModel, series: Any = None, train_dataset: Any = None, **_: Any
) -> None:
    """Set those lengths of a new model that were left to the data."""
    names = "input_chunk_length", "output_chunk_length"
    L, H = (model.model_params[name] for name in names)
    if L and H:
        return
    data = series if train_dataset is None else train_dataset
    if isinstance(data, TorchTrainingDataset):
        found = len(data[0].past_target), len(data[0].future_target)
    else:
        tables, freq = [s.values(copy=False) for s in series2seq(data)], series2seq(data)[0].freq
        found = lengths.derived(tables, freq, (L, H), model.seasons, reader="pretrained")
    model.pl_module_params.update(zip(names, found, strict=True))


def training_windows(
    model: TorchForecastingModel,
    roles: dict[str, _seams.Several | None],
    stride: int,
    most: int | None,
) -> TrainingWindows:
    """The checked windows of some series, at `most` that many of each."""
    check("stride", stride, Positive)
    check("max_samples_per_ts", most, Positive | None)
    given, geometry = by_role(roles), Lengths.of(model)
    origins = [training_origins(len(s), geometry, stride, most) for s in given["target"]]
    reading = Reading(schema_of(model, given), given, origins, geometry, training=True)
    dataset = TrainingWindows(reading)
    if model.likelihood is not None:
        support = FAMILIES[model.likelihood.type.value].support
        needs = f"`likelihood` {type(model.likelihood).__name__} needs values that are"
        reading.refuse("target", support.excludes, f"{needs} {support.words}.")
    return dataset


def arrange(
    model: TorchForecastingModel,
    train_dataset: TorchTrainingDataset,
    val_dataset: TorchTrainingDataset | None = None,
    trainer: pl.Trainer | None = None,
    verbose: bool | None = None,
    epochs: int = 0,
    dataloader_kwargs: dict[str, Any] | None = None,
) -> Fit:
    """Decide how long to train, and on which windows."""
    loader, plan, split = dict(dataloader_kwargs or {}), None, None
    batch_size = loader.pop("batch_size", model.model_params["batch_size"] and model.batch_size)
    length = epochs or model.n_epochs
    if trainer is None and length is None and "max_steps" not in model.trainer_params:
        w = from_stock(_seams.stack([train_dataset[0]]))
        covariates = any(x is not None for x in (w.past_covariates, w.future_covariates))
        budget = budget_of(model.is_pretrained, model.options_of(model)["linear_skip"], covariates)
        size = w.past_target.shape[-1], model.work(*Lengths.of(model)[:2])
        plan = Plan.of(budget, len(train_dataset), *size, batch_size, model.effort)
    loader["batch_size"] = plan.batch_size if plan else batch_size or model.batch_size

    if isinstance(train_dataset, TrainingWindows):
        loader = loader_arguments(loader)
        if isinstance(val_dataset, TrainingWindows):
            val_dataset = val_dataset.to_validate(train_dataset)
        elif plan or (model.likelihood is not None and (length or not model.is_pretrained)):
            split = Split.of(train_dataset.windows)
    own = trainer is not None, val_dataset is not None
    trainer = trainer or _new_trainer(model, length, plan, verbose, val_dataset is not None)
    fit = Fit(train_dataset, val_dataset, trainer, loader, plan, split, *own)
    return _in_rounds(fit, plan) if plan else fit


def _new_trainer(
    model: TorchForecastingModel,
    epochs: int | None,
    plan: Plan | None,
    verbose: bool | None,
    validates: bool,
) -> pl.Trainer:
    given = model.trainer_params
    arguments = trainer_arguments(given, OneBar() if is_verbose(given, verbose) else None)
    if plan is None:
        arguments.setdefault("gradient_clip_val", model.gradient_clip_val)
        return _seams.new_trainer(model, arguments, -1 if epochs is None else epochs)
    arguments.setdefault("gradient_clip_val", model.gradient_clip_val or GRADIENT_NORM)
    arguments.setdefault("limit_train_batches", plan.steps)
    if validates:
        arguments["num_sanity_val_steps"] = -1  # The untrained model competes too.
    return _seams.new_trainer(model, arguments, ROUNDS)


def _in_rounds(fit: Fit, plan: Plan) -> Fit:
    """The fit with enough windows to fill a round, and few enough to validate on after each."""
    training, validation, count = fit.training, fit.validation, plan.steps * plan.batch_size
    if isinstance(training, TrainingWindows):
        windows = fit.split.newest if fit.split else (validation or training).windows
        if not fit.own_validation:  # These losses are only shown, so they must cost little.
            windows = windows.at_most(max(count // _TRAINED_PER_VALIDATED, plan.batch_size))
        return fit._replace(
            training=training.restricted_to(
                training.windows.repeated_to(max(count, len(training)))
            ),
            validation=(validation or training).restricted_to(windows.to_validate()),
        )
    if validation is None:  # Its windows have no known order in time, so none is held out.
        validation = Subset(training, draw(len(training), validation_size(1)).tolist())
    sampling = {"sampler": RandomSampler(training, num_samples=count), "shuffle": False}
    own = set(sampling) & set(fit.loader)
    return fit._replace(validation=validation, loader=fit.loader if own else fit.loader | sampling)


def _initialise(module: ForecastModule, fit: Fit) -> None:
    """The procedure's first step, on our own windows or on a sample of a custom dataset."""
    forecaster = replace(module.cpu().train().forecaster, initialised=module.initialised)
    data: WindowSet | Sample
    if isinstance(fit.training, TrainingWindows):
        reading = fit.training.reading
        reading.refuse_empty_columns()
        module.schema = module.schema or reading.schema
        data, freq = fit.training.distinct, reading.series[0].freq
    else:
        data, freq = sample_of(fit.training, module.network.shapes), 1
    sample = procedure.learn_statistics(forecaster, data, freq, by_change=fit.plan is not None)
    if module.schema and module.network.effects.kinds is None:
        module.schema = replace(module.schema, calendar_step=None)
    if fit.own_validation and isinstance(fit.validation, TrainingWindows):
        procedure.prepare(module.network, fit.validation.store)
    if not module.initialised:
        procedure.initialise(forecaster, fit.split.older if fit.split else data, sample)


def start(model: TorchForecastingModel, fit: Fit, module: ForecastModule) -> Batches | None:
    """Make the module ready for its first step. The result serves our own windows."""
    _initialise(module, fit)
    in_float32 = fit.trainer.precision == "32-true" and not has_own_precision(model.model_params)
    fast = model.fast_path and in_float32
    further = module.initialised and model.n_epochs is None and fit.plan is None
    own_windows = isinstance(fit.training, TrainingWindows)
    soap = fit.plan is not None and own_windows and suits_soap(module, model.pl_module_params)
    module.steps = Steps(module, fast, fast and not fit.own_trainer, fit.plan, further, soap)

    # Validation needs no gradients, so it takes batches as large as a forecast's.
    size = module.forecaster.capacity(device_of(model.trainer_params))
    follower: Follower
    if fit.split:
        follower = Stages(fit.split, fit.training, module.initialised)
    else:
        calibrates = fit.own_validation and module.objective.has_width
        unseen = some_batches(fit.validation, size) if calibrates else []
        follower = OnValidationSeries(
            unseen, fit.own_validation, bool(fit.plan and fit.own_validation)
        )
    fit.trainer.callbacks.insert(0, follower)  # type: ignore[attr-defined]
    module.initialised = True

    if not isinstance(fit.training, TrainingWindows):
        return None
    tables = ((_seams.time_index(s), s.values(copy=False)) for s in fit.training.reading.series)
    model.trained_marks = with_fingerprints(model.trained_marks, tables)
    return Batches(fit.training, fit.validation, fit.loader, max(size, fit.loader["batch_size"]))


def end(trainer: pl.Trainer, module: ForecastModule, data: pl.LightningDataModule) -> None:
    """Free what only the fit needed, also after an error."""
    module.on_fit_end()  # This restores the loss's `reduction`.
    module.steps.stop()
    module.steps = Steps(module)
    data.teardown("fit")
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    callbacks[:] = [each for each in callbacks if not isinstance(each, Follower)]
