"""The fast path changes only the time that training takes."""

import copy
import gc
import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest import mock

import pytest
import pytorch_lightning as pl
import torch
from darts.utils.likelihood_models.torch import GaussianLikelihood, QuantileRegression
from pytorch_lightning import callbacks
from pytorch_lightning.utilities.memory import is_oom_error
from torch import nn

from tests.helpers import NAMES, H, close, frame, model, series, weights
from tests.networks.variants import VARIANTS, label
from ts_plugins import networks
from ts_plugins.darts import PatchTSTModel
from ts_plugins.darts.training import fast_path, steps
from ts_plugins.engine import ReplayedStep, RunningAverage, _graph, _tape

ADAM = {"optimizer_cls": torch.optim.Adam, "optimizer_kwargs": {"lr": 0.02, "eps": 0.01}}
HALVING = {
    "lr_scheduler_cls": torch.optim.lr_scheduler.StepLR,
    "lr_scheduler_kwargs": {"step_size": 1, "gamma": 0.5},
}
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
CASES = {
    "a ragged last batch": {},
    "clipping and a scheduler": {**ADAM, **HALVING, "gradient_clip_val": 0.1},
    "quantiles": {
        **ADAM,
        "likelihood": QuantileRegression([0.1, 0.5, 0.9]),
        "lr_schedule": "cosine",
    },
}


def train(name, accelerator="cpu", callbacks=(), trainer=None, **arguments):
    """Three epochs of two whole batches and a small one, with a gap and a covariate."""
    y = series().copy()
    y.all_values(copy=False)[40] = float("nan")
    settings = {
        "dropout": 0.0,
        "n_epochs": 3,
        "optimizer_cls": torch.optim.SGD,
        "optimizer_kwargs": {"lr": 0.1},
    }
    settings |= {"PatchTST": {"norm": "batch"}, "Informer": {"factor": 99}}.get(name, {})
    trainer = {"accelerator": accelerator, "callbacks": list(callbacks), **(trainer or {})}
    fitted = model(name, trainer=trainer, **settings | arguments)
    known = series(90, "u")
    return fitted.fit(y, future_covariates=known, val_series=y, val_future_covariates=known)


def same_as_eager(make_callbacks, device, **arguments):
    fast, eager = (
        train("PatchTST", device, make_callbacks(), fast_path=on, **ADAM, **arguments)
        for on in (True, False)
    )
    close(weights(fast.model), weights(eager.model), 1e-4)


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    """Lists the steps that went through a recording, which even the shortest float32 fit makes."""
    calls, real = [], ReplayedStep.backward
    monkeypatch.setattr(ReplayedStep, "backward", lambda self: (real(self), calls.append(id(self))))
    monkeypatch.setattr(fast_path, "_FEWEST_REPLAYS", 0)
    monkeypatch.setattr(steps, "has_native_bf16", lambda _: False)
    return calls


@pytest.mark.parametrize("case", CASES)
@devices
def test_replay_equals_eager_training(name, case, device, replays):
    eager = train(name, device, fast_path=False, **CASES[case])
    assert not replays
    replayed = train(name, device, **CASES[case])
    assert len(replays) == 6
    close(weights(replayed.model), weights(eager.model), 1e-4)
    close(*(m.predict(H, random_state=0).values() for m in (replayed, eager)), 1e-3)


@pytest.mark.parametrize(
    ("kind", "base", "change", "dtype"),
    [
        *((name, {}, {}, dtype) for name in NAMES for dtype in ("float32", "bf16")),
        *(pytest.param(*variant, "float32", marks=pytest.mark.slow) for variant in VARIANTS),
    ],
    ids=label,
)
def test_a_cpu_replays_bit_for_bit_with_dropout(kind, base, change, dtype, replays, monkeypatch):
    def trained():
        fitted = model(kind, n_epochs=2, **{"dropout": 0.2} | base | change)
        return weights(fitted.fit(series(), future_covariates=series(90, "u")).model)

    monkeypatch.setattr(steps, "has_native_bf16", lambda _: dtype == "bf16")
    monkeypatch.setattr(steps, "_LEAST_BF16_WORK", 0)
    monkeypatch.setattr(_tape, "_play", played := mock.Mock(wraps=_tape._play))
    replayed = trained()
    monkeypatch.setattr(steps, "may_replay", lambda _: False)
    close(replayed, trained(), 0)
    assert played.call_count == len(replays) - 1 > 2  # The first call records the tape.


