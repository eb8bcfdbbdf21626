"""`fit`, with each of Darts' and Lightning's ways to configure it."""

import copy
import math

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
import torchmetrics
from darts import TimeSeries
from darts.utils.data import SequentialTorchInferenceDataset, SequentialTorchTrainingDataset
from darts.utils.data.torch_datasets.utils import _batch_collate_fn_train

from tests.helpers import STARTED, H, L, close, frame, model, series, weights
from ts_plugins.darts import NetworkModel
from ts_plugins.networks.layers.transformer import FeedForward

QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "accelerator": "cpu",
}


def with_everything(seed=0):
    y = series(seed=seed).with_static_covariates(frame(1, "st", seed)).astype(np.float32)
    past, future = series(99, "p", 1)[:90], series(99, "uv", 2)
    return y[5:], past.astype(np.float32), future.astype(np.float32)


@pytest.mark.parametrize("shift", [0, 3])
def test_fast_equals_stock(name, shift):
    y, past, future = with_everything()
    weight = y["a"].with_values(np.linspace(0, 2, len(y), dtype=np.float32)[:, None])
    # The mean's loss is weighed by what came before a window, which Darts' own windows lack.
    plain = {"n_epochs": 0, "augmentation": False, "loss": "mae"}
    fast = model(name, output_chunk_shift=shift, **plain).fit(y, past, future)
    fast.model.network.effects.set_extra_state({})  # Their unit comes from before a window.
    stock = copy.deepcopy(fast)
    lengths = {"input_chunk_length": L, "output_chunk_length": H, "output_chunk_shift": shift}
    fast.fit_from_dataset(
        fast._build_train_dataset([y], [past], [future], [weight], None), epochs=2
    )
    dataset = SequentialTorchTrainingDataset(y, past, future, sample_weight=weight, **lengths)
    stock.fit_from_dataset(dataset, epochs=2)
    for fitted in (fast, stock):  # So does the mean that a long forecast returns to.
        fitted.model.network.reversion.share.zero_()
    n = H if shift else 2 * H + 1
    (expected,) = stock.predict_from_dataset(
        n, SequentialTorchInferenceDataset(y, past, future, n, **lengths)
    )
    forecast = fast.predict(n, show_warnings=False)
    assert forecast.time_index.equals(expected.time_index)
    close(forecast.values(), expected.values(), 1e-4)


def test_a_custom_collate_sees_darts_samples_and_gives_the_same_weights(name):
    data, seen = list(zip(with_everything(0), with_everything(1), strict=True)), []

    def collate(samples):
        seen.append(len(samples))
        return _batch_collate_fn_train(samples)

    fast = model(name).fit(*data)
    stock = model(name).fit(*data, dataloader_kwargs={"collate_fn": collate, "num_workers": 2})
    assert sum(seen) == 2 * 60
    close(weights(fast.model), weights(stock.model), 0)
    assert fast.predict(H, *data) == stock.predict(H, *data)


@pytest.mark.parametrize("limits", [{"stride": 3}, {"max_samples_per_ts": 7}])
def test_stride_and_most_samples_pick_the_windows_that_darts_picks(limits):
    ours = model("PatchTST").fit(series(), **limits).trainer.datamodule.train_dataset
    theirs = SequentialTorchTrainingDataset(
        series(), input_chunk_length=L, output_chunk_length=H, **limits
    )
    close(
        *([dataset[i].future_target for i in range(len(dataset))] for dataset in (ours, theirs)), 0
    )


def test_a_custom_dataset_trains_from_scratch_on_raw_data(name):
    y = 1e4 * series(200, noise=0.01) + 1e6
    dataset = SequentialTorchTrainingDataset(y[:-H], input_chunk_length=L, output_chunk_length=H)
    close(
        model(name, **STARTED).fit_from_dataset(dataset).predict(H, y[:-H]).values(),
        y[-H:].values(),
        2000,
    )


def test_zero_weights_keep_rows_out_of_the_loss_and_the_linear_start(name):
    y, weight = frame(200, noise=0.01), np.ones((200, 1))
    y[:90], weight[: 90 + L] = frame(90, period=3.3), 0
    y = TimeSeries.from_dataframe(y)
    fitted = model(name, **STARTED).fit(y[:-H], sample_weight=y["a"].with_values(weight))
    close(fitted.predict(H).values(), y[-H:].values(), 0.15)
    assert model(name).fit(y, sample_weight="linear").predict(H) != model(name).fit(y).predict(H)


