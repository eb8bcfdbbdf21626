"""The automatic ensemble, through both hosts."""

import copy
import io
import pickle
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from darts import TimeSeries
from darts.models import DLinearModel, GlobalNaiveAggregate, LinearRegressionModel, NaiveMean
from darts.utils.likelihood_models.torch import GaussianLikelihood, QuantileRegression
from distributed import Client
from sktime.base import load
from sktime.split import ExpandingWindowSplitter
from sktime.utils.estimator_checks import check_estimator

from tests.helpers import TRAINER, H, close, ensemble, frame, panel, series, weights
from ts_plugins.darts import AutoEnsembleModel
from ts_plugins.darts.training import jobs
from ts_plugins.darts.training.steps import Steps
from ts_plugins.fitting.portfolio import PORTFOLIO
from ts_plugins.sktime import AutoEnsembleForecaster

LEVELS = [0.1, 0.5, 0.9]
Y = series(300)


@pytest.fixture(scope="module")
def fitted():
    return ensemble(likelihood=QuantileRegression(LEVELS)).fit(Y[:200])


def quantiles(model, *data):
    return model.predict(H, *data, predict_likelihood_parameters=True).values()


def forecaster(**arguments):
    shared = {"n_members": 2, "n_epochs": 1, "random_state": 0, "device": "cpu", "verbose": False}
    return AutoEnsembleForecaster(**shared | arguments)


def test_only_the_chunk_is_needed_and_the_leaderboard_reports_on_unseen_rows():
    model = ensemble(n_epochs=None).fit(Y[:200])
    board = model.leaderboard_
    assert list(board.index)[-1] == "seasonal naive"
    assert board.loc["seasonal naive", "settings"] == {"season": 6}
    close(board["weight"].sum(), 1)
    assert (board["seconds"][:2] > 0).all()
    # The noise allows an error of 1 / sqrt(2) of the naive one. Less would be a leak.
    close(board["validation_error"][:2] / board["validation_error"].iloc[2], 0.76, 0.12)
    close(model.predict(12).values(), Y[200:212].values(), 0.35)


def test_it_is_saved_to_an_open_file_and_loaded_from_one():
    model, file = ensemble().fit(Y[:60]), io.BytesIO()
    model.save(file)
    assert AutoEnsembleModel.load(io.BytesIO(file.getvalue())).predict(H) == model.predict(H)
    with pytest.raises(ValueError, match="damaged"):
        AutoEnsembleModel.load(io.BytesIO(file.getvalue()[:-9]))


def test_the_forecast_is_the_weighted_mean_of_the_members():
    model = ensemble(loss="mae").fit(Y[:200])
    medians = [
        weight
        * member.model.predict(H, Y[:200], predict_likelihood_parameters=True).values()[:, 4::9]
        for member, weight in zip(model.blend_.members, model.blend_.weights, strict=True)
    ]
    close(model.predict(H).values(), sum(medians))


@pytest.mark.slow
def test_a_seed_fixes_the_result_and_more_members_add_to_the_same_ones(fitted):
    close(quantiles(fitted.untrained_model().fit(Y[:200])), quantiles(fitted), 0)
    one = ensemble(n_members=1, likelihood=QuantileRegression(LEVELS)).fit(Y[:200])
    close(*(weights(each.blend_.lead.model.model) for each in (one, fitted)), 0)


@pytest.mark.slow
def test_the_portfolio_holds_all_seven_and_each_member_trains():
    board = ensemble(n_members=len(PORTFOLIO)).fit(Y[:100]).leaderboard_
    assert len({recipe.name for recipe in PORTFOLIO}) == 9
    assert (board["note"] == "").all()


@pytest.mark.parametrize("last_points_only", [False, True])
def test_a_backtest_is_the_forecasts_one_by_one(fitted, last_points_only):
    options = {"start": 0.8, "forecast_horizon": H, "stride": 7, "retrain": False}
    options |= {"predict_likelihood_parameters": True, "last_points_only": last_points_only}
    fast, slow = (
        fitted.historical_forecasts([Y, Y[:150]], **options, enable_optimization=on)
        for on in (True, False)
    )
    for ours, theirs in zip(
        *((x if last_points_only else x[0] + x[1]) for x in (fast, slow)), strict=True
    ):
        close(ours.values(), theirs.values())
        assert ours.time_index.equals(theirs.time_index)
        assert ours.components.equals(theirs.components)


def test_a_backtest_can_retrain():
    forecasts = ensemble(n_members=1).historical_forecasts(
        Y[:100], start=90, forecast_horizon=H, stride=5
    )
    close(forecasts.values(), Y.values()[[93, 98]], 0.5)


