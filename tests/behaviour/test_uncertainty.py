"""Probabilistic forecasts."""

import inspect

import numpy as np
import pytest
import torch
from darts import TimeSeries
from darts.utils.likelihood_models import torch as likelihoods

from tests.helpers import STARTED, H, close, forecaster, frame, model, series
from ts_plugins.darts.files.formats import with_narrower_factors
from ts_plugins.distributions.calibration import FACTORS, best_factors

LEVELS = (0.1, 0.5, 0.9)


def test_a_shift_moves_intervals_and_keeps_their_width(fit):
    close(
        fit(frame() + 1000, quantiles=LEVELS).quantiles() - 1000,
        fit(frame(), quantiles=LEVELS).quantiles(),
        1e-3,
    )


def test_a_gaussians_sigma_takes_the_scale_and_not_the_shift(name):
    def parameters(y):
        fitted = model(name, likelihood=likelihoods.GaussianLikelihood(), **STARTED).fit(y)
        return fitted.predict(H, predict_likelihood_parameters=True).values()

    expected = parameters(series(columns="a"))
    assert 0.05 < expected[:, 1].mean() < 0.3  # The noise is 0.1.
    close(parameters(series(columns="a") + 1000) - [1000, 0], expected, 1e-3)
    close(parameters(series(columns="a") * 1e-8) * 1e8, expected, 1e-3)


def test_quantiles_never_cross(fit):
    fitted = fit(frame(), quantiles=(0.45, 0.49, 0.5, 0.51, 0.55), lr=0.3, linear_skip=False)
    assert (np.diff(fitted.quantiles()) >= 0).all()


def test_sktime_gives_any_level_repeatably_and_keeps_widening(name):
    walk = frame(400, "a").assign(a=np.random.default_rng(0).normal(size=400).cumsum())
    fitted = forecaster(name, quantiles=[0.2], loss="mae").fit(walk)
    assert fitted.model_.likelihood.quantiles == [0.2, 0.5, 0.8]
    fh, alpha = range(1, 4 * H + 1), [0.001, 0.1, 0.2, 0.35, 0.5, 0.8, 0.999]
    quantiles = fitted.predict_quantiles(fh, alpha=alpha)
    assert (np.diff(quantiles) > 0).all()
    assert quantiles.equals(fitted.predict_quantiles(fh, alpha=alpha))
    close(quantiles["a", 0.5][:H], fitted.predict(fh)["a"][:H])
    close(fitted.predict_quantiles([2, 6], alpha=alpha), quantiles.iloc[[1, 5]])
    widths = np.diff(fitted.predict_interval(fh, coverage=0.6)).reshape(4, H).mean(1)
    assert (np.diff(widths) > 0).all()


def samples(rng, level):
    n = (200, 2)
    real, positive = level + rng.normal(size=n), level * rng.gamma(20, 0.05, n)
    return {
        **dict.fromkeys(["Gaussian", "Laplace", "Cauchy", "Gumbel", "QuantileRegression"], real),
        **dict.fromkeys(["Gamma", "LogNormal", "Weibull"], positive),
        "Exponential": rng.exponential(level, n),
        "HalfNormal": abs(rng.normal(0, level, n)),
        "Poisson": rng.poisson(level, n),
        "NegativeBinomial": rng.negative_binomial(10, 10 / (10 + level), n),
        "Geometric": rng.geometric(1 / (1 + level), n) - 1,
        "Bernoulli": rng.random(n) < 0.5,
        **dict.fromkeys(["Beta", "ContinuousBernoulli"], rng.beta(2, 2, n)),
        "Dirichlet": rng.dirichlet([2, 2], 200),
    }


KINDS = list(samples(np.random.default_rng(0), 1))


def likelihood_of(kind):
    return (getattr(likelihoods, kind, None) or getattr(likelihoods, f"{kind}Likelihood"))()


