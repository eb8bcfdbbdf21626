"""The base class that makes a Darts model of a network."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from darts.models.forecasting.torch_forecasting_model import (
    DEFAULT_DARTS_FOLDER,
    MixedCovariatesTorchModel,
)
from darts.utils.serialization import add_safe_globals

from ..arguments import Count, Positive, Rule, check, document, plain, values_of
from ..networks import Network, SurroundConfig
from ._arguments import DartsKeywords, TrainingConfig
from ._inference import Inference
from ._likelihoods import FAMILIES
from ._module import ForecastModule
from ._persistence import Persistence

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
class NetworkModel(Inference, Persistence, SurroundConfig, TrainingConfig, DartsKeywords):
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
        if given["lr_scheduler_cls"] and (self.warmup_steps or self.lr_schedule != "constant"):
            raise ValueError(
                "`lr_scheduler_cls` replaces `lr_schedule` and `warmup_steps`. Choose one."
            )
        given["work_dir"] = os.fspath(given["work_dir"] or os.path.abspath(DEFAULT_DARTS_FOLDER))
        with warnings.catch_warnings():  # Darts would add warning filters for good.
            MixedCovariatesTorchModel.__init__(self, **self._extract_torch_model_params(**given))
        # From Darts' copy of the arguments, so that training changes none of the user's objects.
        module = self._extract_pl_module_params(**self.model_params)
        module["use_reversible_instance_norm"] = None  # `Surround` does this.
        self.pl_module_params = {k: plain(x) for k, x in module.items() if x is not None}
        self._considers_static_covariates = self.use_static_covariates

    def _create_model(self, train_sample: Any) -> ForecastModule:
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

    @property
    def _ckpt_skipped_params(self) -> list[str]:
        """The arguments that may differ between a saved model and one that takes its weights."""
        training = [field.name for field in fields(TrainingConfig)]
        return [*super()._ckpt_skipped_params, *training, "dropout", "period_smoothing"]

    def to_onnx(self, path: str | os.PathLike | None = None, quantize: bool = False) -> None:
        """Export one chunk's forecast, from raw values to raw values, as one ONNX file.

        It needs the ``onnx`` extra. With `quantize`, the architecture's weights are stored as INT8.
        """
        from ._onnx import export

        if self.model is None:
            raise ValueError("Call `fit` before `to_onnx`.")
        export(self, self._default_save_path() + ".onnx" if path is None else path, quantize)