@pytest.mark.slow
def test_intervals_cover_and_paths_follow_them():
    walk = TimeSeries.from_values(np.random.default_rng(0).normal(size=3000).cumsum())
    model = ensemble(likelihood=QuantileRegression(LEVELS)).fit(walk[:2000])
    options = {"start": 2000, "retrain": False, "predict_likelihood_parameters": True}
    low, _, high = model.historical_forecasts(walk, forecast_horizon=H, **options).values().T
    truth = walk.values()[1999 + H :, 0]
    close(np.mean((low <= truth) & (truth <= high)), 0.8, 0.08)
    paths = model.predict(3 * H, num_samples=2000, random_state=0).all_values()[:, 0]
    close(np.quantile(paths[:H], LEVELS, 1).T, quantiles(model), 0.05)
    assert np.corrcoef(paths).diagonal(1).min() > 0.5
    assert paths[-1].std() > 1.3 * paths[H - 1].std()


def test_columns_covariates_and_counts_are_treated_as_by_a_single_model():
    rng = np.random.default_rng(0)
    X = frame(210, "uv", noise=5)
    means = np.c_[np.full(200, 0.3), 60 + 2 * X["u"][1:201]]  # Only the extra member looks ahead.
    y = TimeSeries.from_dataframe(frame(200) * 0 + rng.poisson(means))
    extra = LinearRegressionModel(6, lags_future_covariates=[1, 2, 3, 4], output_chunk_length=H)
    model = ensemble(likelihood=QuantileRegression(LEVELS), extra_members=[extra])
    model.fit(y, future_covariates=TimeSeries.from_dataframe(X))
    assert model.leaderboard_.loc["3 LinearRegression", "weight"] > 0
    swapped = quantiles(model, y[["b", "a"]], None, TimeSeries.from_dataframe(X[["v", "u"]]))
    close(np.roll(swapped, 3, 1), quantiles(model))
    assert model.predict(H, num_samples=200).all_values().min() == 0
    assert np.isfinite(quantiles(model, y[:2])).all()  # This is too short for the extra member.


def test_an_extra_member_gets_the_weight_that_it_earns():
    X = frame(310, "u", noise=5)
    y = TimeSeries.from_dataframe(X.shift(-1)[:300] + frame(300, "u", seed=1) / 100)
    extra = [
        LinearRegressionModel(2, lags_future_covariates=[1], output_chunk_length=1),
        GlobalNaiveAggregate(8, H, agg_fn="sum", pl_trainer_kwargs=TRAINER),
    ]
    model = ensemble(extra_members=extra).fit(y, future_covariates=TimeSeries.from_dataframe(X))
    board = model.leaderboard_
    assert board.index[0] == board["weight"].idxmax() == "3 LinearRegression"
    assert board.loc["4 GlobalNaiveAggregate", "weight"] == 0
    assert extra[0].training_series is None


def test_a_covariate_that_begins_in_the_newest_rows_leaves_the_members_unweighed():
    late = TimeSeries.from_dataframe(frame(110, "u")[95:].reindex(frame(110).index))
    board = ensemble().fit(Y[:100], future_covariates=late).leaderboard_
    assert board["validation_error"].isna().all()
    pretrained, other = board["weight"].sort_index()[:2]
    assert pretrained + other == pytest.approx(1)
    assert other / pretrained == pytest.approx(0.5 * 6 / (6 + 20))  # 20 rows are 6 forecasts.


@pytest.mark.slow
def test_a_member_that_fails_is_reported_and_left_out():
    with pytest.warns(UserWarning, match="Member 3 LinearRegression is left out"):
        model = ensemble(extra_members=[LinearRegressionModel(400)]).fit(Y)
    assert model.leaderboard_.loc["3 LinearRegression", "note"].startswith("failed with ValueError")
    close(model.predict(H).values(), ensemble().fit(Y).predict(H).values(), 0)


def test_if_all_fail_that_is_an_error_and_nothing_changes(fitted):
    bad = Y.with_values(np.where(np.arange(300)[:, None] == 5, np.inf, Y.values()))
    with pytest.raises(ValueError, match=r"(?s)Found inf.*Every network"):
        (model := ensemble()).fit(bad)
    assert not hasattr(model, "leaderboard_")
    before = quantiles(fitted)
    with pytest.raises(ValueError, match="Found inf"):
        fitted.fit(bad)
    close(quantiles(fitted), before, 0)


