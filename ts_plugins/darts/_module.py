"""The one Lightning module. Its import path is part of the file format."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from darts.models.forecasting.pl_forecasting_module import PLForecastingModule
from darts.utils.data.torch_datasets.utils import PLModuleInput, PLModuleOutput
from torch import Tensor

from ..engine import (
    Assumptions,
    Gradients,
    ReplayedStep,
    ReplayedUpdate,
    RunningAverage,
    Selection,
    Windows,
    has_native_bf16,
)
from ..networks import Forecast, Network, Shapes, Surround, SurroundConfig
from ..networks.layers.dropout import Dropout
from ._arguments import TrainingConfig, default_learning_rate
from ._datasets import from_stock
from ._objective import Objective, observed
from ._rollout import roll_out
from ._schema import FORMAT_VERSION, Schema, check_format

# With fewer multiplications in a layer, converting to bfloat16 costs a CPU more than it saves.
_LEAST_BF16_WORK = 2**21
# In a shorter fit on a CPU, recording a step costs more than replaying it saves.
_LEAST_CPU_STEPS = 10
# Held-out windows that ask for more than this are usually an odd spell.
_WIDENINGS = 1.0, 1.1, 1.2, 1.3, 1.4, 1.5


class ForecastModule(PLForecastingModule):
    """Trains and runs any architecture inside its :class:`~ts_plugins.networks.Surround`."""

    optimizer_kwargs: dict[str, Any]

    def __init__(
        self,
        architecture: type[Network],
        config: dict[str, Any],
        options: dict[str, Any],
        settings: dict[str, Any],
        own_loss: bool,
        **darts: Any,
    ) -> None:
        super().__init__(**darts)
        self.settings = TrainingConfig(**settings)
        self.own_loss = own_loss and self.likelihood is None
        self.objective = Objective(self.output_chunk_length, self.settings.loss, self.likelihood)
        widths = {
            role: shape[-1] if shape else 0 for role, shape in self.train_sample_shape.items()
        }
        shapes = Shapes(
            self.input_chunk_length,
            self.output_chunk_length,
            widths["past_target"],
            widths["past_covariates"],
            widths["future_covariates"],
            widths["static_covariates"],
            self.likelihood.num_parameters if self.likelihood else 1,
            self.objective.locations,
            self.output_chunk_shift,
        )
        surround = SurroundConfig(**options)
        if self.objective.units == "none":  # A share or a probability needs the window's level.
            surround = replace(surround, use_reversible_instance_norm=False)
        self.network = Surround(architecture, shapes, architecture.config_class(**config), surround)

        self.schema: Schema | None = None
        self.calibrated = False
        # The model sets these two before each fit; a user's own precision turns them off.
        self.may_autocast = self.may_accelerate = False
        self._replayed: ReplayedStep | None = None
        self._update: ReplayedUpdate | None = None
        self.release()

    def release(self) -> None:
        """Forget everything that only a running fit needs."""
        self.average: RunningAverage | None = None
        self._drop_graphs()
        self._compiled: Callable | None = None
        self._assumptions: Assumptions | None = None
        self._bf16 = False

    def _drop_graphs(self) -> None:
        if self._update is not None:
            self._update.remove()
        self._replayed = self._update = None
        self.zero_grad()

    # Saving

    def get_extra_state(self) -> dict[str, Any]:
        schema = self.schema and asdict(self.schema)
        return {"format": FORMAT_VERSION, "schema": schema, "calibrated": self.calibrated}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        check_format(state["format"])
        self.schema = state["schema"] and Schema(**state["schema"])
        self.calibrated = state["calibrated"]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        # Darts restores `criterion` alone, but trains with these two.
        self.train_criterion, self.val_criterion = map(copy.deepcopy, [self.criterion] * 2)

    # Forecasting

    def windows(self, batch: Any) -> Windows:
        """Any kind of batch, as windows on this module's device."""
        return batch.gather(self.device) if isinstance(batch, Selection) else from_stock(batch)

    def outputs(self, w: Windows) -> Tensor:
        """(B, H, C, P): Darts' raw outputs for one chunk, in the data's units."""
        return self.objective(self.network(*w.inputs()))

    def forward(self, x_in: PLModuleInput) -> PLModuleOutput:
        return PLModuleOutput(prediction=self.outputs(from_stock(x_in)))

    def _draw(self, output: Tensor) -> Tensor:
        if self.likelihood is None:
            return output.squeeze(-1)
        if self.predict_likelihood_parameters:
            return self.likelihood.predict_likelihood_parameters(output)
        return self.likelihood.sample(output)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int | None = None) -> tuple:
        """(samples, B, n, C), and whatever labels the batch has."""
        roll_size = (
            self.output_chunk_length if self.predict_likelihood_parameters else self.pred_roll_size
        )
        paths = roll_out(
            self,
            self.windows(batch),
            self.pred_n,
            roll_size,
            self.pred_num_samples,
            self.pred_batch_size,
            lambda output, *_: self._draw(output),
            stochastic=bool(self.pred_mc_dropout),
        )
        return paths, getattr(batch, "series_schema", None), getattr(batch, "pred_time", None)

    def _dropouts(self) -> list[Dropout]:
        return [layer for layer in self.modules() if isinstance(layer, Dropout) and layer.p > 0]

    def set_mc_dropout(self, active: bool) -> None:
        super().set_mc_dropout(active)
        for layer in self._dropouts():
            layer.monte_carlo = active

    @property
    def supports_probabilistic_prediction(self) -> bool:
        return (
            self.likelihood is not None
            or any(isinstance(layer, Dropout) and layer.p > 0 for layer in self.modules())
            or super().supports_probabilistic_prediction
        )

    # Training

    def _forecast(self, w: Windows) -> Forecast:
        if not self._bf16:
            return self.network(*w.inputs())
        # A recorded graph would replay stale copies from autocast's cache of weights.
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
            return self.network(*w.inputs())

    def loss(self, w: Windows, criterion: Any = None, metrics: Any = None) -> Tensor:
        """The loss of a batch. A user's own `criterion` and `metrics` see the data's units."""
        forecast, target = self._forecast(w), w.future_target
        assert target is not None
        if metrics:
            whole = observed(w).all(-1)
            output = self.objective(forecast).detach()[whole].unsqueeze(1)
            if len(output):
                self._update_metrics(PLModuleOutput(output), target[whole].unsqueeze(1), metrics)
        if self.own_loss:
            output = self.objective(forecast)
            target = torch.where(observed(w), target, output.detach().squeeze(-1))
            weight = None if w.weight is None else w.weight * observed(w)
            return self._compute_loss(PLModuleOutput(output), target, criterion, weight)
        return self._built_in_loss(forecast, w)

    def _built_in_loss(self, forecast: Forecast, w: Windows) -> Tensor:
        unit = self.network.target.deviation if w.unit is None else w.unit
        return self.objective.loss(forecast, w, unit)

    @torch.no_grad()
    def best_widening(self, batches: Iterable) -> float:
        """The factor on the distributions' width that suits these unseen windows best."""
        if self.likelihood is None or self.likelihood.num_parameters == 1:
            return 1.0
        losses = torch.zeros(len(_WIDENINGS), device=self.device)
        for batch in batches:
            w = self.windows(batch).map(lambda x: x.to(self.device))
            forecast = self._forecast(w)
            for i, factor in enumerate(_WIDENINGS):
                self.objective.widening.fill_(factor)
                losses[i] += len(w.past_target) * self._built_in_loss(forecast, w)
        self.objective.widening.fill_(1)
        return _WIDENINGS[losses.argmin()]

    def _can_capture(self) -> bool:
        trainer = self.trainer
        return (
            self.may_accelerate
            and trainer.world_size == 1
            and trainer.accumulate_grad_batches == 1
            and self.objective.measures_errors  # A distribution's checks wait for the device.
            and not (self.own_loss or self.train_metrics or trainer._detect_anomaly)
            and self.optimizer_cls is not torch.optim.LBFGS
        )

    def _device_replays(self) -> bool:
        if self.device.type != "cpu":
            return self.device.type == "cuda"
        short = self.trainer.estimated_stepping_batches in range(_LEAST_CPU_STEPS)  # -1 is endless.
        # A tape would freeze whatever another network decides in Python, without an error.
        ours = type(self.network.architecture).__module__.startswith("ts_plugins.")
        return ours and not (short or self.settings.torch_compile)

    def on_fit_start(self) -> None:
        self.objective.widening.fill_(1)
        architecture = self.network.architecture
        work = self.settings.batch_size * architecture.activations * architecture.width
        worthwhile = work >= _LEAST_BF16_WORK or self.device.type != "cpu"
        self._bf16 = self.may_autocast and worthwhile and has_native_bf16(self.device)

    def on_train_start(self) -> None:
        self._drop_graphs()
        captures = self._can_capture() and self._device_replays()
        self._assumptions = Assumptions(self) if captures else None
        if self.settings.torch_compile:
            self._compiled = torch.compile(self.loss, dynamic=False)
        if rate := self.settings.weight_averaging:
            self.average = RunningAverage(self.parameters(), rate)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self._assumptions and not self._assumptions.hold():
            self._drop_graphs()
            self._assumptions = Assumptions(self)

    def _replay(self, batch: Any) -> Tensor | None:
        """Run the step as a graph, if this fit and this batch allow it."""
        plain = isinstance(batch, Selection) and not batch.edits
        if not plain or self._assumptions is None or self._assumptions.hooked:
            return None
        if self._replayed is None:
            store, loss = batch.store.near(self.device), self._compiled or self.loss
            if store.rows.device != self.device:
                return None
            dtype = torch.bfloat16 if self._bf16 else self.dtype
            gradients = Gradients(self, dtype if self.on_gpu and not self._compiled else None)
            self._replayed = ReplayedStep(gradients, lambda ids: loss(store.gather(ids)))
            if ReplayedUpdate.suits(optimizer := self.trainer.optimizers[0]):
                self._update = ReplayedUpdate(optimizer)
        return self._replayed(batch.ids)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        if self.average:
            self.average.hide()
        loss = self._replay(batch)
        if loss is None:
            step = self._compiled or self.loss
            loss = step(self.windows(batch), self.train_criterion, self.train_metrics)
        # Logging and checking wait for the device, so most steps do neither.
        trainer = self.trainer
        due = (trainer.global_step + 1) % max(trainer.log_every_n_steps, 1) == 0
        if due or batch_idx in (0, trainer.num_training_batches - 1):
            # Lightning reads the logged value after every step, so it is kept on the host.
            logged = loss.detach() if trainer.world_size > 1 else loss.detach().cpu()
            self.log("train_loss", logged, prog_bar=True, batch_size=1, sync_dist=True)
            self._check_finite(logged)
        return loss

    def _check_finite(self, *tensors: Tensor) -> None:
        # `lr_find` provokes divergence on purpose, and sets the stop flag itself.
        searching = any("LRCallback" in type(c).__name__ for c in self.trainer.callbacks)
        if not searching and not torch.nn.utils.get_total_norm(tensors, math.inf).isfinite():
            raise FloatingPointError(
                f"Training diverged by step {self.trainer.global_step + 1}. Lower the learning "
                "rate, or set `gradient_clip_val`."
            )

    def backward(self, *args: Any, **kwargs: Any) -> None:
        if self._replayed is None:  # A replay has left its gradients in place already.
            super().backward(*args, **kwargs)

    def optimizer_zero_grad(self, *args: Any, **kwargs: Any) -> None:
        if self._replayed is None:
            super().optimizer_zero_grad(*args, **kwargs)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.average:
            self.average.update()

    def validation_step(self, batch: Any, batch_idx: int) -> Tensor:
        w = self.windows(batch)
        loss = self.loss(w, self.val_criterion, self.val_metrics)
        self.log("val_loss", loss, prog_bar=True, batch_size=len(w.past_target), sync_dist=True)
        return loss

    def show_average(self) -> None:
        """Outside training steps, everything sees the averaged weights."""
        if self.average:
            self.average.show()

    def on_validation_start(self) -> None:
        self.show_average()

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        self.show_average()

    def on_train_end(self) -> None:
        self.show_average()
        self._check_finite(*self.parameters())

    def configure_optimizers(self) -> Any:
        given, defaults = self.optimizer_kwargs, {}
        if self.optimizer_cls in (torch.optim.Adam, torch.optim.AdamW):
            fusable = self.may_accelerate and not {"foreach", "differentiable"} & set(given)
            rate = default_learning_rate(self.network.architecture.width)
            defaults = {"lr": rate, "fused": fusable or None}
        self.optimizer_kwargs = defaults | given
        try:
            optimizer = super().configure_optimizers()
        finally:
            self.optimizer_kwargs = given
        warmup, cosine = self.settings.warmup_steps, self.settings.lr_schedule == "cosine"
        if not (warmup or cosine):
            return optimizer
        total = self.trainer.estimated_stepping_batches if cosine else math.inf
        factor = partial(_schedule, warmup=warmup, total=total)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def _schedule(step: int, warmup: int, total: float) -> float:
    """The learning rate's factor: a straight rise, then half a cosine wave until `total`."""
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * min((step - warmup) / max(total - warmup, 1), 1))) / 2
