"""The pretrained core, its generator of series, and its training."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from pretraining import __main__ as pretraining
from ts_plugins.fitting.synthetic import synthetic_series
from ts_plugins.networks import PretrainedTransformer, Shapes
from ts_plugins.networks.pretrained.core import Core
from ts_plugins.networks.pretrained.lags import Lags
from ts_plugins.networks.pretrained.network import WEIGHTS

SEASONS = [(), (2,), (5, 260), (7, 364, 365.25), (12,), (24, 168), (52.18,), (96,), (288,)]
LEADS = torch.arange(0, 40, 3)


@pytest.fixture(scope="module")
def core():
    network = Core().requires_grad_(False)
    network.load_state_dict(load_file(WEIGHTS))
    return network


def forecast(core, y, seasons, leads=LEADS):
    return core(y, Lags(y.shape[1], seasons), leads[None])[0].quantiles[:, 0]


def some_series(seasons, steps=400):
    y = torch.from_numpy(synthetic_series(np.random.default_rng(0), 8, steps, seasons).values)
    y = y + 0.01 * (y.std(1, keepdim=True) + 0.1) * torch.randn(y.shape)
    return (y / y.std(1, keepdim=True)).masked_fill(torch.rand(y.shape) < 0.05, torch.nan)


def test_the_weights_are_small():
    assert WEIGHTS.stat().st_size < 5e6


@pytest.mark.parametrize("seasons", SEASONS, ids=str)
def test_a_forecast_from_any_token_reads_nothing_later(core, seasons):
    """Pretraining forecasts from all the tokens at once, and would learn to use any leak."""
    y, lags = some_series(seasons), Lags(400, seasons)
    leads, middle = LEADS.expand(len(lags.ends), -1), len(lags.ends) // 2
    other = torch.where(torch.arange(400) < lags.ends[middle], y, 9 * torch.randn(y.shape))
    first, second = (core(x, lags, leads)[0].quantiles for x in (y, other))
    assert_close(first[:, : middle + 1], second[:, : middle + 1], atol=1e-4, rtol=1e-4)
    assert (first - second)[:, middle + 1].abs().max() > 0.1


@pytest.mark.parametrize("seasons", [(), (12,), (24, 168)], ids=str)
def test_units_and_padding_change_nothing(core, seasons):
    y = some_series(seasons)
    expected = forecast(core, y, seasons)
    assert_close((forecast(core, 7 * y - 30, seasons) + 30) / 7, expected, atol=5e-3, rtol=5e-3)
    padded = torch.nn.functional.pad(y, (77, 0), value=torch.nan)
    assert_close(forecast(core, padded, seasons), expected, atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize("period", [3, 5, 7, 12, 24, 52, 96, 288])
def test_any_season_is_continued_far_ahead(core, period):
    pattern = torch.randn(period)[torch.arange(12 * period) % period]
    y = pattern[: 6 * period] + 0.1 * torch.randn(8, 6 * period)
    quantiles = forecast(core, y, [period], torch.arange(6 * period))
    assert (quantiles[..., 6] - pattern[6 * period :]).abs().mean() < 0.12  # A constant has 0.8.
    assert (quantiles.diff() >= -1e-6).all()


@pytest.mark.parametrize("seasons", SEASONS, ids=str)
@pytest.mark.parametrize("steps", [2, 30, 800])
def test_the_generator_gives_finite_series_that_a_seed_decides(seasons, steps):
    first, again, other = (
        synthetic_series(np.random.default_rng(seed), 20, steps, seasons, covariates=True)
        for seed in (0, 0, 1)
    )
    assert first.values.shape == first.effect.shape == (20, steps)
    assert np.isfinite(first).all()
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_the_generator_has_seasons_counts_and_covariates_that_matter():
    y, effect = synthetic_series(np.random.default_rng(0), 300, 240, (12,), covariates=True)

    def change(x, lag):
        return np.abs(x[:, lag:] - x[:, :-lag]).mean(1)

    assert 0.3 < np.mean(change(y - effect, 12) < 0.8 * change(y - effect, 6)) < 0.8
    assert 0.03 < np.mean((y == 0).mean(1) > 0.5) < 0.3
    assert np.mean(change(y - effect, 12) < change(y, 12)) > 0.6


def test_pretraining_resumes_as_if_it_had_not_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(pretraining, "CHECKPOINT_STEPS", 2)
    monkeypatch.setattr(pretraining, "VALIDATION_BATCHES", 1)

    def train(name):
        torch.manual_seed(0)
        pretraining.train(
            network := Core(1), pretraining.Cycle(4, 30, 0.1), [0], tmp_path / name, 0
        )
        return torch.nn.utils.parameters_to_vector(network.parameters())

    unbroken = train("unbroken")
    with monkeypatch.context() as patch:
        patch.setattr(pretraining, "validate", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train("broken")
    assert torch.equal(train("broken"), unbroken)
    torch.manual_seed(0)
    assert not torch.equal(torch.nn.utils.parameters_to_vector(Core(1).parameters()), unbroken)


def test_the_means_gradient_follows_the_quantiles_that_it_reads():
    network = PretrainedTransformer(Shapes(context=24, horizon=6, targets=1)).double()
    y = torch.randn(3, 24, 1, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    head = network.core.head
    gap = sum(head.sizes[:4]) + 8  # The output for one of the gaps between the upper quantiles.
    before = network(y).sum()
    before.backward()
    head.output.bias.data[gap] += 1e-6
    slope = (network(y).sum() - before).item() / 1e-6
    assert slope > 0.01
    assert head.output.bias.grad[gap].item() == pytest.approx(slope, rel=1e-3)
