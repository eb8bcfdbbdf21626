"""The one Lightning module. Its import path and its arguments are part of the file format."""

import copy
from dataclasses import asdict, replace
from typing import Any

from darts.models.forecasting.pl_forecasting_module import PLForecastingModule
from darts.models.forecasting.torch_forecasting_model import TorchForecastingModel
from darts.utils.data.torch_datasets.utils import PLModuleInput, PLModuleOutput
from torch import Tensor

from ..arguments import values_of
from ..distributions.forecaster import Forecaster
from ..distributions.likelihoods import family_of
from ..distributions.objective import Objective
from ..distributions.paths import Request
from ..engine import Selection, Windows
from ..fitting.config import TrainingConfig
from ..fitting.schedules import default_learning_rate
from ..networks import Network, Shapes, Surround, SurroundConfig
from ..networks.layers.dropout import Dropout
from ._seams import described
from .data.datasets import from_stock
from .data.schema import Schema
from .files.formats import (
    FORMAT_1_OPTIONS,
    FORMAT_VERSION,
    check_format,
    migrate_weights,
    older_config,
)
from .training.optimizer import ADAMS, completed
from .training.pace import pace_of
from .training.steps import Steps


class ForecastModule(PLForecastingModule):
    """The hooks through which Lightning and Darts train and run an architecture."""

    optimizer_kwargs: dict[str, Any]

    def __init__(
        self,
        architecture: type[Network] | None,
        config: dict[str, Any],
        options: dict[str, Any],
        settings: dict[str, Any],
        own_loss: bool,
        compact: bool = False,
        **darts: Any,
    ) -> None:
        super().__init__(**darts)
        self.settings = TrainingConfig(**settings)
        self.own_loss = own_loss and self.likelihood is None
        widths = {
            role: shape[-1] if shape else 0 for role, shape in self.train_sample_shape.items()
        }
        likelihood = self.likelihood and described(self.likelihood)
        loss = "mae" if self.own_loss else self.settings.loss  # A user's loss gets no skew.
        levels = likelihood.levels if likelihood else () if "mse" in loss else (0.5,)
        shapes = Shapes(
            self.input_chunk_length,
            self.output_chunk_length,
            widths["past_target"],
            widths["past_covariates"],
            widths["future_covariates"],
            widths["static_covariates"],
            likelihood.parameters if likelihood else 1,
            len(levels) or 1,
            self.output_chunk_shift,
            levels,
            skewed=loss == "mean" and (likelihood is None or likelihood.is_pinball),
        )
        surround = SurroundConfig(**FORMAT_1_OPTIONS | options)
        # A share or a probability needs the window's level.
        if family_of(likelihood).support.units == "none":
            surround = replace(surround, use_reversible_instance_norm=False)
        declaration = (architecture or Network).config_class
        own = declaration(**older_config(declaration) | config)
        self.network = Surround(architecture, shapes, own, surround, compact)
        reach = self.network.linear_reach
        self.objective = Objective(shapes.horizon, reach, loss, likelihood, own.is_pretrained)
        self.default_rate = self.optimizer_cls in ADAMS and "lr" not in self.optimizer_kwargs
        if self.default_rate:
            rate = default_learning_rate(own)
            self.optimizer_kwargs = {"lr": rate, **self.optimizer_kwargs}
        self.schema: Schema | None = None
        self.initialised = False
        self.history: list[list[float]] = []
        self.steps = Steps(self)
        self.register_load_state_dict_pre_hook(migrate_weights)

    # Saving

    def get_extra_state(self) -> dict[str, Any]:
        schema = self.schema and asdict(self.schema)
        return {
            "format": FORMAT_VERSION,
            "schema": schema,
            "initialised": self.initialised,
            "history": self.history,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        check_format(state["format"])
        self.schema = state["schema"] and Schema(**state["schema"])
        self.initialised, self.history = state["initialised"], state["history"]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        # Darts restores `criterion` alone, but trains with these two.
        self.train_criterion, self.val_criterion = map(copy.deepcopy, [self.criterion] * 2)

    # Forecasting

    @property
    def forecaster(self) -> Forecaster:
        """The network with its objective."""
        return Forecaster(self.network, self.objective)

    def windows(self, batch: object) -> Windows:
        """Any kind of batch, as windows on this module's device."""
        return batch.gather(self.device) if isinstance(batch, Selection) else from_stock(batch)

    def forward(self, x_in: PLModuleInput) -> PLModuleOutput:
        return PLModuleOutput(
            self.objective.raw(self.forecaster.describe(from_stock(x_in))[..., 1:])
        )

    def requested(self, w: Windows) -> Tensor:
        """(B, n, columns, samples): the forecast that Darts last asked for."""
        if self.predict_likelihood_parameters:
            return Request(self.forecaster, self.pred_n, self.output_chunk_length).parameters(w)
        request = Request(self.forecaster, self.pred_n, self.pred_roll_size, self.pred_num_samples)
        if self.pred_mc_dropout:
            return request.dropout_samples(w, self.pred_batch_size)
        return request.samples(w)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int | None = None) -> tuple:
        """(samples, B, n, C), and whatever labels the batch has."""
        labels = getattr(batch, "series_schema", None), getattr(batch, "pred_time", None)
        return self.requested(self.windows(batch)).movedim(-1, 0), *labels

    def set_mc_dropout(self, active: bool) -> None:
        super().set_mc_dropout(active)
        for layer in self.modules():
            if isinstance(layer, Dropout):
                layer.monte_carlo = active

    @property
    def supports_probabilistic_prediction(self) -> bool:
        return (
            self.likelihood is not None
            or any(isinstance(layer, Dropout) for layer in self.modules())
            or super().supports_probabilistic_prediction
        )

    # Training. Lightning calls each of these hooks after the callbacks'.

    def configure_optimizers(self) -> Any:
        return completed(super().configure_optimizers(), self)

    def on_fit_start(self) -> None:
        self.steps.choose_precision()

    def on_train_start(self) -> None:
        self.steps.start()

    def on_train_epoch_start(self) -> None:
        self.steps.after_callbacks()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        """Lightning ends an epoch at -1."""
        return -1 if (pace := pace_of(self.trainer)) and pace.ends_round() else None

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss, trainer = self.steps.train(batch), self.trainer
        # Logging and checking wait for the device, so most steps do neither.
        due = (trainer.global_step + 1) % max(trainer.log_every_n_steps, 1) == 0
        if due or batch_idx in (0, trainer.num_training_batches - 1):
            # Lightning reads the logged value after every step, so it is kept on the host.
            logged = loss.detach() if trainer.world_size > 1 else loss.detach().cpu()
            self.log("train_loss", logged, prog_bar=True, batch_size=1, sync_dist=True)
            self.steps.check_finite(logged)
        return loss

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        self.steps.backward(loss, *args, **kwargs)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.steps.update_average()

    def on_validation_start(self) -> None:
        self.steps.use_average()

    def validation_step(self, batch: Any, batch_idx: int) -> Tensor:
        w = self.windows(batch)
        loss = self.steps.loss(w, self.val_criterion, self.val_metrics)
        self.log("val_loss", loss, prog_bar=True, batch_size=len(w.past_target), sync_dist=True)
        return loss

    def on_validation_end(self) -> None:
        self.steps.after_callbacks()

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        self.steps.use_average()

    def on_train_end(self) -> None:
        self.steps.use_average()
        self.steps.stop()
        self.steps.check_finite(*self.parameters())

    def teardown(self, stage: str) -> None:
        self.steps.stop()  # A search for the batch size may end in the middle of a trial.


def new_module(model: TorchForecastingModel) -> ForecastModule:
    """The module of one of our Darts models, once Darts has seen a training sample."""
    return ForecastModule(
        model.architecture,
        values_of(model, (model.architecture or Network).config_class),
        model.options_of(model),
        {**values_of(model, TrainingConfig), "random_state": None},
        own_loss="loss_fn" in model.pl_module_params,
        compact=model.compact_outputs,
        **model.pl_module_params,
    )
