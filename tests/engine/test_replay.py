"""A replayed step trains exactly as an eager one."""

import pytest
import torch
from darts.utils.likelihood_models.torch import QuantileRegression

from tests.helpers import H, close, model, series, weights
from ts_plugins.darts._module import ForecastModule
from ts_plugins.engine import RunningAverage, _replay

CASES = {
    "a ragged last batch": {},
    "clipping": {"gradient_clip_val": 0.01},
    "a scheduler": {
        "lr_scheduler_cls": torch.optim.lr_scheduler.StepLR,
        "lr_scheduler_kwargs": {"step_size": 1},
    },
    "quantiles": {"likelihood": QuantileRegression([0.1, 0.5, 0.9]), "lr_schedule": "cosine"},
}


def train(name, accelerator, **arguments):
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
    fitted = model(
        name, trainer={"accelerator": accelerator, "devices": 1}, **settings, **arguments
    )
    known = series(90, "u")
    return fitted.fit(y, future_covariates=known, val_series=y, val_future_covariates=known)


@pytest.fixture
def replays(monkeypatch):
    """Counts replays. On a CPU they are imitated by refilling the outputs, as a graph does."""
    calls, real = [], _replay.record

    def imitate(work):
        with torch.random.fork_rng([]):
            outputs = work()

        def refill():
            for old, new in zip(outputs, work(), strict=True):
                old.copy_(new)

        return refill, outputs

    def record(work):
        replay, outputs = (real if ForecastModule.graph_device == "cuda" else imitate)(work)
        return lambda: calls.append(replay()), outputs

    monkeypatch.setattr(_replay, "record", record)
    return calls


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_replay_equals_eager_training(name, case, device, replays, monkeypatch):
    monkeypatch.setattr("ts_plugins.darts._module.has_native_bf16", lambda _: False)
    monkeypatch.setattr(ForecastModule, "graph_device", None)
    eager = train(name, device, **CASES[case])
    monkeypatch.setattr(ForecastModule, "graph_device", device)
    replayed = train(name, device, **CASES[case])
    assert len(replays) == 6
    close(weights(replayed.model), weights(eager.model), 1e-4)
    forecasts = (m.predict(H, random_state=0).values() for m in (replayed, eager))
    close(*forecasts, 1e-3)
    assert replayed.model._replayed is None


@pytest.mark.parametrize(
    "arguments",
    [
        {"loss_fn": torch.nn.L1Loss()},
        {"trainer": {"accumulate_grad_batches": 2}},
        {"trainer": {"precision": "32-true"}},
    ],
    ids=["loss_fn", "accumulation", "precision"],
)
def test_what_a_graph_cannot_hold_runs_eagerly(arguments, replays, monkeypatch):
    monkeypatch.setattr(ForecastModule, "graph_device", "cpu")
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
        fitted = model(name, n_epochs=None, trainer={"accelerator": "cuda", "devices": 1}).fit(
            y[:-H]
        )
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
