"""The closed-form linear start."""

import pytest
import torch
from torch.testing import assert_close

from ts_plugins.fitting.ridge import (
    _PENALTIES,
    _errors,
    _gram,
    _regress,
    anchors,
    ridge,
)

L, H = 24, 6


def centred(y, shift=0):
    windows = y.double().unfold(0, L + shift + H, 1)
    windows = torch.cat([windows[:, :L], windows[:, -H:]], 1)
    return windows - windows[:, :L].mean(1, keepdim=True)


def solve(windows, shift=0):
    newest = torch.arange(len(windows)) >= 0.8 * len(windows)
    return ridge(windows, L, ~newest, newest, shift=shift)


def seasonal(n, period):
    return torch.randn(period)[torch.arange(n) % period]


@pytest.mark.parametrize("shift", [0, 5])
def test_a_trend_and_two_seasons_without_noise_are_continued_exactly(shift):
    windows = centred(0.1 * torch.arange(150) + seasonal(150, 7) + seasonal(150, 4), shift)
    assert_close(
        windows[-20:, :L] @ solve(windows[:-20], shift).T, windows[-20:, L:], atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("period", [1, 5, 12])
@pytest.mark.parametrize("shift", [0, 3])
def test_anchors_continue_a_level_and_its_season(period, shift):
    y = 3 + seasonal(L + shift + H, period).double()
    assert_close(y[:L] @ anchors(L, H, period, shift), y[-H:].expand(3, -1))


def test_the_errors_from_moments_are_those_of_the_forecasts():
    training, validation = centred(torch.randn(200).cumsum(0)).split(100)
    priors = anchors(L, H, 4)
    basis, inverses, moments = _regress(training.T @ training, priors)
    maps = priors[:, None] + basis @ (inverses[..., None] * moments[:, None])
    assert maps.shape[1] == len(_PENALTIES)
    direct = (validation[:, :L] @ maps - validation[:, L:]).square().sum((2, 3))
    assert_close(_errors(validation.T @ validation, priors, basis, inverses, moments), direct)


def test_reversed_windows_are_those_of_the_reversed_series():
    y = torch.randn(5 * (L + H) + L + H - 1).cumsum(0)  # As many windows as make them count half.
    forwards, backwards = centred(y), centred(y.flip(0))
    assert_close(_gram(forwards, L, True), forwards.T @ forwards + backwards.T @ backwards / 2)


def test_few_windows_give_nearly_the_best_forecast_of_a_walk_and_of_noise():
    def regret(y, best):
        windows = centred(y)
        x, target = windows[100:, :L], windows[100:, L:]
        return (x @ solve(windows[:40]).T - target).std() / (best(x) - target).std()

    walks = [regret(torch.randn(900).cumsum(0), lambda x: x[:, -1:]) for _ in range(20)]
    noises = [regret(torch.randn(900), lambda x: 0) for _ in range(20)]
    assert torch.stack(walks).median() < 1.2
    assert torch.stack(noises).median() < 1.15
