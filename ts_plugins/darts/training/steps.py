"""The training and validation steps of one fit."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from darts.models.forecasting.pl_forecasting_module import PLForecastingModule
from torch import Tensor, nn
from torchmetrics import MetricCollection

from ...distributions.forecaster import Forecaster
from ...distributions.objective import observed
from ...engine import ReplayedStep, RunningAverage, Selection, Windows, WindowStore, has_native_bf16
from ...fitting.augmentation import Augmentation, some_steps
from ...fitting.config import USUAL_BATCH_SIZE
from ...fitting.plan import Plan
from ...networks import Forecast
from .. import _seams
from .fast_path import may_replay, unknown_hooks

# With fewer multiplications in a layer, converting to bfloat16 costs a CPU more than it saves.
_LEAST_BF16_WORK = 2**21


class Steps:
    """Works out a module's losses and gradients, and keeps the running average of its weights.

    With `fast`, steps are replayed where they may be. With `autocast`, they run in bfloat16 where
    that gains. `further` says that these are more epochs after a planned fit, and `soap` that SOAP
    takes Adam's place.
    """

    def __init__(
        self,
        module: PLForecastingModule,
        fast: bool = False,
        autocast: bool = False,
        plan: Plan | None = None,
        further: bool = False,
        soap: bool = False,
    ) -> None:
        self.module, self.fast, self.autocast, self.plan = module, fast, autocast, plan
        self.further, self.soap = further, soap
        self.model = Forecaster(module.network, module.objective)
        self.augmentation: Augmentation | None = None
        self.loss_sum: Tensor | float = 0.0
        self.loss_count = 0
        self.recorded_store: WindowStore | None = None
        self.average: RunningAverage | None = None
        self.compiled: Callable[..., Tensor] | None = None
        self.recording: ReplayedStep | None = None
        self.bf16 = self.decided = self.replayed = self.recording_failed = False

    def __getstate__(self) -> dict[str, Any]:
        """A callback may copy the module, and what is recorded or compiled cannot be copied."""
        return {**vars(self), "compiled": None, "recording": None, "decided": False}

    # The course of a fit

    def choose_precision(self) -> None:
        """Call this once the module is on its device."""
        module, architecture = self.module, self.model.network.architecture
        if architecture is None or architecture.config.is_pretrained:  # These run in float32.
            return
        batch_size = self.plan.batch_size if self.plan else module.settings.batch_size
        work = (
            (batch_size or USUAL_BATCH_SIZE)
            * architecture.activations
            * architecture.config.token_width
        )
        worthwhile = work >= _LEAST_BF16_WORK or module.device.type != "cpu"
        self.bf16 = self.autocast and worthwhile and has_native_bf16(module.device)

    def start(self) -> None:
        """Call this before the first training step."""
        self.stop()
        settings, model = self.module.settings, self.model
        if settings.augmentation:
            size = self.plan, self.module.trainer.estimated_stepping_batches, self.module.device
            self.augmentation = Augmentation.of(model.network, model.objective.units, *size)
        if settings.torch_compile:
            self.compiled = torch.compile(self.training_loss, dynamic=False)
        if settings.weight_averaging:
            self.average = RunningAverage(self.module.parameters(), settings.weight_averaging)

    def stop(self) -> None:
        """Free what only training steps need."""
        self.average = self.compiled = self.augmentation = self.recorded_store = None
        self._forget_recording()

    def after_callbacks(self) -> None:
        """Call this where unknown callbacks may have changed anything."""
        if self.recording is None or unknown_hooks(self.module.trainer):
            self._forget_recording()

    def _forget_recording(self) -> None:
        if self.recording is not None:
            self.module.zero_grad()  # The gradients live in the recording's memory.
        self.recording, self.decided, self.replayed = None, False, False

    # Losses

    def _forecast(self, w: Windows, steps: Tensor | slice = slice(None)) -> Forecast:
        if not self.bf16:
            return self.module.network(**w.inputs(), steps=steps)
        # A recording would replay stale copies from autocast's cache of weights.
        with torch.autocast(self.module.device.type, torch.bfloat16, cache_enabled=False):
            return self.module.network(**w.inputs(), steps=steps)

    def loss(
        self,
        w: Windows,
        criterion: nn.Module | None = None,
        metrics: MetricCollection | None = None,
    ) -> Tensor:
        """The loss of a batch. A user's own `criterion` and `metrics` see the data's units."""
        module, forecast, target = self.module, self._forecast(w), w.future_target
        assert target is not None
        if metrics and (whole := observed(w).all(-1)).any():
            shown = module.objective if module.likelihood else module.objective.shape
            output = shown(forecast).detach()[whole].unsqueeze(1)
            _seams.update_metrics(module, output, target[whole].unsqueeze(1), metrics)
        if not module.own_loss:
            return self.model.loss(forecast, w, skew=module.training)
        output = module.objective(forecast)
        target = torch.where(observed(w), target, output.detach().squeeze(-1))
        weight = None if w.weight is None else w.weight * observed(w)
        return _seams.criterion_loss(module, output, target, criterion, weight)

    def training_loss(
        self,
        w: Windows,
        criterion: nn.Module | None = None,
        metrics: MetricCollection | None = None,
    ) -> Tensor:
        """`loss`, after what is random in training. A user's own code sees real, whole windows."""
        module, network = self.module, self.module.network
        if module.own_loss or metrics:
            return self.loss(w, criterion, metrics)
        w = self.augmentation(w) if self.augmentation else w
        steps: Tensor | slice = slice(None)
        if network.refiner or network.config.is_pretrained:
            steps = some_steps(network.shapes.horizon, module.device)
        return self.model.loss(self._forecast(w, steps), w.at_steps(steps), skew=True)

    # Training

    def train(self, batch: object) -> Tensor:
        """The loss of a training batch. `backward` follows."""
        module = self.module
        if self.average:
            self.average.swap_out()
        loss = self._replay(batch) if isinstance(batch, Selection) and not batch.edits else None
        self.replayed = loss is not None
        if loss is None:
            step = self.compiled or self.training_loss
            loss = step(module.windows(batch), module.train_criterion, module.train_metrics)
        self.loss_sum, self.loss_count = self.loss_sum + loss.detach(), self.loss_count + 1
        return loss

    def take_mean_loss(self) -> float:
        """The mean training loss since the last call."""
        mean = float(self.loss_sum) / self.loss_count if self.loss_count else math.nan
        self.loss_sum, self.loss_count = 0.0, 0
        return mean

    def _replay(self, batch: Selection) -> Tensor | None:
        if batch.store is not self.recorded_store:  # A stage may have a store of its own.
            self._forget_recording()
        if not self.decided:
            self.decided, self.recorded_store = True, batch.store
            store = batch.store.near(self.module.device)
            possible = self.fast and not self.recording_failed
            if possible and store.rows.device == self.module.device and may_replay(self.module):
                loss_of = partial(self._loss_of, store)
                self.recording = ReplayedStep(self.module, loss_of, len(batch.ids))
        if self.recording is None:
            return None
        loss = self.recording(batch.ids)
        if self.recording.failed:
            self.recording, self.recording_failed = None, True
        return loss

    def _loss_of(self, store: WindowStore, ids: Tensor) -> Tensor:
        return (self.compiled or self.training_loss)(store.gather(ids))

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        """Give the parameters the gradients of the last training batch."""
        if self.replayed and self.recording is not None:
            self.recording.backward()
        else:
            loss.backward(*args, **kwargs)

    def check_finite(self, *tensors: Tensor) -> None:
        """Raise if training has diverged, unless `lr_find` is provoking that."""
        trainer = self.module.trainer
        finite = torch.nn.utils.get_total_norm(tensors, math.inf).isfinite()
        if not finite and not _seams.is_finding_learning_rate(trainer):
            raise FloatingPointError(
                f"Training diverged by step {trainer.global_step + 1}. Lower the learning rate, "
                "or set `gradient_clip_val`."
            )

    # The running average

    def update_average(self) -> None:
        """Call this after each step of the optimiser."""
        if self.average:
            self.average.update()

    def use_average(self) -> None:
        """Let everything see the averaged weights, until the next training step."""
        if self.average:
            self.average.swap_in()