def test_without_the_fast_path_training_is_eager_unfused_and_in_float32(fit, replays, monkeypatch):
    monkeypatch.setattr(steps, "has_native_bf16", lambda _: True)
    monkeypatch.setattr(steps, "_LEAST_BF16_WORK", 0)
    plain = fit(frame(), fast_path=False).module
    assert not replays
    assert not plain.trainer.optimizers[0].param_groups[0]["fused"]
    fast = fit(frame()).module
    assert replays
    assert fast.trainer.optimizers[0].param_groups[0]["fused"]
    monkeypatch.setattr(steps, "has_native_bf16", lambda _: False)
    close(weights(plain), weights(fit(frame(), fast_path=False).module), 0)
    with pytest.raises(ValueError, match="torch_compile"):
        fit(frame(), fast_path=False, torch_compile=True)


def _freeze(encoder, on):
    encoder.requires_grad_(not on)


def _evaluate(encoder, on):
    encoder.train(not on)


def _drop_everything(encoder, on):
    encoder[0].dropout.p = 1 - 1e-9 if on else 0.0


def _assign_weights(encoder, on):
    weight = encoder[0].attention.output.weight
    weight.data = weight.data * (0.5 if on else 2)


def _change_an_attribute(encoder, on):
    encoder[0].output_norm.eps = 10.0 if on else 1e-5


def _hook(encoder, on):
    if on:
        factors = itertools.cycle([0.5, 2.0, 3.0])
        encoder.handle = encoder[0].register_forward_hook(lambda _, x, y: y * next(factors))
    else:
        encoder.handle.remove()


@pytest.mark.slow
@devices
@pytest.mark.parametrize(
    ("hook", "steps"),
    [
        ("on_train_batch_start", (4, 8)),
        ("on_train_epoch_start", (3, 6)),
        ("on_validation_end", (2, 5)),
    ],
)
@pytest.mark.parametrize(
    "change", [_freeze, _evaluate, _drop_everything, _assign_weights, _change_an_attribute, _hook]
)
def test_a_callback_may_change_the_network(change, hook, steps, device, replays):
    def at_step(trainer, module, *_):
        if trainer.global_step in steps:
            change(module.network.architecture.encoder, on=trainer.global_step == steps[0])

    def make():
        return [callbacks.LambdaCallback(**{hook: at_step})]

    same_as_eager(make, device, trainer={"val_check_interval": 2, "limit_train_batches": 3})
    assert bool(replays) == (hook != "on_train_batch_start")


class Penalty(callbacks.EarlyStopping):
    """A harmless class, with a hook of its own that is not."""

    def on_before_backward(self, trainer, module, loss):
        loss += sum(p.square().sum() for p in module.parameters())


def _negate_a_gradient(trainer, module, optimizer):
    weight = module.network.architecture.head.weight
    weight.grad = -weight.grad


def _hook_a_gradient(trainer, module):
    factors = itertools.cycle([0.5, -2.0, 3.0])
    module.network.architecture.head.weight.register_hook(lambda g: g * next(factors))


