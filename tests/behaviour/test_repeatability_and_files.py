"""The same forecast again, and saving, loading and copying."""

import copy
import logging
import os
import pickle
import random
import subprocess
import sys
import warnings
from pathlib import Path

import joblib
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from darts.utils.likelihood_models.torch import QuantileRegression
from sktime.base import load as load_sktime
from sktime.forecasting.naive import NaiveForecaster
from tqdm.auto import tqdm

from tests.helpers import NAMES, H, close, forecaster, frame, model, panel, series, weights
from ts_plugins.darts import NetworkModel, _module
from ts_plugins.darts.files import saving
from ts_plugins.darts.interface import SingleModel


def test_a_forecast_repeats_alone_in_a_batch_and_in_a_backtest(name):
    many = [series(seed=seed) for seed in range(3)]
    fitted = model(name).fit(many)
    alone = fitted.predict(H, many[1][:70])
    assert alone == fitted.predict(H, many[1][:70])
    close(fitted.predict(H, [s[:70] for s in many])[1].values(), alone.values())
    backtest = fitted.historical_forecasts(
        many, start=60, forecast_horizon=H, retrain=False, last_points_only=False
    )
    close(backtest[1][10].values(), alone.values())


def test_the_seed_fixes_the_result(fit):
    first = fit(frame(), random_state=1).predict()
    torch.manual_seed(99)
    close(fit(frame(), random_state=1).predict(), first, 0)
    assert np.abs(fit(frame(), random_state=2).predict() - first).max() > 0


def global_state():
    return (
        torch.get_rng_state().tolist(),
        repr(np.random.get_state()[1:3]),
        random.getstate(),
        torch.get_default_dtype(),
        torch.get_float32_matmul_precision(),
        torch.backends.cudnn.benchmark,
        torch.are_deterministic_algorithms_enabled(),
        torch.is_grad_enabled(),
        list(warnings.filters),
        dict(os.environ),
        logging.getLogger("pytorch_lightning").level,
    )


def test_global_state_is_left_alone(fit, name):
    with warnings.catch_warnings():
        fit(frame())  # PyTorch sets up its own caches on first use.
    NaiveForecaster().fit(frame()).predict([1])  # sktime adds two warning filters of its own.
    before = global_state()
    fitted = fit(frame(), quantiles=(0.1, 0.5, 0.9))
    fitted.predict(2 * H)
    copy.deepcopy(fitted.estimator)
    model(name).fit(series()).save("m.pt")
    NetworkModel.load("m.pt")
    model(name).load_weights("m.pt")
    assert global_state() == before


LOADER = """
import sys, numpy, torch
from pathlib import Path
from sktime.base import load
import ts_plugins.darts
torch.manual_seed(123)
for name in sys.argv[1:]:
    model = getattr(ts_plugins.darts, name + "Model").load(Path(name + ".pt"))
    darts = model.predict(4, predict_likelihood_parameters=True).values()
    numpy.savez(name, darts=darts, sktime=load(name).predict([1, 2]))
"""


@pytest.mark.slow
def test_a_new_process_loads_with_no_flags():
    expected = {}
    y = series().with_static_covariates(frame(1).assign(shop="north")) + 1e9
    for name in NAMES:
        extra = {
            "FEDformer": {"mode_select": "random", "modes": 2},
            "ITransformer": {"cycle_length": 5},
        }
        arguments = {"add_encoders": {"cyclic": {"future": ["dayofweek"]}}, **extra.get(name, {})}
        fitted = model(name, likelihood=QuantileRegression([0.1, 0.5, 0.9]), **arguments).fit(y)
        darts = fitted.predict(4, predict_likelihood_parameters=True).values()
        fitted.trainer_params["accelerator"] = "gpu"  # As if it had been trained on one.
        fitted.save(Path(f"{name}.pt"))
        other = forecaster(name, **arguments).fit(frame())
        other.save(name)
        expected[name] = {"darts": darts, "sktime": other.predict([1, 2])}
    environment = {
        **os.environ,
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, "-c", LOADER, *NAMES], check=True, env=environment)
    for name, hosts in expected.items():
        for host, values in hosts.items():
            close(np.load(f"{name}.npz")[host], values)


def test_saving_again_or_over_another_model_gives_the_new_weights(name):
    first, second = (model(name, random_state=seed).fit(series()) for seed in (1, 2))
    first.save("a.pt")
    second.save("b.pt")
    NetworkModel.load("a.pt").save("b.pt")
    assert NetworkModel.load("b.pt").predict(H) == first.predict(H)
    second.save("b.pt", clean=True)
    assert NetworkModel.load("b.pt").predict(H, series()) == second.predict(H)


def test_a_failed_save_leaves_the_old_files(name):
    fitted = model(name, loss_fn=torch.nn.L1Loss()).fit(series())
    fitted.save("m.pt")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    fitted.fit(series(seed=1)).model.criterion.note = lambda: "cannot be pickled"
    with pytest.raises((pickle.PicklingError, AttributeError)):
        fitted.save("m.pt")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("file", ["m.pt", "m.pt.ckpt"])