def test_a_loaded_model_trains_on_with_its_own_loss(name):
    fitted = model(name, loss_fn=torch.nn.L1Loss()).fit(series())
    fitted.save("m.pt")
    loaded, weighted = (
        NetworkModel.load("m.pt"),
        {"sample_weight": "linear", "val_sample_weight": "linear"},
    )
    for each in (fitted, loaded):
        each.fit(series(), val_series=series(), **weighted).fit(series())
    assert loaded.predict(H) == fitted.predict(H)


class Recorder(pl.Callback):
    def __init__(self):
        self.rates, self.norms, self.losses, self.predicted = [], [], [], 0

    def on_train_batch_start(self, trainer, *_):
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_batch_end(self, trainer, module, *_):
        self.norms.append(float(torch.cat([p.grad.flatten() for p in module.parameters()]).norm()))

    def on_train_epoch_end(self, trainer, module):
        self.losses.append(float(trainer.callback_metrics["train_loss"]))

    def on_predict_batch_end(self, *_):
        self.predicted += 1


def test_callbacks_clipping_and_the_warm_up_cosine_schedule(name):
    seen = Recorder()
    settings = {
        "lr_schedule": "cosine",
        "warmup_steps": 2,
        "gradient_clip_val": 1e-3,
        "n_epochs": 2,
    }
    fitted = model(name, trainer={"callbacks": [seen]}, optimizer_kwargs={"lr": 0.01}, **settings)
    forecast = fitted.fit(series()).predict(H)
    close(
        seen.rates,
        [0.005, 0.01, *(0.005 * (1 + math.cos(math.pi * i / 4)) for i in range(4))],
        1e-9,
    )
    close(seen.norms, 1e-3, 1e-6)
    assert (len(seen.losses), seen.predicted) == (2, 1)
    fitted.trainer_params["callbacks"] = []
    assert fitted.predict(H) == forecast


def test_callbacks_that_only_watch_training_leave_forecasts_without_a_trainer(monkeypatch):
    stopping = pl.callbacks.EarlyStopping("train_loss")
    fitted = model("PatchTST", trainer={"callbacks": [stopping]}).fit(series())
    monkeypatch.delattr(pl.Trainer, "predict")
    assert len(fitted.predict(H)) == H


def test_only_what_is_not_finite_counts_as_divergence():
    module = model("PatchTST").fit(series()).model
    module.steps.check_finite(torch.tensor(1e30), torch.full((40,), -1e30))
    for wrong in (math.nan, math.inf, -math.inf):
        with pytest.raises(FloatingPointError, match="diverged"):
            module.steps.check_finite(
                torch.ones(3), torch.tensor([1.0] * 20 + [wrong] + [2.0] * 20)
            )


def test_own_optimiser_scheduler_metrics_and_accumulation(name):
    fitted = model(
        name,
        n_epochs=2,
        optimizer_cls=torch.optim.RMSprop,
        optimizer_kwargs={"lr": 1e-3},
        lr_scheduler_cls=torch.optim.lr_scheduler.StepLR,
        lr_scheduler_kwargs={"step_size": 1},
        torch_metrics=torchmetrics.MeanAbsoluteError(),
        trainer={"accumulate_grad_batches": 3},
    )
    held = 1000 * series(L + H, seed=1)
    trainer = fitted.fit(1000 * series(), val_series=held).trainer
    assert (trainer.global_step, type(trainer.optimizers[0])) == (2, torch.optim.RMSprop)
    assert trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(1e-5)
    error = np.abs(fitted.predict(H, held[:L]).values() - held[L:].values()).mean()
    assert trainer.callback_metrics["val_MeanAbsoluteError"] == pytest.approx(error, 1e-4)
    fitted.save("m.pt")
    assert NetworkModel.load("m.pt").predict(H) == fitted.predict(H)


@pytest.mark.parametrize("precision", ["32-true", "64-true", "bf16-mixed"])
def test_own_trainer_and_precision(name, precision):
    y = series(204, noise=0.01)
    fitted = model(name, n_epochs=None, **STARTED).fit(
        y[:200], trainer=pl.Trainer(max_epochs=1, precision=precision, **QUIET)
    )
    assert fitted.trainer.global_step == 6
    forecast = fitted.predict(H, trainer=pl.Trainer(precision=precision, **QUIET))
    close(forecast.values(), y[200:].values(), 0.2)
    assert copy.deepcopy(fitted).model.dtype == (
        torch.float64 if precision == "64-true" else torch.float32
    )