def test_a_time_limit_shortens_a_member_and_starts_none_that_cannot_finish(monkeypatch):
    train, rates = Steps.train, []

    def step(self, batch):
        rates.append(self.module.trainer.optimizers[0].param_groups[0]["lr"])
        return train(self, batch)

    monkeypatch.setattr(Steps, "train", step)
    monkeypatch.setattr(time, "time", lambda: float(len(rates)))  # A step takes a second.
    setup = jobs.Attempt._network
    monkeypatch.setattr(jobs.Attempt, "_network", lambda *x: rates.extend([0] * 10) or setup(*x))
    model = ensemble(n_members=3, n_epochs=None, time_limit=160).fit(Y[:100])
    notes = list(model.leaderboard_.sort_index()["note"])
    assert notes[0] == "" and notes[1].startswith("cut short") and notes[2] == "out of time"
    assert 140 < len(rates) <= 160
    assert rates[-1] < max(rates[-50:]) / 4


@pytest.mark.slow
def test_one_slow_step_leaves_time_for_the_other_member(monkeypatch):
    train, steps = Steps.train, []
    monkeypatch.setattr(Steps, "train", lambda *x: steps.append(1) or train(*x))
    monkeypatch.setattr(time, "time", lambda: len(steps) + 200.0 * bool(steps))
    notes = ensemble(n_epochs=None, time_limit=1500).fit(Y).leaderboard_["note"]
    assert notes["1 PretrainedTransformer"].startswith("cut short")
    assert notes["2 SeasonalAttention"] == ""


def test_few_rows_lean_on_the_pretrained_member():
    board = ensemble().fit(series(30, noise=1)).leaderboard_
    assert board.loc["1 PretrainedTransformer", "weight"] > 0.8


@pytest.mark.slow
def test_an_extra_member_reads_no_gap_and_no_wild_value():
    model = ensemble(extra_members=[LinearRegressionModel(12, output_chunk_length=H)])
    values = Y.values()
    values[[50, 297]], values[[80, 295]] = np.nan, -999
    model.fit(Y.with_values(values))
    assert model.leaderboard_.loc["3 LinearRegression", "weight"] > 0.1
    close(model.predict(H).values(), model.predict(H, Y).values(), 0.3)


@pytest.mark.slow
def test_an_extra_member_that_the_series_is_too_short_for_leaves_after_pretraining():
    extra = [LinearRegressionModel(24, output_chunk_length=H)]
    model = forecaster(extra_members=extra, output_chunk_length=H)
    assert (
        model
        == model.clone()
        != forecaster(extra_members=[LinearRegressionModel(3)], output_chunk_length=H)
    )
    model.pretrain(panel([frame(200, "a", seed) for seed in range(2)]))
    with pytest.warns(UserWarning, match="LinearRegression is left out"):
        assert len(model.fit(frame(20, "a"), fh=[1]).predict()) == 1
    assert model.leaderboard_.loc["3 LinearRegression", "weight"] == 0
    assert model.leaderboard_["weight"].sum() == pytest.approx(1)


def test_an_error_for_memory_names_what_an_ensemble_takes(monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Steps, "train", full)
    with pytest.raises(torch.OutOfMemoryError, match="lower `input_chunk_length`"):
        ensemble().fit(Y)


def test_the_shortest_time_limit_still_gives_a_forecast():
    model = ensemble(n_epochs=None, time_limit=1e-6).fit(Y[:200])
    assert model.leaderboard_["weight"].max() == 1
    close(model.predict(H).values(), Y[200 : 200 + H].values(), 0.5)


