"""The base class that makes a Darts model of a network."""

from __future__ import annotations

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

from darts.models.forecasting.torch_forecasting_model import DEFAULT_DARTS_FOLDER
from darts.utils.serialization import add_safe_globals

from ..arguments import Count, Positive, Rule, check, document, plain, values_of
from ..fitting.config import USUAL_BATCH_SIZE, TrainingConfig
from ..networks import Network, SurroundConfig
from ._arguments import DartsKeywords
from ._inference import Inference
from ._likelihoods import FAMILIES
from ._module import ForecastModule
from ._persistence import Persistence
from ._seams import default_path
from ._training import Training

_LENGTHS = {
    "input_chunk_length": Positive,
    "output_chunk_length": Positive,
    "output_chunk_shift": Count,
}
_LIKELIHOOD = Rule(
    "None or one of the classes in `darts.utils.likelihood_models.torch`, instantiated",
    lambda v: v is None or (hasattr(v, "compute_loss") and v.type in FAMILIES),
)


@dataclass(eq=False, repr=False)
class NetworkModel(Training, Inference, Persistence, SurroundConfig, TrainingConfig, DartsKeywords):
    """The base of every Darts model here, and of your own.

    Declare a model as a dataclass that inherits a network's config and names the network::

        @dataclass(eq=False, repr=False)
        class MyModel(MyConfig, NetworkModel):
            architecture = MyNetwork
    """

    architecture: ClassVar[type[Network]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        document(cls)
        if hasattr(cls, "architecture"):
            add_safe_globals([cls, cls.architecture])

    def __post_init__(self, *_: Any) -> None:  # type: ignore[override]
        given = {name: plain(value) for name, value in self.model_params.items()}
        for name, rule in {**_LENGTHS, "likelihood": _LIKELIHOOD}.items():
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
        self.pl_module_params = {k: plain(x) for k, x in module.items() if x is not None}

    def _new_module(self) -> ForecastModule:
        return ForecastModule(
            self.architecture,
            values_of(self, self.architecture.config_class),
            values_of(self, SurroundConfig),
            {**values_of(self, TrainingConfig), "random_state": None},
            own_loss="loss_fn" in self.pl_module_params,
            **self.pl_module_params,
        )

    @property
    def supports_static_covariates(self) -> bool:
        return True

    def _arguments_of_training(self) -> list[str]:
        """The arguments that may differ between a saved model and one that takes its weights."""
        training = [field.name for field in fields(TrainingConfig)]
        return [*training, "dropout", "period_smoothing", "non_negative", "seasons"]

    def to_onnx(self, path: str | os.PathLike | None = None, quantize: bool = False) -> None:
        """Export one chunk's forecast, from raw values to raw values, as one ONNX file.

        It needs the ``onnx`` extra. A failure leaves an earlier file as it was.
        With `quantize`, the architecture's weights are stored as INT8.
        """
        from ._onnx import export

        if self.model is None:
            raise ValueError("Call `fit` before `to_onnx`.")
        export(self, Path(default_path(self, ".onnx") if path is None else path), quantize)
