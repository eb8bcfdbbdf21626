"""Darts' own tools, used on our models."""

import numpy as np
import optuna
import pandas as pd
import pytest
from darts import TimeSeries, metrics, models
from darts.ad import ForecastingAnomalyModel, NormScorer
from darts.dataprocessing import Pipeline
from darts.dataprocessing.transformers import MinTReconciliator, MissingValuesFiller, Scaler
from darts.explainability import ShapExplainer
from darts.utils.likelihood_models.torch import QuantileRegression

from tests.helpers import STARTED, TRAINER, H, L, close, config_fields, frame, model, series, tiny
from ts_plugins.darts import NetworkModel

LEVELS = [0.1, 0.5, 0.9]


def flat(forecasts):
    return (
        [forecasts]
        if isinstance(forecasts, TimeSeries)
        else [f for each in forecasts for f in flat(each)]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"forecast_horizon": 2, "stride": 3},
        {"forecast_horizon": H + 3, "stride": 4, "last_points_only": False, "overlap_end": True},
        {"forecast_horizon": H, "stride": 2, "last_points_only": False, "shift": 2},
        {"forecast_horizon": 3, "stride": 2, "predict_likelihood_parameters": True},
    ],
    ids=["last points", "beyond the chunk", "shifted", "parameters"],
)
def test_a_fast_backtest_equals_darts_loop(name, options):
    options = dict(options)
    y = [
        series(rows, seed=rows).with_static_covariates(frame(1, "s", rows)) * 50
        for rows in (60, 67)
    ]
    y[1] = y[1][["b", "a"]].with_metadata({"unit": "kW"})
    given = {"past_covariates": [series(90, "p")] * 2, "future_covariates": [series(90, "u")] * 2}
    fitted = model(
        name,
        output_chunk_shift=options.pop("shift", 0),
        likelihood=QuantileRegression(LEVELS)
        if "predict_likelihood_parameters" in options
        else None,
        add_encoders={"cyclic": {"future": ["dayofweek"]}, "datetime_attribute": {"past": ["day"]}}
        if options["stride"] == 3
        else None,
        **({"cycle_length": 5} if "cycle_length" in config_fields(name) else {}),
    ).fit(y, **given)
    fast, slow = (
        flat(
            fitted.historical_forecasts(
                y, **given, start=50, retrain=False, enable_optimization=on, **options
            )
        )
        for on in (True, False)
    )
    for ours, theirs in zip(fast, slow, strict=True):
        assert ours.time_index.equals(theirs.time_index)
        assert (ours.freq, list(ours.components), ours.metadata) == (
            theirs.freq,
            list(theirs.components),
            theirs.metadata,
        )
        close(ours.values(), theirs.values(), 1e-3)


def test_a_retraining_backtest_starts_each_fold_afresh(name):
    y, known = series(), series(90, "u")
    options = {"future_covariates": known, "sample_weight": "linear"}
    trained = model(name).fit(series(seed=5), future_covariates=known)
    folds = trained.historical_forecasts(
        y, start=70, stride=5, forecast_horizon=H, last_points_only=False, **options
    )
    assert folds[1] == model(name).fit(y[:75], **options).predict(H)


def test_backtest_residuals_and_transformers(name):
    y = 100 * series()
    pipeline = Pipeline([MissingValuesFiller(), Scaler()])
    plain, scaled = model(name).fit(y[:60]), model(name).fit(pipeline.fit_transform(y[:60]))
    options = {"start": 60, "forecast_horizon": H, "retrain": False, "last_points_only": True}
    residuals = plain.residuals(y, **options).values()
    assert plain.backtest(y, metric=metrics.mae, **options) == pytest.approx(
        np.abs(residuals).mean()
    )
    transformers = {"series": Scaler().fit(y[:60])}
    close(scaled.residuals(y, data_transformers=transformers, **options).values(), residuals, 0.1)
    refitted = {**options, "retrain": True, "stride": 12}
    close(
        plain.residuals(y, data_transformers=transformers, **refitted).values(),
        plain.residuals(y, **refitted).values(),
        0.1,
    )


def test_gridsearch_and_optuna_find_the_context_that_covers_the_season(name):
    y = series(120, period=10)
    fixed = tiny(name, output_chunk_length=H, n_epochs=1, pl_trainer_kwargs=TRAINER, **STARTED)
    grid = {"input_chunk_length": np.array([1, L]), **{key: [x] for key, x in fixed.items()}}
    best, chosen, _ = type(model(name)).gridsearch(
        grid, y[:-H], val_series=y[-H:], metric=metrics.mae
    )
    assert chosen["input_chunk_length"] == L
    best.fit(y).save("m.pt")
    assert NetworkModel.load("m.pt").predict(H) == best.predict(H)

    def objective(trial):
        fitted = model(name, trial.suggest_categorical("context", [1, L]), **STARTED).fit(y[:-H])
        return metrics.mae(y[-H:], fitted.predict(H))

    study = optuna.create_study(sampler=optuna.samplers.GridSampler({"context": [1, L]}))
    study.optimize(objective, n_trials=2)
    assert study.best_params == {"context": L}