CALLBACKS = {
    "accumulation": lambda: callbacks.GradientAccumulationScheduler({1: 2, 2: 1}),
    "averaging": lambda: callbacks.StochasticWeightAveraging(1e-3, swa_epoch_start=2),
    "a penalty": lambda: Penalty("val_loss", patience=9),
    "a gradient": lambda: callbacks.LambdaCallback(on_before_optimizer_step=_negate_a_gradient),
    "a gradient hook": lambda: callbacks.LambdaCallback(on_train_start=_hook_a_gradient),
    "a copy": lambda: callbacks.LambdaCallback(on_train_epoch_end=lambda _, m: copy.deepcopy(m)),
}


@devices
@pytest.mark.parametrize("callback", CALLBACKS)
def test_a_callback_has_the_effect_that_it_has_eagerly(callback, device):
    same_as_eager(lambda: [CALLBACKS[callback]()], device, norm="layer")


def test_harmless_callbacks_leave_one_recording_for_the_whole_fit(monkeypatch):
    class Declared(pl.Callback):
        allows_replay = True

        def on_train_batch_end(self, *_):
            pass

    monkeypatch.setattr(steps, "ReplayedStep", made := mock.Mock(wraps=ReplayedStep))
    harmless = [callbacks.EarlyStopping("val_loss", patience=9), callbacks.Timer(), Declared()]
    harmless += [callbacks.ModelCheckpoint(), callbacks.TQDMProgressBar()]
    on = {"enable_checkpointing": True, "enable_progress_bar": True}
    train("PatchTST", callbacks=harmless, trainer=on)
    assert made.call_count == 1


def test_a_global_hook_sees_every_step():
    seen = []

    def note(layer, *_):
        if isinstance(layer, networks.PatchTST) and layer.training:
            seen.append(layer)

    with nn.modules.module.register_module_forward_hook(note):
        assert train("PatchTST").trainer.global_step == len(seen)


class OwnSGD(torch.optim.SGD):
    pass


@pytest.mark.parametrize(
    "arguments",
    [
        {"loss_fn": torch.nn.L1Loss()},
        {"likelihood": GaussianLikelihood()},
        {"optimizer_cls": OwnSGD},
        {"trainer": {"accumulate_grad_batches": 2}},
        {"trainer": {"precision": "32-true"}},
        {"trainer": {"detect_anomaly": True}},
    ],
    ids=["loss_fn", "likelihood", "optimiser", "accumulation", "precision", "anomalies"],
)
def test_what_a_recording_cannot_hold_runs_eagerly(arguments, replays):
    train("PatchTST", **arguments)
    assert not replays


@devices
def test_a_fit_in_a_thread_runs_eagerly(device, replays):
    with ThreadPoolExecutor(1) as pool:
        threaded = pool.submit(train, "PatchTST", device).result()
    assert not replays
    close(weights(threaded.model), weights(train("PatchTST", device).model), 1e-4)


@devices
def test_a_network_of_ones_own_is_replayed_only_if_its_own_class_allows_it(
    device, replays, monkeypatch
):
    class Allowing(networks.PatchTST):
        allows_replay = True

    class Silent(Allowing):
        pass

    for architecture in (Silent, Allowing):
        monkeypatch.setattr(PatchTSTModel, "architecture", architecture)
        train("PatchTST", device)
        assert bool(replays) == (architecture is Allowing)


def test_a_layer_of_ones_own_in_our_network_is_not_replayed(replays):
    class Own(nn.Identity):
        pass

    fitted = model("PatchTST", n_epochs=0).fit(series())
    fitted.model.network.architecture.ema = Own()
    fitted.fit(series(), epochs=1)
    assert not replays


def _fail_to_record(monkeypatch, device, error):
    """Make the step fail while it is being recorded, and only then."""
    real = networks.PatchTST.forecast

    def forecast(self, x):
        if device == "cpu" and torch._C._len_torch_dispatch_stack():
            raise error
        if device == "cuda" and torch.cuda.is_current_stream_capturing():
            if isinstance(error, torch.OutOfMemoryError):
                raise error
            x.past_target.sum().item()  # Waiting for the device invalidates the capture.
        return real(self, x)

    monkeypatch.setattr(networks.PatchTST, "forecast", forecast)


