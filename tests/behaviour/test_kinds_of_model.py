"""Each model is what it is named for, and says what its fit found."""

import inspect

import numpy as np
import pytest
import torch
from darts import TimeSeries
from darts.utils.data import SequentialTorchTrainingDataset
from darts.utils.likelihood_models.torch import QuantileRegression
from safetensors.torch import load_file

import ts_plugins.darts
import ts_plugins.sktime
from tests.helpers import TRAINER, H, close, forecaster, frame, model, series, weights
from ts_plugins.darts import PretrainedTransformerModel, SeasonalAttentionModel
from ts_plugins.networks import SEASONAL_PARTS
from ts_plugins.networks._informer import Distil
from ts_plugins.networks.pretrained import network as pretrained
from ts_plugins.sktime import PretrainedTransformerForecaster

every_architecture = pytest.mark.every_architecture


def default(name, *lengths, **arguments):
    cls = getattr(ts_plugins.darts, f"{name}Model")
    return cls(*lengths, random_state=0, pl_trainer_kwargs=TRAINER, **arguments)


@pytest.mark.slow
@pytest.mark.the_seven
def test_the_architecture_makes_the_forecast_from_the_whole_context(name):
    y, seen = series(412, "a", period=12), []
    fitted = default(name, 60, 12, effort=0.3, batch_size=16).fit(y[:400])
    trained, architecture = fitted.predict(12).values(), fitted.model.network.architecture
    architecture.register_forward_pre_hook(lambda _, x: seen.append(x[0].past_target.shape[1]))
    for weight in architecture.parameters():
        weight.data.zero_()
    errors = [np.abs(x - y[400:].values()).mean() for x in (trained, fitted.predict(12).values())]
    assert errors[0] < 0.25 < 0.5 < errors[1]
    assert seen == [60]


def test_informer_distils_by_default():
    layers = default("Informer", 24, 4, n_epochs=0).fit(series()).model.modules()
    assert any(isinstance(layer, Distil) for layer in layers)


@every_architecture
@pytest.mark.the_seven
def test_one_call_gives_a_papers_configuration_in_both_hosts(name):
    cls = getattr(ts_plugins.darts, f"{name}Model")
    paper = cls.paper(96, 24, dropout=0.2, n_epochs=0)
    assert (paper.dropout, paper.loss, paper.input_chunk_length) == (0.2, "mse", 96)
    assert paper.d_model == {"PatchTST": 16, "EMAformer": 128, "ITransformer": 256}.get(name, 512)
    own = getattr(ts_plugins.sktime, f"{name}Forecaster").paper(96, 24, dropout=0.2, n_epochs=0)
    shared = {k: x for k, x in own.get_params().items() if k in paper.model_params}
    assert shared == {k: paper.model_params[k] for k in shared}


def test_the_seasonal_model_has_no_architecture_and_no_argument_of_one():
    fitted = model("SeasonalAttention").fit(series())
    assert fitted.model.network.architecture is None
    arguments = inspect.signature(SeasonalAttentionModel.__init__).parameters
    assert not {*SEASONAL_PARTS, "recent_length", "d_model", "dropout"} & set(arguments)


def test_the_history_has_mean_losses_and_only_held_out_validation(name):
    fitted = forecaster(name, None, None, n_epochs=None, effort=0.2).fit(frame(200), fh=[1, 2])
    history = fitted.history_
    assert history.index.tolist() == list(range(1, 11))
    assert history["validation_loss"].notna().tolist() == [True] * 5 + [False] * 5
    assert history["training_loss"].between(0.01, 5).all()
    assert (fitted.seasons_[0], fitted.output_chunk_length_) == (6, 2)
    assert fitted.input_chunk_length_ == fitted.model_.input_chunk_length > 12


