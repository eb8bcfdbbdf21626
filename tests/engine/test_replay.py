"""A replayed step trains exactly as an eager one."""

import itertools
from functools import partial
from unittest import mock

import pytest
import pytorch_lightning as pl
import torch
from darts.utils.likelihood_models.torch import QuantileRegression
from torch import nn

from tests.helpers import NAMES, H, close, model, series, weights
from tests.networks.variants import VARIANTS, label
from ts_plugins import networks
from ts_plugins.darts import _module
from ts_plugins.darts._module import ForecastModule
from ts_plugins.engine import Gradients, RunningAverage, _replay, _tape

ADAM = {"optimizer_cls": torch.optim.Adam, "optimizer_kwargs": {"lr": 0.02, "eps": 0.01}}
HALVING = {
    "lr_scheduler_cls": torch.optim.lr_scheduler.StepLR,
    "lr_scheduler_kwargs": {"step_size": 1, "gamma": 0.5},
}
GPU = {"accelerator": "cuda", "devices": 1}
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
CASES = {
    "a ragged last batch": {},
    "clipping and a scheduler": {**ADAM, **HALVING, "gradient_clip_val": 0.1},
    "Adam": ADAM,
    "quantiles": {
        **ADAM,
        "likelihood": QuantileRegression([0.1, 0.5, 0.9]),
        "lr_schedule": "cosine",
    },
}
# Of the last seven updates, those with the same settings as the one before.
UPDATES = {"Adam": 7, "clipping and a scheduler": 5}


def train(name, accelerator, callbacks=(), **arguments):
    """Three epochs of two whole batches and one of a single window, with a gap and a covariate."""
    y = series().copy()
    y.all_values(copy=False)[40] = float("nan")
    settings = {
        "dropout": 0.0,
        "n_epochs": 3,
        "optimizer_cls": torch.optim.SGD,
        "optimizer_kwargs": {"lr": 0.1},
    }
    settings |= {"PatchTST": {"norm": "batch"}, "Informer": {"factor": 99}}.get(name, {})
    trainer = {"accelerator": accelerator, "devices": 1, "callbacks": list(callbacks)}
    fitted = model(name, trainer=trainer, **settings | arguments)
    known = series(90, "u")
    return fitted.fit(y, future_covariates=known, val_series=y, val_future_covariates=known)


@pytest.fixture
def replays(monkeypatch):
    """Lists what was replayed, and lets a CPU replay even the shortest fit."""
    calls, real = [], _replay.record

    def record(work, device):
        replay = real(work, device)
        return lambda: (replay(), calls.append("step" if isinstance(work, partial) else "update"))

    monkeypatch.setattr(_replay, "record", record)
    monkeypatch.setattr(_module, "_LEAST_CPU_STEPS", 0)
    return calls


def eagerly(work):
    with mock.patch.object(ForecastModule, "_can_capture", return_value=False):
        return work()


@pytest.mark.parametrize("case", CASES)
@devices
def test_replay_equals_eager_training(name, case, device, replays, monkeypatch):
    monkeypatch.setattr("ts_plugins.darts._module.has_native_bf16", lambda _: False)
    eager = eagerly(lambda: train(name, device, **CASES[case]))
    replayed = train(name, device, **CASES[case])
    assert (replays.count("step"), replays.count("update")) == (5, UPDATES.get(case, 0))
    close(weights(replayed.model), weights(eager.model), 1e-4)
    forecasts = (m.predict(H, random_state=0).values() for m in (replayed, eager))
    close(*forecasts, 1e-3)
    assert replayed.model._replayed is None


def _freeze(encoder, on):
    encoder.requires_grad_(not on)


def _evaluate(encoder, on):
    encoder.train(not on)


def _drop_everything(encoder, on):
    encoder[0].dropout.p = 1 - 1e-9 if on else 0.0


def _assign_weights(encoder, on):
    weight = encoder[0].attention.output.weight
    weight.data = weight.data * (0.5 if on else 2)