@devices
def test_a_failed_recording_warns_once_and_training_goes_on(device, monkeypatch):
    again = callbacks.LambdaCallback(on_train_epoch_start=lambda *_: None)
    eager = train("PatchTST", device, fast_path=False, augmentation=False)
    _fail_to_record(monkeypatch, device, RuntimeError("cannot be recorded"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fallen = train("PatchTST", device, [again], augmentation=False)
    assert sum("fast_path=False" in str(each.message) for each in caught) == 1
    close(weights(fallen.model), weights(eager.model), 1e-4)
    if device == "cuda":
        assert torch.cuda.current_stream() == torch.cuda.default_stream()
        assert torch.rand(2, device=device).isfinite().all()


@devices
def test_running_out_of_memory_while_recording_raises(device, monkeypatch):
    _fail_to_record(monkeypatch, device, torch.OutOfMemoryError("CUDA out of memory"))
    with pytest.raises(torch.OutOfMemoryError, match="batch_size") as caught:
        train("PatchTST", device)
    assert is_oom_error(caught.value)


@pytest.mark.parametrize("fails", [False, True])
def test_a_graph_warms_up_is_captured_once_and_restores_the_stream(fails, monkeypatch):
    """Against a stand-in for `torch.cuda`, whose `graph` leaves its stream current on failure."""
    cuda, streams, ran_on = mock.MagicMock(), ["main"], []
    cuda.stream.return_value.__enter__.side_effect = lambda: streams.append("side")
    cuda.stream.return_value.__exit__.side_effect = lambda *_: streams.__delitem__(slice(1, None))
    cuda.graph.side_effect = lambda *_, **__: (streams.append("side"), nullcontext())[1]
    monkeypatch.setattr(_graph, "torch", mock.Mock(cuda=cuda))
    monkeypatch.setattr(_graph, "_capture_stream", lambda _: mock.Mock())

    def work():
        ran_on.append(streams[-1])
        return 1 / (not (fails and len(ran_on) == 2))

    graph = _graph.Graph(work, torch.device("cuda", 0))
    with pytest.raises(ZeroDivisionError) if fails else nullcontext():
        assert [graph() for _ in range(4)] == [1] * 4
    assert (ran_on, streams) == (["side", "side"], ["main"])
    assert cuda.CUDAGraph().replay.call_count == (0 if fails else 3)
    assert cuda.default_generators[0].graphsafe_set_state.called == fails


@pytest.mark.slow
@devices
@pytest.mark.parametrize("fitted", [False, True])
def test_no_recording_outlives_a_fit_or_a_search(device, fitted, replays):
    tuned = model("PatchTST", trainer={"accelerator": device})
    gc.collect()
    gc.disable()
    try:
        if fitted:
            tuned.fit(series())
        tuned.lr_find(series(), num_training=12)
        tuned.scale_batch_size(series(), max_trials=2)
        assert replays
        assert not [x for x in gc.get_objects() if type(x) is ReplayedStep]
    finally:
        gc.enable()


@pytest.mark.every_architecture
def test_gather_and_loss_read_nothing_back_from_the_device(name):
    module = train(name, **CASES["quantiles"]).model
    store = module.trainer.datamodule.train_dataset.store.near(torch.device("meta"))
    loss = module.to("meta").steps.loss(store.gather(torch.arange(5, device="meta")))
    loss.backward()
    assert loss.shape == ()


def test_the_running_average_stands_in_for_the_weights_and_steps_back():
    weight = torch.nn.Parameter(torch.zeros(1))
    average, expected = RunningAverage([weight], rate=0.5), 0.0
    for step in range(1, 12):
        weight.data.fill_(step)
        average.update()
        expected += max(0.5, 5 / (step + 4)) * (step - expected)
    average.swap_in()
    average.swap_in()
    assert weight.item() == pytest.approx(expected)
    average.swap_out()
    assert weight.item() == 11