def test_the_kinds_are_all_of_darts_likelihoods():
    classes = vars(likelihoods).values()
    concrete = [
        c for c in classes if inspect.isclass(c) and issubclass(c, likelihoods.TorchLikelihood)
    ]
    assert {c.__name__.removesuffix("Likelihood") for c in concrete} == {*KINDS, "Torch"}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("level", [3, 3000])
def test_every_likelihood_follows_raw_data_with_gaps(name, kind, level):
    values = samples(np.random.default_rng(0), level)[kind].astype(float)
    values[50:53, 0] = np.nan
    fitted = model(name, likelihood=likelihood_of(kind), n_epochs=2).fit(
        TimeSeries.from_values(values)
    )
    assert np.isfinite(fitted.predict(H, predict_likelihood_parameters=True).values()).all()
    paths = fitted.predict(H + 2, num_samples=300).all_values()
    centre = np.nanmedian if kind == "Cauchy" else np.nanmean
    assert centre(paths) == pytest.approx(centre(values), rel=0.35)
    assert paths.std(-1).min() > 0


def test_data_outside_the_support_is_refused(name):
    with pytest.raises(
        ValueError, match=r"column 'a' at 2020.*PoissonLikelihood needs .* at least 0"
    ):
        model(name, likelihood=likelihoods.PoissonLikelihood()).fit(series())


def test_a_prior_is_in_the_datas_units(name):
    prior = likelihoods.GaussianLikelihood(prior_sigma=50.0, prior_strength=100)
    rate = (
        None if name == "PretrainedTransformer" else {"lr": 0.05}
    )  # That would wreck its weights.
    fitted = model(name, likelihood=prior, n_epochs=15, optimizer_kwargs=rate)
    sigma = fitted.fit(100 * series(columns="a")).predict(H, predict_likelihood_parameters=True)
    assert sigma["a_sigma"].values().mean() == pytest.approx(50, rel=0.3)


def test_the_best_factor_follows_the_losses_up_to_its_limits():
    for best in np.geomspace(0.2, 20, 30):
        losses = (torch.tensor(FACTORS) / best).log().square()[:, None]
        close(best_factors(losses, 1), np.clip(best, 0.25, 16), 1e-3)


@pytest.mark.parametrize("best", [0.5, 1, 2])
def test_a_format_2_table_of_losses_keeps_its_best_factor(best):
    old = (torch.tensor(FACTORS[2:]) / best).log().square()[:, None]
    close(best_factors(with_narrower_factors(old), 1), best, 1e-4)


def test_intervals_that_are_too_narrow_for_seen_rows_are_widened_and_never_narrowed():
    fitted = model("PatchTST", likelihood=likelihoods.QuantileRegression(list(LEVELS))).fit(
        series()
    )
    objective = fitted.model.objective

    def lowest_at(factor):
        return (
            (torch.tensor(FACTORS) / factor)
            .log()
            .square()[:, None]
            .expand_as(objective.errors.losses)
        )

    objective.calibrate(lowest_at(0.6), 1e6, forget=True)
    for factor in (0.9, 0.7):
        objective.widen_to(lowest_at(factor))
        close(objective.widening, 0.9, 0.01)


@pytest.mark.the_seven
@pytest.mark.parametrize("kind", ["quantiles", "normal"])
def test_a_quiet_series_has_a_narrower_interval_than_a_noisy_one_from_the_start(name, kind):
    quantiles = likelihoods.QuantileRegression([0.1, 0.5, 0.9])
    likelihood = quantiles if kind == "quantiles" else likelihoods.GaussianLikelihood()
    y = [series(120, "a", noise=noise) for noise in (0.02, 0.4)]
    fitted = model(name, 36, likelihood=likelihood, n_epochs=0).fit(y)
    quiet, noisy = (f.all_values().std(-1).mean() for f in fitted.predict(H, y, num_samples=500))
    assert noisy > 2.5 * quiet