@pytest.mark.parametrize(
    "arguments",
    [
        {"n_members": 0},
        {"time_limit": -1},
        {"n_jobs": 0},
        {"likelihood": GaussianLikelihood()},
        {"extra_members": [NaiveMean()]},
        {"extra_members": [LinearRegressionModel(2).fit(Y)]},
        {"extra_members": [LinearRegressionModel(2, output_chunk_shift=1)]},
    ],
)
def test_impossible_settings_are_refused_by_name(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        ensemble(**arguments)


def test_files_and_copies_keep_every_members_weights():
    network = DLinearModel(
        12, H, n_epochs=15, optimizer_kwargs={"lr": 0.02}, random_state=0, pl_trainer_kwargs=TRAINER
    )
    model = ensemble(extra_members=[network], random_state=None).fit(Y[:200])
    assert model.leaderboard_.loc["3 DLinear", "weight"] > 0
    model.save(Path("a.pkl"))
    AutoEnsembleModel.load("a.pkl").save("b.pkl", clean=True)
    assert Y.values()[190].tobytes() not in Path("b.pkl").read_bytes()
    for other in (
        AutoEnsembleModel.load("b.pkl"),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        close(other.predict(H, Y[:200]).values(), model.predict(H).values(), 0)
        assert other.leaderboard_.equals(model.leaderboard_)
    with pytest.raises(ValueError, match="not fitted"):
        ensemble().save("a.pkl")
    Path("a.pkl").write_bytes(Path("a.pkl").read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"a\.pkl is damaged"):
        AutoEnsembleModel.load("a.pkl")


def test_there_is_one_bar_or_silence(capsys, monkeypatch):
    ensemble().fit(Y[:60])
    assert capsys.readouterr() == ("", "")
    bars, bar = [], jobs.tqdm
    monkeypatch.setattr(jobs, "tqdm", lambda *a, **k: bars.append(bar(*a, **k)) or bars[-1])
    ensemble().fit(Y[:60], verbose=True)
    assert [(each.n, each.total) for each in bars] == [(2, 2)]


@pytest.mark.slow
def test_members_train_in_other_processes(fitted):
    model = ensemble(likelihood=QuantileRegression(LEVELS), n_jobs=2).fit(Y[:200])
    close(quantiles(model), quantiles(fitted), 1e-4)


@pytest.mark.slow
def test_members_train_on_a_dask_cluster_by_replay(fitted, tmp_path):
    class Witness(pl.Callback):
        allows_replay = True

        def on_train_epoch_end(self, trainer, module):
            if module.steps.recording is not None:
                (tmp_path / type(module.network.architecture).__name__).touch()

    watched = ensemble(n_epochs=3, pl_trainer_kwargs={**TRAINER, "callbacks": [Witness()]})
    cluster = Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with cluster, joblib.parallel_config("dask"):
        model = fitted.untrained_model().fit(Y[:200])
        done = cluster.run(lambda dask_worker: dask_worker.state.executed_count)
        watched.fit(Y)
    assert sum(done.values()) == 2
    assert len(list(tmp_path.iterdir())) == 2
    close(quantiles(model), quantiles(fitted), 1e-4)


def test_sktime_needs_only_fh_and_gives_what_darts_does(fitted):
    other = forecaster(quantiles=LEVELS).fit(frame(300)[:200], fh=range(1, H + 1))
    close(other.predict_quantiles(alpha=LEVELS), quantiles(fitted))
    assert other.leaderboard_.index.equals(fitted.leaderboard_.index)


def test_a_panel_with_text_and_a_new_item_is_updated_and_saved():
    y = panel([frame(120, "a"), frame(120, "a", seed=1)[-9:]])
    X = panel([frame(130, "u").assign(day=lambda x: x.index.day_name())] * 2)
    older = y[y.index.get_level_values(1) < "2020-04-25"]
    model = forecaster(quantiles=LEVELS, add_encoders={"cyclic": {"future": ["month"]}})
    model.fit(older, X, fh=[1, 2, 3]).save("model")
    expected = model.predict_interval(X=X)
    pd.testing.assert_frame_equal(load(Path("model.zip")).predict_interval(X=X), expected)
    frozen = copy.deepcopy(model).update(y, update_params=False).predict()
    assert frozen.index.get_level_values(1).min() == pd.Timestamp("2020-04-30")
    assert 0 < (model.update(y).predict() - frozen).abs().max().item() < 0.5


def test_updates_teach_the_intervals_and_batched_cutoffs_equal_single_ones():
    y = frame(300, "a")["a"]
    model = forecaster(quantiles=LEVELS).fit(y[:200], fh=[1, 2])
    cv = ExpandingWindowSplitter([1, 2], initial_window=1)
    table = model.update_predict(y[200:210], cv, update_params=False)
    close(
        table[y.index[205]].dropna(),
        copy.deepcopy(model).update(y[200:206], update_params=False).predict(),
    )
    before = model.model_.blend_.widening(2)
    model.update(frame(300, "a", noise=1)["a"][200:], update_params=False)
    assert (model.model_.blend_.widening(2) > before).all()
    widths = np.diff(model.predict_interval(coverage=0.8))
    assert ((widths / 2.56 > 0.95) & (widths / 2.56 < 1.35)).all()  # 2.56 is the noise's own width.


@pytest.mark.slow
def test_check_estimator():
    results = check_estimator(AutoEnsembleForecaster, verbose=False)
    assert len(results) > 500
    assert {check: result for check, result in results.items() if result != "PASSED"} == {}