@pytest.mark.the_seven
def test_bf16_trains_where_it_is_native_and_forecasts_stay_float32(name, monkeypatch):
    monkeypatch.setattr("ts_plugins.darts.training.steps.has_native_bf16", lambda _: True)
    dtypes = []
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda layer, _, y: dtypes.append(y.dtype) if isinstance(layer, FeedForward) else None
    )
    with hook:
        fitted = model(name, d_model=256).fit(series())
        assert set(dtypes) == {torch.bfloat16}
        dtypes.clear()
        fitted.predict(H)
        model(name, d_model=256, trainer={"precision": "32-true"}).fit(series())
        assert set(dtypes) == {torch.float32}


def test_checkpoints_resume_and_hand_over_weights(name):
    fitted = model(name, n_epochs=2, save_checkpoints=True, model_name="run").fit(
        series(), val_series=series()
    )
    last = NetworkModel.load_from_checkpoint("run", best=False)
    assert last.predict(H) == fitted.predict(H)
    best, other = NetworkModel.load_from_checkpoint("run"), model(name, batch_size=5, n_epochs=9)
    other.load_weights_from_checkpoint("run")
    assert other.predict(H, series()[["b", "a"]])["a"] == best.predict(H)["a"]
    again = model(name, n_epochs=2, save_checkpoints=True, model_name="again")
    assert again.fit(series(), val_series=series(), load_best=True).predict(H) == best.predict(H)
    assert last.fit(series(), val_series=series(), epochs=3).trainer.global_step == 9


@pytest.mark.the_seven
def test_fine_tuning_leaves_frozen_parts_alone(name, tmp_path):
    first = model(name, **STARTED).fit(series())
    first.save(tmp_path / "m.pt")
    tuned = model(name, enable_finetuning={"freeze": ["network.architecture.*"]}, **STARTED)
    tuned.load_weights(tmp_path / "m.pt")
    before, after = first.model.network, tuned.fit(series(seed=1)).model.network
    close(weights(after.architecture), weights(before.architecture), 0)
    assert 0 < np.abs(weights(after.linear_skip) - weights(before.linear_skip)).max() < 0.02


@pytest.mark.slow
def test_lr_find_and_scale_batch_size(name):
    tuned = model(name, n_epochs=None)
    found = tuned.lr_find(1e5 * series(), num_training=25, max_lr=1e3)
    assert np.isfinite(found.results["loss"][:10]).all()
    assert tuned.scale_batch_size(series(), max_trials=2, steps_per_trial=1) == tuned.batch_size > 2
    tuned.fit(series(), epochs=1)
    assert tuned.scale_batch_size([series()] * 20, method="predict", n=H, max_trials=2) > 2


@pytest.mark.slow
@pytest.mark.parametrize("count", [20, 64])
def test_the_batch_size_search_for_forecasts_stops_at_the_data(count):
    search = {"method": "predict", "n": H, "init_val": 8, "steps_per_trial": 1}
    found = model("PatchTST").fit(series()).scale_batch_size([series()] * count, **search)
    assert count <= found < 2 * count


def test_validation_series_are_read_like_the_training_series():
    def loss(held):
        fitted = model("ITransformer", cycle_length=6).fit(series(), val_series=held)
        return fitted.trainer.callback_metrics["val_loss"]

    held = series(100)[81:]
    assert loss(held[["b", "a"]]) == loss(held) != loss(held.shift(1))


def test_short_weights_are_told_to_extend_with_zeros():
    with pytest.raises(ValueError, match="0 leaves a step out"):
        model("PatchTST").fit(series(), sample_weight=abs(series(50)))


@pytest.mark.slow
def test_a_compiled_step_trains_alike(name):
    settings = {"optimizer_cls": torch.optim.SGD, "optimizer_kwargs": {"lr": 0.1}}
    settings |= {"dropout": 0.0, "augmentation": False}  # Compiled code draws other numbers.
    torch.compiler.reset()
    plain, compiled = (
        model(name, torch_compile=on, **settings).fit(series(79)) for on in (False, True)
    )
    close(compiled.predict(H).values(), plain.predict(H).values(), 1e-3)


@pytest.mark.parametrize(("width", "rate"), [(8, 3e-3), (200, 5e-4)])
def test_wide_networks_learn_more_slowly_by_default(width, rate):
    fitted = model("ITransformer", d_model=width).fit(series())
    assert fitted.trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(rate)