def test_a_damaged_file_fails_at_load_by_name(name, file):
    fitted = model(name).fit(series())
    fitted.save("m.pt")
    whole = Path(file).read_bytes()
    known = (
        b"input_chunk_length"
        if file == "m.pt"
        else next(fitted.model.parameters()).detach().numpy().tobytes()
    )
    for damaged in (whole[: len(whole) // 2], whole.replace(known, bytes(len(known)))):
        Path(file).write_bytes(damaged)
        with pytest.raises(ValueError, match=f"{file} is damaged"):
            NetworkModel.load("m.pt")
    Path(file).write_bytes(whole)
    Path("m.pt.ckpt").unlink()
    with pytest.raises(FileNotFoundError, match=r"m\.pt\.ckpt"):
        NetworkModel.load("m.pt")


def test_every_kind_of_copy_keeps_the_weights(fit):
    fitted = fit(frame())
    expected, original = fitted.predict(), fitted.estimator
    joblib.dump(original, "m.joblib")
    copies = [
        pickle.loads(pickle.dumps(original)),
        joblib.load("m.joblib"),
        copy.deepcopy(original),
    ]
    copies += [] if isinstance(original, SingleModel) else [load_sktime(original.save())]
    for weight in fitted.module.parameters():
        weight.data.zero_()
    for fitted.estimator in copies:
        close(fitted.predict(), expected, 0)


@pytest.mark.parametrize("writer", [_module, saving], ids=["weights", "wrapper"])
def test_a_newer_format_is_refused(fit, monkeypatch, writer):
    estimator = fit(frame()).estimator
    monkeypatch.setattr(writer, "FORMAT_VERSION", 99)
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        pickle.loads(pickle.dumps(estimator))


def test_darts_continues_and_runs_exactly_the_epochs_given(name):
    fitted = model(name, n_epochs=3, optimizer_kwargs={"lr": 1e-4}).fit(series())
    assert fitted.trainer.global_step == 3 * 3  # 65 windows are three batches.
    before = weights(fitted.model)
    assert 0 < np.abs(weights(fitted.fit(series(seed=1), epochs=2).model) - before).max() < 1e-3
    assert fitted.trainer.global_step == 2 * 3


def test_sktime_restarts_updates_by_an_epoch_and_trains_a_copy_after_pretraining(name):
    y = frame(120)
    fitted = forecaster(name, n_epochs=2).fit(frame(seed=1)).fit(y[:80])
    close(fitted.predict([1]), forecaster(name, n_epochs=2).fit(y[:80]).predict([1]), 0)
    assert fitted.update(y[80:]).model_.trainer.global_step == 4  # All 105 windows, once.

    pretrained = forecaster(name, None, None).pretrain(panel([frame(), frame(seed=1)]), fh=[1, 2])
    before, context = (
        weights(pretrained.pretrained_model_.model),
        pretrained.pretrained_model_.input_chunk_length,
    )
    tuned = pretrained.fit(y, fh=range(1, 9)).model_
    assert (tuned.input_chunk_length, tuned.output_chunk_length) == (context, 2)
    close(weights(pretrained.pretrained_model_.model), before, 0)
    assert 0 < np.abs(weights(tuned.model) - before).max() < 0.05


def test_nothing_is_printed_or_written(fit, capfd, caplog):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        fitted = fit(frame())
        fitted.estimator.fit(*fitted.convert(**fitted.data))
        fitted.predict()
    assert (*capfd.readouterr(), caplog.text, os.listdir()) == ("", "", "", [])


def test_a_fit_has_one_progress_bar(name, monkeypatch):
    bars = []
    monkeypatch.setattr(
        "ts_plugins.darts.training.callbacks.tqdm", lambda **k: bars.append(tqdm(**k)) or bars[-1]
    )
    fitted = model(name, n_epochs=2).fit(series(), val_series=series(), verbose=True)
    assert [(bar.n, bar.total) for bar in bars] == [(6, 6)]
    assert sum(isinstance(c, pl.callbacks.ProgressBar) for c in fitted.trainer.callbacks) == 1


def test_a_failure_leaves_the_estimator_as_it_was(name):
    wrong = frame()
    wrong.iloc[50, 0] = np.inf
    unfitted = model(name)
    with pytest.raises(ValueError, match="inf"):
        unfitted.fit(series().with_values(wrong.to_numpy()), past_covariates=series())
    assert unfitted.fit(series()).predict(H) == model(name).fit(series()).predict(H)

    before = unfitted.predict(H)
    unfitted.model.optimizer_kwargs = {"lr": 1e37}
    with pytest.raises(FloatingPointError):
        unfitted.fit(series(seed=1), epochs=3)
    assert unfitted.predict(H) == before

    fitted = forecaster(name).fit(frame()[:40], fh=[1])
    before = fitted.predict()
    with pytest.raises(ValueError, match="inf"):
        fitted.update(wrong[40:])
    assert fitted.predict().equals(before)
    with pytest.raises(ValueError, match="inf"):
        fitted.fit(wrong)
    assert not fitted.is_fitted
