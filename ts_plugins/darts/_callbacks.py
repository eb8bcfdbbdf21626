"""The callbacks that a fit adds."""

import copy
import math
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ProgressBar
from torch import Tensor
from tqdm.auto import tqdm

from ..fitting.holdout import Holdout, evidence, first_stage
from ..fitting.start import solve
from ._calibration import width_losses
from ._datasets import TrainingWindows
from ._module import ForecastModule
from ._predictor import windows_in_a_pass


class KeepBest(pl.Callback):
    """Ends a fit with the weights that did best on the user's validation series."""

    allows_replay = True

    def __init__(self) -> None:
        self.loss = math.inf
        self.weights: dict[str, Any] | None = None

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if (loss := float(trainer.callback_metrics["val_loss"])) < self.loss:
            self.loss, self.weights = loss, copy.deepcopy(module.state_dict())

    def on_train_end(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        module.steps.use_average()  # The average would otherwise be swapped in afterwards.
        if self.weights is not None:
            module.load_state_dict(self.weights)
        self.weights = None


class HoldOut(pl.Callback):
    """Keeps the newest windows out of a fit's first stage, and acts on what they show."""

    allows_replay = True

    def __init__(self, holdout: Holdout, dataset: TrainingWindows, first_fit: bool) -> None:
        self.holdout, self.dataset, self.first_fit = holdout, dataset, first_fit
        self.first_stage, self.admitted, self.solved = 0, False, False
        self.losses: list[float] = []  # These start with the untrained model's.
        self.width_losses: list[Tensor] = []

    def on_train_start(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        epochs = int(trainer.estimated_stepping_batches * trainer.accumulate_grad_batches)
        epochs //= max(trainer.num_training_batches, 1)  # type: ignore[assignment]
        self.first_stage = first_stage(epochs, planned := module.steps.plan is not None)
        if self.first_stage:
            self.dataset.switch_to(self.holdout.older.repeated_to(len(self.dataset)))
        if planned:
            self._measure_widths(module)

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if not self.admitted:
            self.losses.append(float(trainer.callback_metrics["val_loss"]))

    def on_train_epoch_start(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        if not self.admitted and 0 < self.first_stage <= trainer.current_epoch:
            self._admit(module)

    def on_train_end(self, trainer: pl.Trainer, module: ForecastModule) -> None:  # type: ignore[override]
        """Keep what the unseen windows support, however the training has ended."""
        module.steps.use_average()
        if not self.admitted:
            self._admit(module)
        ratio = self._loss_ratio(module)
        if 0 <= ratio < math.inf and self.solved and module.network.linear_skip is not None:
            share = self.holdout.share_to_keep(ratio)
            module.network.shrink(share)
            if self.width_losses:
                self._calibrate(module, torch.lerp(*self.width_losses, share))  # type: ignore[call-overload]

    def _loss_ratio(self, module: ForecastModule) -> float:
        """The trained model's errors on unseen windows over the untrained one's, if known."""
        # A user's loss has no fixed zero.
        if len(self.losses) < 2 or module.own_loss or not module.objective.family.centred:
            return math.nan
        first, last = torch.tensor([self.losses[0], self.losses[-1]])
        # A log-likelihood falls by the logarithm of the factor by which the errors shrink.
        return float(last / first if module.objective.measures_errors else (last - first).exp())

    def _measure_widths(self, module: ForecastModule) -> None:
        if module.objective.has_width:
            batches = self.holdout.validation.batches(windows_in_a_pass(module, module.device))
            self.width_losses.append(width_losses(module, batches))

    def _calibrate(self, module: ForecastModule, losses: Tensor) -> None:
        objective, before = module.objective, module.objective.widening.clone()
        weight = evidence(len(self.holdout.newest), module.output_chunk_length)
        objective.calibrate(losses, weight, forget=True)
        if not self.first_fit:  # An earlier fit may have seen these windows, which flatters it.
            objective.widening.clamp_(min=before)

    def _admit(self, module: ForecastModule) -> None:
        """Measure the intervals on the newest windows, and then let everything learn from them."""
        self.admitted = True
        if module.objective.has_width and (self.first_fit or self.first_stage):
            self._measure_widths(module)
            self._calibrate(module, self.width_losses[-1])
        everything = self.holdout.everything
        self.solved = self.first_fit and solve(module.network, module.objective.errors, everything)
        if self.first_stage:
            self.dataset.switch_to(everything.repeated_to(len(self.dataset)))


class OneBar(ProgressBar):
    """One bar for a whole fit, which appears only if the fit takes a while."""

    allows_replay = True

    def __init__(self) -> None:
        super().__init__()
        self.enabled = True
        self.bar: tqdm | None = None

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        epochs = (trainer.max_epochs or 0) - trainer.current_epoch
        total = None if epochs < 1 else epochs * trainer.num_training_batches
        self.bar = tqdm(
            desc="Training",
            total=total,
            unit="step",
            delay=1,
            mininterval=1,
            disable=not self.enabled,
        )

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        if self.bar is not None:
            self.bar.update()

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self.bar is not None:
            self.bar.set_postfix(trainer.progress_bar_metrics, refresh=False)

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
