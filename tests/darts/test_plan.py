"""With no `n_epochs`, a model plans its own training."""

import numpy as np
import pytest
import pytorch_lightning as pl
from darts.utils.data import SequentialTorchTrainingDataset
from darts.utils.likelihood_models.torch import PoissonLikelihood
from torch.nn import L1Loss
from torch.optim import Adam
from torch.optim.lr_scheduler import StepLR

from tests.helpers import STARTED, H, L, close, frame, model, series
from ts_plugins.engine import Soap
from ts_plugins.fitting.plan import FROM_SCRATCH, ROUNDS, Plan
from ts_plugins.fitting.procedure import held_out_epochs

FIRST_STAGE = held_out_epochs(ROUNDS, planned=True)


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
        self.optimizer = type(trainer.optimizers[0])


def planned(name="PatchTST", watch=None, trainer=None, **arguments):
    trainer = {"callbacks": [watch] if watch else [], **(trainer or {})}
    return model(name, n_epochs=None, trainer=trainer, **arguments)


def test_the_budget_the_batch_and_the_augmentation_follow_the_data():
    short, long, huge = (Plan.of(FROM_SCRATCH, n, 1, 0, None) for n in (100, 10**4, 10**7))
    assert short.steps < long.steps < huge.steps <= 50 * short.steps
    assert short.mixing == 1 > long.mixing > huge.mixing == 0
    assert short.synthetic > 0.5 > long.synthetic > 0.001 > huge.synthetic
    assert Plan.of(FROM_SCRATCH, 100, 300, 0, None).batch_size < short.batch_size
    assert Plan.of(FROM_SCRATCH, 100, 1, 0, 7).batch_size == 7
    assert Plan.of(FROM_SCRATCH, 10**4, 1, 10**4, None).examples < long.examples / 3


def test_the_learning_rate_rises_and_ends_low_unless_the_user_says_otherwise():
    planned(watch=(watch := Watch()), effort=0.2).fit(series())
    assert max(watch.rates[0], watch.rates[-1]) < 0.2 * max(watch.rates)
    assert watch.rates[len(watch.rates) // 4] == max(watch.rates)
    planned(watch=(watch := Watch()), lr_schedule="constant", effort=0.1).fit(series())
    assert len(set(watch.rates)) == 1


@pytest.mark.parametrize(
    ("given", "optimizer", "peak"),
    [
        ({}, Soap, 9e-3),
        ({"optimizer_kwargs": {"lr": 1e-3}}, Soap, 1e-3),
        ({"optimizer_kwargs": {"weight_decay": 0.1}}, Adam, 3e-3),
        ({"optimizer_cls": Adam}, Adam, 3e-3),
        ({"lr_scheduler_cls": StepLR, "lr_scheduler_kwargs": {"step_size": 2}}, Adam, 3e-3),
        ({"linear_skip": True}, Adam, 3e-3),
        ({"step_head": True}, Adam, 3e-3),
        ({"augmentation": False}, Adam, 3e-3),
        ({"loss_fn": L1Loss()}, Adam, 3e-3),
        ({"likelihood": PoissonLikelihood()}, Adam, 3e-3),
        ({"n_epochs": 1}, Adam, 3e-3),
    ],
)
def test_soap_trains_a_bare_architecture_unless_the_user_chooses(given, optimizer, peak):
    arguments = {"n_epochs": None, "effort": 0.03, "trainer": {"callbacks": [watch := Watch()]}}
    model("PatchTST", **arguments | given).fit(series().map(lambda y: np.rint(9 + y)))
    assert watch.optimizer is optimizer
    assert max(watch.rates) == pytest.approx(peak)


@pytest.mark.parametrize(("rows", "peak"), [(21, 2e-5), (301, 2e-4)])
def test_few_windows_train_the_pretrained_model_gently(rows, peak):
    planned("PretrainedTransformer", watch := Watch(), effort=0.2).fit(series(rows, "a"))
    assert max(watch.rates) == pytest.approx(peak, rel=0.1)


def test_a_second_fit_goes_on_with_adam():
    twice = planned(watch=(watch := Watch()), effort=0.03).fit(series())
    watch.rates.clear()
    twice.fit(series())
    assert watch.optimizer is Adam
    assert max(watch.rates) == pytest.approx(3e-3)


def test_a_validation_series_chooses_the_weights_to_keep(name):
    watch, held = Watch(), series(L + H, seed=9, period=3.7)
    fitted = planned(name, watch, loss="mae", optimizer_kwargs={"lr": 0.02}, effort=0.2).fit(
        series(), val_series=held
    )
    error = (fitted.predict(H, held[:L]).values() - held[L:].values()) / held.values().std(0)
    assert np.abs(error).mean() == pytest.approx(min(watch.losses), 1e-4)
    assert len(watch.losses) == 1 + ROUNDS


def test_the_newest_windows_validate_first_and_train_afterwards(name):
    fitted = planned(name, watch := Watch(), batch_size=40, effort=0.1).fit(series())
    validation = set(fitted.trainer.datamodule.val_dataset.ids.tolist())
    assert validation == set(range(64 - L, 65))  # The cutoff is row 64 of 80.
    assert max(map(max, watch.trained[:FIRST_STAGE])) == 64 - L - H  # They share no target.
    assert set.union(*watch.trained[FIRST_STAGE:]) == set(range(65))


@pytest.mark.slow
@pytest.mark.the_seven
def test_the_newest_windows_inform_the_final_linear_start(fit):
    starts = (
        fit(frame(columns="a"), n_epochs=n, **STARTED).module.network.linear_skip.start
        for n in (None, 0)
    )
    close(*starts, 1e-6)


@pytest.mark.slow
def test_a_custom_dataset_is_planned_too():
    y = series(200, noise=0.01)
    dataset = SequentialTorchTrainingDataset(y[:-H], input_chunk_length=L, output_chunk_length=H)
    fitted = planned(linear_skip=False).fit_from_dataset(dataset)
    assert (
        fitted.trainer.global_step
        == ROUNDS * Plan.of(FROM_SCRATCH, len(dataset), 2, 0, None, 0.5).steps
    )
    assert np.abs(fitted.predict(H, y[:-H]).values() - y[-H:].values()).mean() < 0.1


def test_a_users_own_stopping_rule_still_ends_with_the_linear_start_of_all_windows():
    hasty = pl.callbacks.EarlyStopping("val_loss", min_delta=10, patience=1)
    y = series(columns="a")
    fitted = planned(watch=hasty, **STARTED).fit(y)
    assert fitted.epochs_trained == 2
    close(
        *(m.model.network.linear_skip.start for m in (fitted, model("PatchTST", **STARTED).fit(y)))
    )


@pytest.mark.parametrize("n_epochs", [None, 10])
def test_augmentation_can_be_turned_off(n_epochs):
    short = {"n_epochs": n_epochs, "effort": 0.1}
    on, off = (model("PatchTST", augmentation=x, **short).fit(series()) for x in (True, False))
    assert on.predict(H) != off.predict(H)


@pytest.mark.slow
def test_one_more_epoch_does_not_jolt_a_planned_model():
    fitted = planned().fit(series())
    before = fitted.predict(H).values()
    assert 0 < np.abs(fitted.fit(series(), epochs=1).predict(H).values() - before).max() < 0.01
