"""Sample paths of several series and columns, taken together."""

import numpy as np
import pytest
from darts import TimeSeries
from darts.utils.likelihood_models.torch import GaussianLikelihood, QuantileRegression

from tests.helpers import H, ensemble, forecaster, frame, model, series

LEVELS = [0.1, 0.5, 0.9]


def stores(loadings, rows=300):
    """A shared season, and errors of unit variance that load on one shock."""
    rng, loadings = np.random.default_rng(0), np.array(loadings)[:, None]
    own = np.sqrt(1 - loadings**2) * rng.normal(size=(len(loadings), rows))
    return 50 + 9 * np.sin(np.arange(rows) * np.pi / 3) + loadings * rng.normal(size=rows) + own


def correlations(forecasts):
    """Between all the columns, at each step."""
    paths = np.concatenate([each.all_values() for each in forecasts], 1)
    return np.stack([np.corrcoef(step) for step in paths])


@pytest.mark.parametrize(
    "kind", ["quantiles", "gaussian", pytest.param("ensemble", marks=pytest.mark.slow)]
)
def test_paths_keep_the_correlation_of_the_errors_in_any_batches(kind):
    loadings = [0.9, 0.9, 0.9, -0.9, 0, 0]
    y = list(map(TimeSeries.from_values, stores(loadings)))
    likelihood = GaussianLikelihood() if kind == "gaussian" else QuantileRegression(LEVELS)
    if kind == "ensemble":
        fitted, options = ensemble(likelihood=likelihood), {}
    else:
        fitted, options = model("SeasonalAttention", likelihood=likelihood), {"batch_size": 2}
    found = correlations(fitted.fit(y).predict(2 * H, y, num_samples=1000, **options))
    expected = np.outer(loadings, loadings)
    np.fill_diagonal(expected, 1)
    assert np.abs(found - expected).max() < 0.25


@pytest.mark.parametrize("loading", [0, 0.9])
def test_columns_are_correlated_by_their_errors_and_not_by_their_season(loading):
    y = TimeSeries.from_values(stores([loading] * 2).T)
    fitted = model("PatchTST", likelihood=QuantileRegression(LEVELS)).fit(y)
    forecast = fitted.predict(H, num_samples=1000, random_state=1)
    assert correlations([forecast])[:, 0, 1] == pytest.approx([loading**2] * H, abs=0.12)
    assert forecast == fitted.predict(H, num_samples=1000, random_state=1)


@pytest.mark.parametrize("build", [lambda **k: model("PatchTST", **k), ensemble])
def test_an_absurd_horizon_or_sample_is_refused(build):
    fitted = build(likelihood=QuantileRegression(LEVELS)).fit(series())
    for name in ("n", "num_samples"):
        with pytest.raises(ValueError, match=f"`{name}` must be .* at most 1,000,000"):
            fitted.predict(**{"n": 1, name: 10**9})


def test_an_absurd_fh_is_refused_before_training():
    with pytest.raises(ValueError, match="The limit is 1,000,000"):
        forecaster("PatchTST").fit(frame(), fh=[10**9])
