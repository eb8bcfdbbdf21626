"""With no `n_epochs`, a model plans its own training."""

import numpy as np
import pytest
import pytorch_lightning as pl
from darts import TimeSeries
from darts.utils.data import SequentialTorchTrainingDataset
from darts.utils.likelihood_models.torch import QuantileRegression

from tests.helpers import H, L, close, frame, model, series
from ts_plugins.fitting.holdout import first_stage
from ts_plugins.fitting.plan import ROUNDS, Plan
from ts_plugins.networks import Surround

FIRST_STAGE = first_stage(ROUNDS, planned=True)


class Watch(pl.Callback):
    allows_replay = True

    def __init__(self):
        self.losses, self.trained, self.rates = [], [], []

    def on_validation_end(self, trainer, _):
        self.losses.append(float(trainer.callback_metrics["val_loss"]))

    def on_train_epoch_start(self, *_):
        self.trained.append(set())

    def on_train_batch_start(self, trainer, module, batch, _):
        self.trained[-1] |= set(batch.ids.tolist())
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])


def planned(name="PatchTST", watch=None, trainer=None, **arguments):
    trainer = {"callbacks": [watch] if watch else [], **(trainer or {})}
    return model(name, n_epochs=None, trainer=trainer, **arguments)


@pytest.fixture
def shares(monkeypatch):
    """Lists the share of its training that each fit keeps."""
    kept, real = [], Surround.shrink
    monkeypatch.setattr(Surround, "shrink", lambda self, x: (kept.append(x), real(self, x)))
    return kept


def test_the_budget_the_batch_and_the_augmentation_follow_the_data():
    short, long, huge = (Plan.for_size(windows, 1, None) for windows in (100, 10**4, 10**7))
    assert short.steps < long.steps < huge.steps <= 50 * short.steps
    assert short.augmentation == 1 > long.augmentation > huge.augmentation == 0
    assert Plan.for_size(100, 300, None).batch_size < short.batch_size
    assert Plan.for_size(100, 1, 7).batch_size == 7


def test_the_learning_rate_rises_and_ends_low_unless_the_user_says_otherwise():
    planned(watch=(watch := Watch())).fit(series())
    assert max(watch.rates[0], watch.rates[-1]) < 0.2 * max(watch.rates)
    assert watch.rates[len(watch.rates) // 4] == max(watch.rates)
    planned(watch=(watch := Watch()), lr_schedule="constant").fit(series())
    assert len(set(watch.rates)) == 1


def test_a_validation_series_chooses_the_weights_to_keep(name):
    watch, held = Watch(), series(L + H, seed=9, period=3.7)
    fitted = planned(name, watch, loss="mae", optimizer_kwargs={"lr": 0.02}).fit(
        series(), val_series=held
    )
    error = (fitted.predict(H, held[:L]).values() - held[L:].values()) / held.values().std(0)
    assert np.abs(error).mean() == pytest.approx(min(watch.losses), 1e-4)
    assert len(watch.losses) == 1 + ROUNDS


def test_the_newest_windows_validate_first_and_train_afterwards(name):
    fitted = planned(name, watch := Watch()).fit(series())
    validation = set(fitted.trainer.datamodule.val_dataset.ids.tolist())
    assert validation == set(range(52, 65))
    assert max(map(max, watch.trained[:FIRST_STAGE])) == 52 - H  # They share no target.
    assert set.union(*watch.trained[FIRST_STAGE:]) == set(range(65))


def test_the_newest_windows_inform_the_final_linear_start(fit):
    starts = (
        fit(frame(columns="a"), n_epochs=n).module.network.linear_skip.start for n in (None, 0)
    )
    close(*starts, 1e-6)


def test_a_custom_dataset_is_planned_too():
    y = series(200, noise=0.01)
    dataset = SequentialTorchTrainingDataset(y[:-H], input_chunk_length=L, output_chunk_length=H)
    fitted = planned(linear_skip=False).fit_from_dataset(dataset)
    assert fitted.trainer.global_step == ROUNDS * Plan.for_size(len(dataset), 2, None).steps
    assert np.abs(fitted.predict(H, y[:-H]).values() - y[-H:].values()).mean() < 0.1


def test_a_users_own_stopping_rule_still_ends_with_the_linear_start_of_all_windows():
    hasty = pl.callbacks.EarlyStopping("val_loss", min_delta=10, patience=1)
    y = series(columns="a")
    fitted = planned(watch=hasty).fit(y)
    assert fitted.epochs_trained == 2
    close(*(m.model.network.linear_skip.start for m in (fitted, model("PatchTST").fit(y))))


def test_training_is_kept_as_far_as_the_newest_windows_support_it(shares):
    noise = TimeSeries.from_values(np.random.default_rng(0).normal(size=200))
    planned().fit(noise)
    planned().fit(noise, future_covariates=noise)
    assert shares[0] < 0.5 < 0.9 < shares[1]


def test_keeping_none_of_it_leaves_the_linear_start():
    y, known = series(noise=0), series(90, "u", seed=1)
    fitted = model("PatchTST", optimizer_kwargs={"lr": 0.1}).fit(y[:-H], future_covariates=known)
    assert np.abs(fitted.predict(H).values() - y[-H:].values()).max() > 1e-2
    fitted.model.network.shrink(0)
    close(fitted.predict(H).values(), y[-H:].values(), 1e-3)


def test_a_fit_that_is_never_validated_keeps_all_its_training(shares):
    trainer = {"limit_val_batches": 0, "limit_train_batches": 1}
    planned(trainer=trainer, likelihood=QuantileRegression()).fit(series())
    assert shares == []


def test_augmentation_belongs_to_a_planned_fit_and_can_be_turned_off():
    def differs(**arguments):
        short = {"trainer": {"limit_train_batches": 1}, **arguments}
        on, off = (model("PatchTST", augmentation=x, **short).fit(series()) for x in (True, False))
        return on.predict(H) != off.predict(H)

    assert differs(n_epochs=None)
    assert not differs(n_epochs=1)


def test_one_more_epoch_does_not_jolt_a_planned_model():
    fitted = planned().fit(series())
    before = fitted.predict(H).values()
    assert 0 < np.abs(fitted.fit(series(), epochs=1).predict(H).values() - before).max() < 0.01
