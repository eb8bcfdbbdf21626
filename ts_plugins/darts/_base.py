"""The base classes that make a Darts model of a network."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd
import pytorch_lightning as pl
import torch
from darts.models.forecasting.torch_forecasting_model import DEFAULT_DARTS_FOLDER
from darts.utils.serialization import add_safe_globals

from ..arguments import Count, Length, Rule, check, document, plain, values_of
from ..distributions.likelihoods import FAMILIES
from ..engine import explain_out_of_memory
from ..fitting.config import PAPER_TRAINING, USUAL_BATCH_SIZE, TrainingConfig
from ..fitting.fingerprints import NO_FINGERPRINTS
from ..guards import all_or_nothing, lock_of
from ..networks import Network, NetworkConfig, SeriesConfig, SurroundConfig
from ._arguments import DartsKeywords
from ._overrides import TorchModel
from ._quiet import quiet
from ._seams import default_path
from .files import saving
from .inference import routes
from .inference.predictor import MEMORY_REMEDY
from .training.arranging import guarded

_LIKELIHOOD = Rule(
    "None or one of the classes in `darts.utils.likelihood_models.torch`, instantiated",
    lambda v: v is None or (hasattr(v, "compute_loss") and v.type.value in FAMILIES),
)


@dataclass(eq=False, repr=False)
class SingleModel(TorchModel, SeriesConfig, TrainingConfig, NetworkConfig):
    """What all the Darts models but the ensemble have in common."""

    architecture: ClassVar[type[Network] | None]
    # The parts of `SurroundConfig` that a model has by its nature, and not as arguments.
    fixed_options: ClassVar[dict[str, Any]] = {}
    length_rule: ClassVar[Any] = Length
    reads_calendar: ClassVar[bool] = True

    trained_marks = NO_FINGERPRINTS  # By these, `diagnose` knows which rows not to score.
    compact_outputs = True  # Weights of the first two formats give each quantile its own output.
    supports_static_covariates = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        document(cls)
        if hasattr(cls, "architecture"):
            add_safe_globals([cls, *filter(None, [cls.architecture])])

    def __post_init__(self, *_: Any) -> None:
        given = {name: plain(value) for name, value in self.model_params.items()}
        rules = {"input_chunk_length": self.length_rule, "output_chunk_length": self.length_rule}
        for name, rule in {**rules, "output_chunk_shift": Count, "likelihood": _LIKELIHOOD}.items():
            check(name, given[name], rule)
        self.check(given["input_chunk_length"])  # The config's, which covers all the fields.
        if given["lr_scheduler_cls"] and (self.warmup_steps or self.lr_schedule == "cosine"):
            raise ValueError(
                "`lr_scheduler_cls` replaces `lr_schedule` and `warmup_steps`. Choose one."
            )
        if self.torch_compile and not self.fast_path:
            raise ValueError("`fast_path=False` trains eagerly, so it excludes `torch_compile`.")
        given["work_dir"] = os.fspath(given["work_dir"] or os.path.abspath(DEFAULT_DARTS_FOLDER))
        module = self._initialise(given, self.use_static_covariates)
        self.batch_size = self.batch_size or USUAL_BATCH_SIZE  # Darts' own tools read it.
        module["use_reversible_instance_norm"] = None  # `Surround` does this.
        # A length that the first fit will derive is 1 until then.
        module |= {name: module[name] or 1 for name in rules}
        self.pl_module_params = {k: plain(x) for k, x in module.items() if x is not None}

    @classmethod
    def options_of(cls, arguments: object) -> dict[str, Any]:
        """The `SurroundConfig` of a model or a forecaster of this kind."""
        declared = SurroundConfig if isinstance(arguments, SurroundConfig) else SeriesConfig
        return (
            values_of(SurroundConfig(), SurroundConfig)
            | values_of(arguments, declared)
            | cls.fixed_options
        )

    # Training

    fit = guarded(TorchModel.fit)
    fit_from_dataset = guarded(TorchModel.fit_from_dataset)
    lr_find = guarded(TorchModel.lr_find)

    @guarded
    @wraps(TorchModel.scale_batch_size)
    def scale_batch_size(self, *args: Any, **kwargs: Any) -> int:
        if "n" in kwargs:  # The tuner cannot lower a forecast's batch that already holds the data.
            kwargs.setdefault("batch_size", 1)
        return super().scale_batch_size(*args, **kwargs)

    @property
    def history_(self) -> pd.DataFrame:
        """The last fit's losses by round, or by epoch with `n_epochs`.

        The training loss is the mean over the round. The validation loss is NaN where its windows
        were not held out.
        """
        if self.model is None:
            raise AttributeError("There is no `history_` before `fit`.")
        columns = ["round", "steps", "training_loss", "validation_loss"]
        return pd.DataFrame(self.model.history, columns=columns).set_index("round")

    @property
    def seasons_(self) -> tuple[float, ...]:
        """The seasons that the model reads, in steps, the main one first."""
        if self.model is None:
            raise AttributeError("There is no `seasons_` before `fit`.")
        return self.model.network.seasons

    # Forecasting. Darts keeps a call's horizon and samples on the module, so threads take turns.

    @wraps(TorchModel.predict)
    def predict(self, n: int, *args: Any, **kwargs: Any) -> Any:
        check("n", n, Length)
        with lock_of(self):
            return self._unseeded_predict(n, *args, **kwargs)

    @wraps(TorchModel.predict_from_dataset)
    def predict_from_dataset(
        self, n: int, dataset: Any, trainer: pl.Trainer | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        if trainer is not None and trainer.world_size > 1:
            trainer = None  # Each process would return only a part of the series.
        with lock_of(self):
            if trainer is not None or routes.needs_trainer(self, dataset, kwargs):
                with (
                    quiet(self.model_params["show_warnings"]),
                    explain_out_of_memory(MEMORY_REMEDY),
                ):
                    return super().predict_from_dataset(n, dataset, trainer, *args, **kwargs)
            draws = args or self.likelihood is not None or kwargs.get("mc_dropout")
            run = super().predict_from_dataset if draws else self._unseeded_predict_from_dataset
            return run(n, dataset, routes.NoTrainer(), *args, **kwargs)

    # Files

    def __getstate__(self) -> dict[str, Any]:
        return saving.with_weights(self, super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        saving.restore(self)

    def save(self, path: str | os.PathLike | None = None, clean: bool = False) -> None:
        """Write the model to `path`, and its weights to `path` + ".ckpt".

        A save that fails leaves earlier files as they were. With `clean`, the training series and
        the trainer's settings are left out.
        """
        saving.save(self, Path(default_path(self, ".pt") if path is None else path), clean)

    @staticmethod
    def load(
        path: str | os.PathLike,
        pl_trainer_kwargs: dict | None = None,
        trusted: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Load what `save` wrote, on any device. The other arguments are as in Darts."""
        return saving.load(os.fspath(path), pl_trainer_kwargs, trusted, **kwargs)

    def load_weights(self, path: str | os.PathLike, *args: Any, **kwargs: Any) -> None:
        """Take the weights that `save` wrote. The other arguments are as in Darts."""
        saving.check_files(os.fspath(path))
        super().load_weights(os.path.abspath(path), *args, **kwargs)

    def load_weights_from_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """As in Darts."""
        # Building the module draws starting weights, which must not move the user's generator.
        with all_or_nothing(self), torch.random.fork_rng([]):
            super().load_weights_from_checkpoint(*args, **{"map_location": "cpu", **kwargs})

    def to_onnx(self, path: str | os.PathLike | None = None, quantize: bool = False) -> None:
        """Export one chunk's forecast, from raw values to raw values, as one ONNX file.

        It needs the ``onnx`` extra. A failure leaves an earlier file as it was.
        With `quantize`, the architecture's weights are stored as INT8.
        """
        from .files.onnx import export

        if self.model is None:
            raise ValueError("Call `fit` before `to_onnx`.")
        export(self, Path(default_path(self, ".onnx") if path is None else path), quantize)


@dataclass(eq=False, repr=False)
class NetworkModel(SingleModel, SurroundConfig, DartsKeywords):
    """The base of the seven Darts models, and of your own.

    Declare a model as a dataclass that inherits a network's config and names the network::

        @dataclass(eq=False, repr=False)
        class MyModel(MyConfig, NetworkModel):
            architecture = MyNetwork
    """

    architecture: ClassVar[type[Network]]
    reads_calendar = False

    @classmethod
    def paper(cls, input_chunk_length: int, output_chunk_length: int, **changes: Any) -> Self:
        """The model with its paper's sizes and loss, and with any other arguments as `changes`."""
        arguments = PAPER_TRAINING | cls.paper_arguments | changes
        return cls(input_chunk_length, output_chunk_length, **arguments)
