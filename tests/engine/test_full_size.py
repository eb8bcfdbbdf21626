"""The fast path at the default sizes, in bfloat16, with gaps and more than 256 keys.

On a CPU these are slow tests, which show that the bounds hold for a right result.
"""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from darts import TimeSeries

import ts_plugins.darts
from tests.helpers import H, close, config_fields, frame, model, series, weights
from tests.networks.variants import VARIANTS, label
from ts_plugins.darts.training import steps
from ts_plugins.engine import ReplayedStep
from ts_plugins.networks import SEASONAL_PARTS

devices = pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
)
pytestmark = pytest.mark.the_seven
GPU = {"accelerator": "cuda"}


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    calls, real = [], ReplayedStep.backward
    monkeypatch.setattr(ReplayedStep, "backward", lambda self: (real(self), calls.append(1)))
    monkeypatch.setattr(steps, "has_native_bf16", lambda _: True)
    monkeypatch.setattr(steps, "_LEAST_BF16_WORK", 0)
    return calls


def gappy(rows):
    y = frame(rows, period=24)
    return TimeSeries.from_dataframe(y.mask(np.random.default_rng(0).random(y.shape) < 0.03))


def default(name, device, context, callbacks=(), trainer=None, **arguments):
    trainer = {"accelerator": device, "callbacks": list(callbacks), **(trainer or {})}
    arguments = {"random_state": 0, "batch_size": 8, **arguments}
    cls = getattr(ts_plugins.darts, f"{name}Model")
    return cls(
        context, 24, pl_trainer_kwargs={**trainer, "enable_progress_bar": False}, **arguments
    )


class Gradients(pl.Callback):
    allows_replay = True

    def __init__(self):
        self.seen = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.seen.append(
            {name: p.grad.flatten().cpu().clone() for name, p in module.named_parameters()}
        )


@devices
@pytest.mark.parametrize(("context", "shared"), [(96, True), (300, False)])
def test_replayed_bf16_gradients_are_the_float32_ones(name, device, context, shared, replays):
    """At a learning rate of zero both fits see the same weights and batches at every step."""
    # Informer's sampled keys are random, and rounding may change which lags Autoformer keeps.
    exact = {"factor": 99} if "factor" in config_fields(name) else {}
    exact |= dict.fromkeys(SEASONAL_PARTS, shared)
    runs = []
    for fast in (True, False):
        runs.append(Gradients())
        settings = {"dropout": 0.0, "optimizer_kwargs": {"lr": 0.0}, "fast_path": fast, **exact}
        fitted = default(name, device, context, runs[-1:], {"max_steps": 12}, **settings)
        fitted.fit(gappy(600), future_covariates=series(700, "u"))
    assert len(replays) == 12
    for key in runs[0].seen[0]:
        ours, right = (torch.cat([step[key] for step in run.seen]) for run in runs)
        whole = torch.cat([x for step in runs[1].seen for x in step.values()]).norm()
        assert (ours - right).norm() < 0.2 * right.norm() + 1e-3 * whole, key


@devices
@pytest.mark.parametrize("schedule", ["cosine", "halving"])
def test_the_architecture_learns_under_a_scheduler(name, device, schedule, replays):
    settings = {"lr_schedule": "cosine", "warmup_steps": 10}
    if schedule == "halving":
        halving = {"step_size": 2, "gamma": 0.5}
        settings = {
            "lr_scheduler_cls": torch.optim.lr_scheduler.StepLR,
            "lr_scheduler_kwargs": halving,
        }
    y, truth = gappy(624)[:600], frame(624, period=24)[600:]

    def error(epochs):
        fitted = default(name, device, 48, n_epochs=epochs, **settings).fit(y)
        return np.abs(fitted.predict(24).values() - truth.to_numpy()).mean()

    assert error(5) < min(0.25, 0.6 * error(0))
    assert replays


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "base", "change"), VARIANTS, ids=label)
@pytest.mark.filterwarnings("error:The training step could not be recorded")
def test_every_variant_replays_and_forecasts_as_on_a_cpu(kind, base, change, replays):
    sizes = {"d_model": 32, "dim_feedforward": 64, "n_epochs": 6}
    fitted = model(kind, trainer=GPU, **sizes | base | change)
    forecast = fitted.fit(gappy(80), future_covariates=series(90, "u")).predict(H).values()
    assert replays
    fitted.to_cpu()
    close(fitted.predict(H).values(), forecast, 1e-2)


@pytest.mark.gpu
def test_steps_between_logs_never_wait_for_the_device(name, replays):
    class ForbidWaiting(pl.Callback):
        allows_replay = True

        def on_train_batch_end(self, trainer, *_):
            torch.cuda.set_sync_debug_mode("error" if 5 <= trainer.global_step < 10 else "default")

    try:
        default(name, "cuda", 96, [ForbidWaiting()], n_epochs=1).fit(gappy(500))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(replays) > 10


@pytest.mark.gpu
def test_fits_in_turn_agree_and_free_the_device(name):
    def fit():
        return weights(default(name, "cuda", 96, n_epochs=1).fit(gappy(500)).model)

    first = fit()  # Libraries keep their workspaces.
    before = torch.cuda.memory_allocated()
    assert np.abs(fit() - first).mean() < 1e-2
    assert torch.cuda.memory_allocated() - before < 2**27