def test_the_training_loss_is_the_mean_of_an_epoch_and_survives_saving():
    settings = {"optimizer_kwargs": {"lr": 0.0}, "dropout": 0.0, "augmentation": False}
    y = series(64 + 15)  # It has two whole batches.
    fitted = model("PatchTST", loss="mae", n_epochs=2, **settings).fit(y, val_series=y)
    close(fitted.history_["training_loss"], fitted.history_["validation_loss"], 1e-5)
    fitted.save("m.pt")
    assert type(fitted).load("m.pt").history_.equals(fitted.history_)


def test_the_pretrained_model_needs_no_lengths_and_no_training():
    y, deciles = series(60 + 24, "a", period=12), QuantileRegression([0.1, 0.5, 0.9])
    fitted = default("PretrainedTransformer", n_epochs=0, likelihood=deciles).fit(y[:60])
    assert (fitted.seasons_[0], fitted.output_chunk_length) == (12, 24)
    low, median, high = fitted.predict(24, predict_likelihood_parameters=True).values().T
    truth = y[60:].values()[:, 0]
    assert np.abs(median - truth).mean() < 0.15
    assert np.mean((low < truth) & (truth < high)) > 0.6
    assert (high - low).mean() < 0.6
    core = fitted.model.network.architecture.core.state_dict()
    assert all(torch.equal(core[key], x) for key, x in load_file(pretrained.WEIGHTS).items())


def test_derived_lengths_are_saved_and_a_backtest_does_not_wait_for_them():
    y = series(40)
    fitted = default("PretrainedTransformer", n_epochs=0).fit(y)
    assert fitted.input_chunk_length > 40
    assert len(fitted.historical_forecasts(y, retrain=False)) == 39
    fitted.save("m.pt")
    fresh = default("PretrainedTransformer")
    fresh.load_weights("m.pt")
    assert (
        fresh.predict(H, y)
        == PretrainedTransformerModel.load("m.pt").predict(H)
        == fitted.predict(H)
    )


def test_a_saved_pretrained_model_holds_its_own_weights(monkeypatch):
    fitted = model("PretrainedTransformer", n_epochs=0).fit(series())
    fitted.save("m.pt")
    later = {key: 0 * x for key, x in load_file(pretrained.WEIGHTS).items()}
    monkeypatch.setattr(pretrained, "load_file", lambda _: later)
    close(weights(PretrainedTransformerModel.load("m.pt").model), weights(fitted.model), 0)


@pytest.mark.parametrize("rows", [1, 2, 3, 9])
def test_the_pretrained_model_forecasts_far_from_a_few_rows(rows):
    y = 100 + frame(rows, "a")
    fitted = PretrainedTransformerForecaster(n_epochs=0, quantiles=(0.1, 0.9), verbose=False)
    fitted.fit(y, fh=range(1, 61))
    assert fitted.output_chunk_length_ == 60
    close(fitted.predict_quantiles(alpha=[0.5]), np.full((60, 1), 100), 15)


def test_a_custom_datasets_lengths_are_the_pretrained_models():
    y = TimeSeries.from_values(frame().to_numpy())
    dataset = SequentialTorchTrainingDataset(y, input_chunk_length=20, output_chunk_length=5)
    fitted = default("PretrainedTransformer", n_epochs=0).fit_from_dataset(dataset)
    assert (fitted.input_chunk_length, fitted.output_chunk_length) == (20, 5)


@pytest.mark.slow
def test_training_the_pretrained_model_does_not_derail_it():
    rng = np.random.default_rng(0)
    walks = [TimeSeries.from_values(x) for x in rng.normal(1, 1, (40, 68)).cumsum(1)]
    seen, truth = [x[:60] for x in walks], np.stack([x[60:].values() for x in walks])

    def error(**arguments):
        fitted = default("PretrainedTransformer", None, 8, **arguments).fit(seen)
        return np.abs(np.stack([x.values() for x in fitted.predict(8, seen)]) - truth).mean()

    assert error() < 1.15 * error(n_epochs=0)
