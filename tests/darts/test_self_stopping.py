"""With no `n_epochs`, a model decides how long to train."""

import numpy as np
import pytest
import pytorch_lightning as pl
from darts import TimeSeries
from darts.utils.data import SequentialTorchTrainingDataset
from darts.utils.likelihood_models.torch import GaussianLikelihood, QuantileRegression

from tests.helpers import H, L, close, frame, model, series
from ts_plugins.fitting import plan


class Watch(pl.Callback):
    def __init__(self):
        self.losses, self.trained = [], []

    def on_validation_end(self, trainer, _):
        self.losses.append(float(trainer.callback_metrics["val_loss"]))

    def on_train_epoch_start(self, *_):
        self.trained.append(set())

    def on_train_batch_start(self, trainer, module, batch, _):
        self.trained[-1] |= set(batch.ids.tolist())


@pytest.fixture(autouse=True)
def _few_rounds(monkeypatch):
    monkeypatch.setattr(plan, "MOST_ROUNDS", 8)


def test_it_stops_on_the_validation_series_and_keeps_its_best_weights(name):
    watch, held = Watch(), series(L + H, seed=9, period=3.7)
    fitted = model(
        name, n_epochs=None, trainer={"callbacks": [watch]}, optimizer_kwargs={"lr": 0.02}
    )
    fitted.fit(series(), val_series=held)
    error = (fitted.predict(H, held[:L]).values() - held[L:].values()) / held.values().std(0)
    assert np.abs(error).mean() == pytest.approx(min(watch.losses), 1e-4)
    assert fitted.epochs_trained <= np.argmin(watch.losses) + 4


def test_the_newest_windows_validate_first_and_train_afterwards(name):
    watch = Watch()
    fitted = model(name, n_epochs=None, linear_skip=False, trainer={"callbacks": [watch]}).fit(
        series()
    )
    validation = set(fitted.trainer.datamodule.val_dataset.ids.tolist())
    assert validation == set(range(52, 65))
    assert max(watch.trained[0]) == 52 - H  # No target is shared with a validation window.
    assert validation <= watch.trained[-1]


def test_the_newest_windows_inform_the_final_linear_start(fit):
    starts = (fit(frame(), n_epochs=n).module.network.linear_skip.start for n in (None, 0))
    close(*starts, 1e-6)


def test_a_custom_dataset_stops_too():
    y = series(200, noise=0.01)
    dataset = SequentialTorchTrainingDataset(y[:-H], input_chunk_length=L, output_chunk_length=H)
    fitted = model("PatchTST", n_epochs=None, linear_skip=False).fit_from_dataset(dataset)
    assert fitted.epochs_trained == 8
    assert np.abs(fitted.predict(H, y[:-H]).values() - y[-H:].values()).mean() < 0.4


def test_a_single_window_and_a_users_own_stopping_rule():
    assert np.isfinite(
        model("PatchTST", n_epochs=None).fit(series(L + H)).predict(H).values()
    ).all()
    hasty = pl.callbacks.EarlyStopping("val_loss", min_delta=10, patience=1)
    fitted = model("PatchTST", n_epochs=None, trainer={"callbacks": [hasty]}).fit(series())
    assert fitted.epochs_trained == 2
    close(
        fitted.model.network.linear_skip.start,
        model("PatchTST").fit(series()).model.network.linear_skip.start,
    )


def test_training_is_kept_as_far_as_the_newest_windows_support_it():
    def kept(y, **covariates):
        gains = []
        watch = pl.callbacks.LambdaCallback(
            on_validation_end=lambda _, module: gains.append(module.network.gain.item())
        )
        fitted = model("PatchTST", n_epochs=None, trainer={"callbacks": [watch]})
        fitted.fit(y, **covariates)
        return fitted.model.network.gain.item() / max(gains, key=abs)

    noise = TimeSeries.from_values(np.random.default_rng(0).normal(size=200))
    assert kept(noise) < 0.5
    assert kept(noise, future_covariates=noise) > 0.9


@pytest.mark.parametrize("likelihood", [QuantileRegression([0.1, 0.5, 0.9]), GaussianLikelihood()])
def test_intervals_widen_if_the_validation_windows_are_noisier_and_a_fixed_length_fit_forgets_it(
    likelihood,
):
    quiet, noisy = series(200, noise=0.2), series(200, noise=0.2, seed=3)
    rough = noisy + np.random.default_rng(0).normal(size=noisy.all_values().shape)
    fitted = model("PatchTST", n_epochs=None, likelihood=likelihood, linear_skip=False)
    objective = fitted.fit(quiet, val_series=rough).model.objective
    factor = objective.widening.item()
    assert factor > 1

    def width():
        values = fitted.predict(H, rough, predict_likelihood_parameters=True).values()
        return values[:, 2] - values[:, 0] if likelihood.num_parameters == 3 else values[:, 1]

    widened = width()
    objective.widening.fill_(1)
    close(widened, factor * width(), 1e-4)
    objective.widening.fill_(factor)
    assert fitted.fit(quiet, epochs=1).model.objective.widening == 1


def test_a_fit_that_is_never_validated_keeps_all_its_training():
    gains = []
    watch = pl.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, module, *__: gains.append(module.network.gain.item())
    )
    trainer = {"limit_val_batches": 0, "limit_train_batches": 1, "callbacks": [watch]}
    settings = {"n_epochs": None, "weight_averaging": 0.0, "likelihood": QuantileRegression()}
    module = model("PatchTST", trainer=trainer, **settings).fit(series()).model
    assert (module.network.gain.item(), module.objective.widening) == (gains[-1], 1)