def test_a_shift_forecasts_the_later_steps(name):
    y = series(200, noise=0.01)
    forecast = model(name, output_chunk_shift=3, **STARTED).fit(y[:190]).predict(H)
    assert forecast.time_index.equals(y[193:197].time_index)
    close(forecast.values(), y[193:197].values(), 0.2)


@pytest.mark.the_seven
def test_monte_carlo_dropout_samples_and_is_switched_off_again(name):
    fitted = model(name).fit(series())
    before = fitted.predict(H)
    paths = fitted.predict(H + 1, num_samples=20, mc_dropout=True, random_state=1)
    assert paths.all_values().std(-1).min() > 0
    assert paths == fitted.predict(H + 1, num_samples=20, mc_dropout=True, random_state=1)
    assert fitted.predict(H) == before


@pytest.mark.the_seven
def test_monte_carlo_dropout_without_dropout_repeats_the_forecast_as_in_darts(name):
    fitted = model(name, dropout=0.0).fit(series())
    paths = fitted.predict(H, num_samples=3, mc_dropout=True).all_values()
    close(paths, fitted.predict(H).all_values().repeat(3, 2))


def test_ensembles_and_their_files(name):
    y = series()
    members = [model(name, context, **STARTED) for context in (L, 2 * L)]
    mean = np.mean([member.untrained_model().fit(y).predict(H).values() for member in members], 0)
    naive = models.NaiveEnsembleModel([m.untrained_model() for m in members]).fit(y)
    close(naive.predict(H).values(), mean)
    regression = models.RegressionEnsembleModel(members, regression_train_n_points=20).fit(y)
    close(regression.predict(H).values(), mean, 0.6)
    for ensemble in (naive, regression):
        ensemble.save("e.pkl")
        assert type(ensemble).load("e.pkl").predict(H) == ensemble.predict(H)


@pytest.mark.parametrize("conformal", [models.ConformalNaiveModel, models.ConformalQRModel])
def test_conformal_models_and_their_files(name, conformal):
    y = series(300)
    likelihood = QuantileRegression(LEVELS) if conformal is models.ConformalQRModel else None
    wrapped = conformal(
        model(name, likelihood=likelihood).fit(y[:100]), LEVELS, cal_num_samples=50, random_state=0
    )
    wrapped.save("c.pkl")
    bounds = conformal.load("c.pkl").historical_forecasts(
        y, start=200, predict_likelihood_parameters=True
    )
    low, high, actual = (
        bounds["a_q0.100"].values(),
        bounds["a_q0.900"].values(),
        y["a"][200:].values(),
    )
    assert 0.65 < np.mean((low <= actual) & (actual <= high)) < 0.95


def test_an_anomaly_model_finds_a_spike(name):
    y = frame(120)
    y.iloc[100] += 5
    detector = ForecastingAnomalyModel(model(name), NormScorer()).fit(
        series(), allow_model_training=True
    )
    assert detector.score(TimeSeries.from_dataframe(y)).to_series().idxmax() == y.index[100]


def test_hierarchical_reconciliation(name):
    y = TimeSeries.from_dataframe(
        frame().eval("total = a + b"), hierarchy={"a": "total", "b": "total"}
    )
    coherent = MinTReconciliator("wls_var").fit(y).transform(model(name).fit(y).predict(H)).values()
    close(coherent[:, 2], coherent[:, :2].sum(1))


@pytest.mark.slow
def test_shap_values_add_up_to_the_forecast(name):
    y, known = series(40, "a").with_static_covariates(frame(1, "s")), series(50, "u", 1)
    fitted = model(name, 3, 2).fit(y, future_covariates=known)
    result = ShapExplainer(fitted, background_num_samples=10).explain(
        y[-8:], foreground_future_covariates=known
    )
    values = result.get_shap_explanation_object(horizon=1)
    close(values.values[-1].sum() + values.base_values[-1], fitted.predict(1).values()[0], 1e-4)


def test_shap_is_refused_where_plain_arrays_would_mislead():
    texted = series().with_static_covariates(pd.DataFrame({"shop": ["north"]}))
    for cause, fitted, background in (
        ("cycle_length", model("ITransformer", cycle_length=6).fit(series()), series()),
        ("text static", model("PatchTST").fit(texted), texted),
        ("another order", model("PatchTST").fit(series()), series()[["b", "a"]]),
    ):
        with pytest.raises(ValueError, match=cause):
            ShapExplainer(fitted, background)