def _hook(encoder, on):
    if on:
        factors = itertools.cycle([0.5, 2.0, 3.0])
        encoder.handle = encoder[0].register_forward_hook(lambda _, x, y: y * next(factors))
    else:
        encoder.handle.remove()


@devices
@pytest.mark.parametrize("change", [_freeze, _evaluate, _drop_everything, _assign_weights, _hook])
def test_a_callback_may_change_the_network_at_any_step(change, device, replays, monkeypatch):
    def at_step(trainer, module, *_):
        if trainer.global_step in (4, 8):
            change(module.network.architecture.encoder, on=trainer.global_step == 4)

    def trained():
        callback = pl.callbacks.LambdaCallback(on_train_batch_start=at_step)
        return weights(train("PatchTST", device, [callback], n_epochs=4, **ADAM).model)

    monkeypatch.setattr("ts_plugins.darts._module.has_native_bf16", lambda _: False)
    close(trained(), eagerly(trained), 1e-4)
    assert replays.count("step") == (3 if change is _hook else 5)


def _new_gradient(weight, optimizer):
    weight.grad = -weight.grad


def _new_gradient_data(weight, optimizer):
    weight.grad.data = -weight.grad.data


def _no_gradient(weight, optimizer):
    weight.grad = None


def _new_moments(weight, optimizer):
    optimizer.state.clear()


def _gradient_hook(weight, optimizer):
    factors = itertools.cycle([0.5, -2.0, 3.0])
    weight.register_hook(lambda gradient: gradient * next(factors))


@devices
@pytest.mark.parametrize(
    "change", [_new_gradient, _new_gradient_data, _no_gradient, _new_moments, _gradient_hook]
)
def test_a_callback_may_change_an_update(change, device, replays, monkeypatch):
    def before_update(trainer, module, optimizer):
        if trainer.global_step in (3, 4, 6):
            change(module.network.architecture.head.weight, optimizer)

    def trained():
        callback = pl.callbacks.LambdaCallback(on_before_optimizer_step=before_update)
        return weights(train("PatchTST", device, [callback], n_epochs=4, **ADAM).model)

    monkeypatch.setattr("ts_plugins.darts._module.has_native_bf16", lambda _: False)
    close(trained(), eagerly(trained), 1e-4)
    assert {*replays} == {"step", "update"}


def test_a_cpu_does_not_replay_a_network_of_ones_own(replays, monkeypatch):
    monkeypatch.setattr(networks.PatchTST, "__module__", "elsewhere")
    model("PatchTST").fit(series())
    assert not replays


@pytest.mark.parametrize(
    ("name", "base", "change", "dtype"),
    [
        *((name, {}, {}, dtype) for name in NAMES for dtype in ("float32", "bf16")),
        *(pytest.param(*variant, "float32", marks=pytest.mark.slow) for variant in VARIANTS),
    ],
    ids=label,
)
def test_a_cpu_replays_bit_for_bit_with_dropout(name, base, change, dtype, replays, monkeypatch):
    def trained():
        fitted = model(name, n_epochs=2, **{"dropout": 0.2} | base | change)
        return weights(fitted.fit(series(), future_covariates=series(90, "u")).model)

    monkeypatch.setattr(_module, "has_native_bf16", lambda _: dtype == "bf16")
    monkeypatch.setattr(_module, "_LEAST_BF16_WORK", 0)
    monkeypatch.setattr(_tape, "_play", played := mock.Mock(wraps=_tape._play))
    close(trained(), eagerly(trained), 0)
    assert played.call_count == len(replays) - 2 > 2  # The first call of each tape records it.


@devices
@pytest.mark.parametrize("rows", [5, 2**21], ids=["deferred", "large"])
def test_gradients_of_shared_frozen_unused_and_overwritten_layers(device, rows):
    shared, norm, frozen, unused = (
        nn.Linear(4, 4),
        nn.LayerNorm(4),
        nn.Linear(4, 4),
        nn.Linear(1, 1),
    )
    frozen.weight.requires_grad_(False)
    layers = nn.Sequential(shared, nn.ReLU(inplace=True), norm, frozen, shared)
    module = nn.ModuleList([layers, unused]).to(device, torch.float64)
    x = torch.randn(1, rows, 4, dtype=torch.float64, device=device)
    gradients = Gradients(module, torch.float64)
    gradients.compute(lambda: layers(x).square().mean())
    layers(x).square().mean().backward()
    expected = {p: p.grad for p in module.parameters() if p.grad is not None}
    assert set(gradients.values) == set(expected)
    for parameter, gradient in expected.items():
        torch.testing.assert_close(gradients.values[parameter], gradient)


