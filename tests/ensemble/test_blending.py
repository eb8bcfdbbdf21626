"""Weights and widths, on forecasts whose errors are known."""

import numpy as np
import pytest
import torch

from tests.helpers import close
from ts_plugins.distributions.blending import (
    Truth,
    blend_width_losses,
    blended,
    choose_weights,
    widened,
)
from ts_plugins.distributions.calibration import best_factors

LEVELS = torch.tensor([0.1, 0.5, 0.9])
OFFSETS = torch.special.ndtri(torch.tensor([0.5, *LEVELS]))


def truth(windows=500):
    target = torch.randn(windows, 4, 1)
    ones = torch.ones_like(target)
    return Truth(target, ones, ones, -torch.inf * ones[:, :1])


def off_by(size, t, width=1.0):
    return (t.target + size * torch.randn_like(t.target))[..., None] + width * OFFSETS


def test_better_members_weigh_more_and_a_hopeless_one_nothing():
    t = truth()
    weights = choose_weights([off_by(size, t) for size in (1.15, 1, 30)], t, LEVELS, 2, np.ones(3))
    assert weights[1] > weights[0] > 0.3
    assert (weights[2], weights.sum()) == (0, pytest.approx(1))


def test_little_evidence_leaves_the_weights_nearly_equal():
    def first_weight(windows):
        t = truth(windows)
        forecast = off_by(1, t)
        worse = t.target[..., None].lerp(forecast, 1.2)
        return choose_weights([forecast, worse], t, LEVELS, 2, np.ones(2))[0]

    assert 0.5 < first_weight(4) < 0.55 < 0.7 < first_weight(500)


def test_a_network_keeps_some_weight_beside_a_perfect_extra_member():
    t = truth()
    assert choose_weights([off_by(1, t), off_by(0, t, 0)], t, LEVELS, 1, np.ones(2))[0] > 0


def test_what_a_member_lacks_is_taken_from_the_others():
    own, nan = torch.tensor([10.0, 8, 10, 13]), torch.nan
    close(blended([own, torch.tensor([14, nan, nan, nan])], [3, 1]), own + 1)
    close(blended([own, torch.full((4,), nan)], [3, 1]), own)


def test_a_quantile_that_most_members_put_at_zero_stays_there():
    forecasts = torch.tensor([[2.0, 0, 1, 5], [2, 0, 2, 5], [2, 0.3, 3, 5]])
    blend = blended(forecasts, [1, 1, 1])
    close(widened(blend, 0.5, torch.zeros(())), [2, 0, 2, 3.5], 0)


@pytest.mark.parametrize("width", [0.5, 1.5])
def test_widths_are_brought_to_those_of_the_errors(width):
    t = truth()
    factors = best_factors(blend_width_losses(off_by(1, t, width), t, LEVELS), 4)
    close(factors * width, 1, 0.12)
