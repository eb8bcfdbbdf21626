"""The Darts model's side of `fit`."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from darts import TimeSeries
from darts.models.forecasting.torch_forecasting_model import MixedCovariatesTorchModel
from darts.utils.data.utils import _process_sample_weight
from pytorch_lightning.callbacks import ProgressBar
from torch.utils.data import DataLoader, Subset

from ..arguments import Positive, check
from ..engine import explain_out_of_memory
from . import _calibration as calibration
from ._datasets import TrainingWindows, loader_arguments
from ._likelihoods import FAMILIES
from ._module import ForecastModule
from ._progress import OneBar
from ._quiet import quiet
from ._reading import Lengths, Reading, by_role, check_lengths
from ._schema import Schema
from ._stopping import MOST_EPOCHS, HeldOut, SelfStopping, steps_in_a_round

# Self-stopping judges each round on at most this many windows.
_MOST_JUDGES = 512
# How many activations of one layer a batch may hold: what fits a CPU's cache, or fills a GPU.
_BATCH_ACTIVATIONS = {"cpu": 2**19, "cuda": 2**25}
_MOST_SEQUENCES = 2**15  # CUDA's attention kernels launch fewer than 65,536 of them.


def _all_or_nothing(method: Callable) -> Callable:
    """Make a method that trains leave the model as it was if it raises."""

    @wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = {**vars(self), "_random_instance": copy.deepcopy(self._random_instance)}
        weights = self.model and copy.deepcopy(self.model.state_dict())
        try:
            with quiet(self.model_params["show_warnings"]), explain_out_of_memory():
                return method(self, *args, **kwargs)
        except Exception:
            self.__dict__ = before
            if weights:
                self.model.load_state_dict(weights)
            raise

    return guarded


class Training(MixedCovariatesTorchModel):
    """Builds the datasets, the trainer and the model's starting point."""

    fit = _all_or_nothing(MixedCovariatesTorchModel.fit)
    fit_from_dataset = _all_or_nothing(MixedCovariatesTorchModel.fit_from_dataset)
    lr_find = _all_or_nothing(MixedCovariatesTorchModel.lr_find)
    scale_batch_size = _all_or_nothing(MixedCovariatesTorchModel.scale_batch_size)

    def _verify_static_covariates(self, static_covariates: Any) -> None:
        """Text is welcome; `Schema.statics` does the checking."""

    def _verify_dtypes(self, ds_output: Any) -> None:
        """Any mix of dtypes works."""

    def _lengths(self, n: int = 0) -> Lengths:
        H = self.output_chunk_length
        return Lengths(self.input_chunk_length, H, self.output_chunk_shift, max(n, H))

    def _schema_for(self, roles: dict[str, Sequence[TimeSeries]]) -> Schema:
        """The fitted layout, or else that of the first of these series."""
        if self.model is not None and self.model.schema is not None:
            return self.model.schema
        first = {role: each[0] for role, each in roles.items() if role != "weight"}
        cyclic = bool(getattr(self, "cycle_length", None))
        return Schema.of(first, self.uses_static_covariates, cyclic)

    # `fit`, `lr_find` and `scale_batch_size` all pass through here, before any state is final.
    def _setup_for_fit_from_dataset(self, *args: Any, **kwargs: Any) -> Any:
        self._first_schema: Schema | None = None
        try:
            return super()._setup_for_fit_from_dataset(*args, **kwargs)
        finally:
            del self._first_schema

    def _build_train_dataset(
        self,
        series: Sequence[TimeSeries],
        past_covariates: Sequence[TimeSeries] | None,
        future_covariates: Sequence[TimeSeries] | None,
        sample_weight: Sequence[TimeSeries] | str | None,
        max_samples_per_ts: int | None,
        stride: int = 1,
    ) -> TrainingWindows:
        check("stride", stride, Positive)
        check("max_samples_per_ts", max_samples_per_ts, Positive | None)
        L, H, shift, _ = lengths = self._lengths()
        shifted = " + `output_chunk_shift`" if shift else ""
        check_lengths(
            series, L + shift + H, f"`input_chunk_length` + `output_chunk_length`{shifted}"
        )
        weights = _process_sample_weight(sample_weight, series)
        roles = by_role(
            target=series, past=past_covariates, future=future_covariates, weight=weights
        )
        # The validation series come second, and must be read like the training series.
        schema = self._first_schema = getattr(self, "_first_schema", None) or self._schema_for(
            roles
        )
        newest_first = (np.arange(len(s) - H - shift, L - 1, -stride) for s in series)
        origins = [steps[:max_samples_per_ts][::-1] for steps in newest_first]
        reading = Reading(schema, roles, origins, lengths, training=True)
        dataset = TrainingWindows(reading)
        if self.likelihood is not None:
            support = FAMILIES[self.likelihood.type].support
            needs = f"`likelihood` {type(self.likelihood).__name__} needs values that are"
            reading.refuse("target", support.excludes, f"{needs} {support.words}.")
        return dataset

    def _trainer_arguments(self, bar: ProgressBar | None) -> dict[str, Any]:
        """The user's arguments over our defaults. A loaded model may have none of Darts' own."""
        arguments = {
            "logger": False,
            "enable_checkpointing": False,
            "enable_model_summary": False,
            "num_sanity_val_steps": 0,
            "precision": "32-true",
            "gradient_clip_val": self.gradient_clip_val,
            **self.trainer_params,
        }
        if arguments.get("accelerator", "auto") == "auto":  # Apple's GPUs refuse float64 data.
            arguments["accelerator"] = self._device().type
        callbacks = list(arguments.get("callbacks") or [])
        if not any(isinstance(callback, ProgressBar) for callback in callbacks):
            arguments["enable_progress_bar"] = bar is not None
            callbacks += [bar] if bar else []
        return {**arguments, "callbacks": callbacks}

    def _device(self) -> torch.device:
        """Where to forecast without a trainer: the first device that the user's settings name."""
        accelerator = self.trainer_params.get("accelerator", "auto")
        if accelerator not in ("auto", "gpu", "cuda") or not torch.cuda.is_available():
            return torch.device("cpu")
        devices = self.trainer_params.get("devices")
        single = isinstance(devices, list | tuple) and len(devices) == 1
        return torch.device("cuda", devices[0] if single else torch.cuda.current_device())

    def _inference_batch_size(self, module: ForecastModule) -> int:
        """Windows in a batch that needs no gradients."""
        network = module.network.architecture
        by_memory = _BATCH_ACTIVATIONS[self._device().type] // network.activations
        return max(min(by_memory, _MOST_SEQUENCES // network.folds), 1)

    def _is_verbose(self, verbose: bool | None) -> bool:
        return self.trainer_params.get("enable_progress_bar", True) if verbose is None else verbose

    @property
    def _has_own_precision(self) -> bool:
        return "precision" in (self.model_params.get("pl_trainer_kwargs") or {})

    def _setup_for_train(
        self,
        train_dataset: Any,
        val_dataset: Any = None,
        trainer: pl.Trainer | None = None,
        verbose: bool | None = None,
        epochs: int = 0,
        dataloader_kwargs: dict[str, Any] | None = None,
        load_best: bool = False,
    ) -> dict[str, Any]:
        everything, own_trainer, held_out = train_dataset, trainer is not None, None
        visible = everything
        indexed = isinstance(train_dataset, TrainingWindows)
        if trainer is None:
            length = epochs or self.n_epochs
            stops_itself = length is None and "max_steps" not in self.trainer_params
            bar = OneBar(open_ended=length is None) if self._is_verbose(verbose) else None
            arguments = self._trainer_arguments(bar)
            if stops_itself:
                batch_size: Any = (dataloader_kwargs or {}).get("batch_size", self.batch_size)
                steps = steps_in_a_round(math.ceil(len(train_dataset) / batch_size))
                train_dataset, val_dataset, held_out, visible = _in_rounds(
                    train_dataset, val_dataset, steps * batch_size
                )
                arguments.setdefault("limit_train_batches", steps)
                arguments["num_sanity_val_steps"] = -1  # The untrained model competes too.
                arguments["callbacks"].append(SelfStopping(held_out))
                length = MOST_EPOCHS * (arguments.get("check_val_every_n_epoch") or 1)
            trainer = self._init_trainer(arguments, -1 if length is None else length)
        if self.model is not None:
            self.model.trainer = None  # Darts would otherwise advise against a second fit.

        loader = loader_arguments(dataloader_kwargs) if indexed else dict(dataloader_kwargs or {})
        parameters = super()._setup_for_train(
            train_dataset, val_dataset, trainer, verbose, max(epochs, 1), loader, load_best
        )
        module = parameters["model"].cpu().train()
        module.may_accelerate = trainer.precision == "32-true" and not self._has_own_precision
        module.may_autocast = module.may_accelerate and not own_trainer
        _calibrate(module, everything, visible, held_out)
        if indexed and val_dataset is not None:  # Darts would validate in batches of `batch_size`.
            size = max(self.batch_size, self._inference_batch_size(module))
            parameters["datamodule"].val_dataloader = partial(_loader, val_dataset, size, loader)
        return parameters

    def _train(
        self, trainer: pl.Trainer, model: ForecastModule, datamodule: Any, **kwargs: Any
    ) -> None:
        try:
            super()._train(trainer, model, datamodule, **kwargs)
        finally:
            model.on_fit_end()  # After an error too, as it restores the loss's `reduction`.
            model.release()
            for dataset in (datamodule.train_dataset, datamodule.val_dataset):
                if isinstance(dataset, TrainingWindows):
                    dataset.store.release()


def _loader(dataset: TrainingWindows, size: int, arguments: dict[str, Any]) -> DataLoader:
    return DataLoader(dataset, size, collate_fn=arguments["collate_fn"])


def _in_rounds(training: Any, validation: Any, size: int) -> tuple[Any, Any, HeldOut | None, Any]:
    """The datasets of a fit that stops itself: at least `size` windows to train on and a sample to
    judge by; then the held-out windows, if any, and the windows that the linear start may see."""
    if not isinstance(training, TrainingWindows):
        if validation is None:  # Its windows have no known order in time, so none is held out.
            validation = Subset(
                training, range(0, len(training), 1 + len(training) // _MOST_JUDGES)
            )
        return training, validation, None, training
    visible, newest = training, None
    if validation is None:
        older, newest = (training.ids[mask] for mask in training.split())
        visible, validation = training.with_ids(older), training.with_ids(newest)
    repeated = visible.with_ids(np.resize(visible.ids, max(size, len(visible))))
    held_out = None if newest is None else HeldOut(repeated, newest, training.ids)
    return repeated, validation.sample(_MOST_JUDGES), held_out, visible


@torch.no_grad()
def _calibrate(
    module: ForecastModule, everything: Any, visible: Any, held_out: HeldOut | None
) -> None:
    """Set the statistics and, at the first fit, the linear start from the `visible` windows."""
    network = module.network
    sample = calibration.draw(visible, network)
    calibration.set_statistics(network, everything, sample)
    if module.schema is None and isinstance(everything, TrainingWindows):
        module.schema = everything.reading.schema
    if module.calibrated:
        return
    if network.linear_skip is not None:
        if (start := calibration.solve_linear_start(network, sample)) is not None:
            network.linear_skip.start.copy_(start)
        if held_out:
            whole = calibration.draw(everything, network)
            held_out.linear_start = calibration.solve_linear_start(network, whole)
    if module.likelihood is not None:
        module.objective.error_size.copy_(calibration.start_error(network, sample))
    module.calibrated = True