@devices
def test_gradients_follow_autocast_and_its_exceptions(device):
    layers = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 8)).to(device)
    x, dtypes = torch.randn(50, 8, device=device), []

    def loss():
        with torch.autocast(device, torch.bfloat16):
            halved = layers[:2](x)
        exact = layers[2](halved.float())
        dtypes.append((halved.dtype, exact.dtype))
        return (exact - x).square().mean()

    gradients = Gradients(layers, torch.bfloat16)
    gradients.compute(loss)
    loss().backward()
    assert dtypes[0] == (torch.bfloat16, torch.float32)
    for parameter in layers.parameters():
        close(gradients.values[parameter].cpu(), parameter.grad.cpu(), 0.01)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "base", "change"), VARIANTS, ids=label)
def test_every_variant_replays_and_forecasts_as_on_a_cpu(name, base, change, replays):
    y, known = series(), series(90, "u")
    fitted = model(name, trainer=GPU, n_epochs=2, **base | change).fit(y, future_covariates=known)
    assert {*replays} == {"step", "update"}
    forecast = fitted.predict(H).values()
    fitted.to_cpu()
    close(fitted.predict(H).values(), forecast, 1e-3)


@pytest.mark.gpu
def test_steps_between_logs_never_wait_for_the_device(name):
    def forbid_waiting(trainer, *_):
        torch.cuda.set_sync_debug_mode("error" if 5 <= trainer.global_step < 10 else "default")

    callback = pl.callbacks.LambdaCallback(on_train_batch_end=forbid_waiting)
    try:
        fitted = model(name, trainer={**GPU, "callbacks": [callback]}).fit(series(500))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert fitted.trainer.global_step > 10


@pytest.mark.parametrize(
    "arguments",
    [
        {"loss_fn": torch.nn.L1Loss()},
        {"trainer": {"accumulate_grad_batches": 2}},
        {"trainer": {"precision": "32-true"}},
    ],
    ids=["loss_fn", "accumulation", "precision"],
)
def test_what_a_graph_cannot_hold_runs_eagerly(arguments, replays):
    model("PatchTST", **arguments).fit(series())
    assert not replays


def test_gather_and_loss_read_nothing_back_from_the_device(name):
    module = train(name, "cpu", **CASES["quantiles"]).model
    store = module.trainer.datamodule.train_dataset.store.near(torch.device("meta"))
    loss = module.to("meta").loss(store.gather(torch.arange(5, device="meta")))
    loss.backward()
    assert loss.shape == ()


@pytest.mark.gpu
def test_default_settings_replay_in_bf16_and_free_the_device(name, replays):
    def fit():
        y = series(400, noise=0.01)
        fitted = model(name, n_epochs=None, trainer=GPU).fit(y[:-H])
        close(fitted.predict(H).values(), y[-H:].values(), 0.2)
        return fitted

    fit()  # Libraries keep their workspaces.
    before = torch.cuda.memory_allocated()
    fitted = fit()
    assert replays
    assert fitted.model._replayed is None
    assert torch.cuda.memory_allocated() - before < 2**27


def test_the_running_average_stands_in_for_the_weights_and_steps_back():
    weight = torch.nn.Parameter(torch.zeros(1))
    average, expected = RunningAverage([weight], rate=0.5), 0.0
    for step in range(1, 12):
        weight.data.fill_(step)
        average.update()
        expected += max(0.5, 5 / (step + 4)) * (step - expected)
    average.show()
    average.show()
    assert weight.item() == pytest.approx(expected)
    average.hide()
    assert weight.item() == 11
