"""SOAP is Adam in other axes."""

import pytest
import torch
from torch import nn

from tests.helpers import close
from ts_plugins.engine import Soap


def adam(parameters, lr):
    return torch.optim.Adam(parameters, lr, (0.9, 0.99))


def descend(optimizer, loss, steps):
    def closure():
        optimizer.zero_grad()
        (value := loss()).backward()
        return value.detach()

    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        last = optimizer.step(closure)
        schedule.step()
    return last


@pytest.mark.parametrize("shape", [(12, 5), (12, 1), (12, 2, 3), (12, 600)])
def test_it_learns_from_correlated_inputs_far_sooner_than_adam(shape):
    x = torch.randn(200, 1) + 0.02 * torch.randn(200, 12)
    y = x @ torch.randn(shape).flatten(1)

    def left_by(kind):
        weight = nn.Parameter(torch.zeros(shape))
        return descend(
            kind([weight], 0.1), lambda: (x @ weight.flatten(1) - y).square().mean(), 300
        )

    assert left_by(Soap) < 0.1 * left_by(adam)


@pytest.mark.parametrize("shape", [(7,), (4, 3)])
def test_it_is_adam_until_the_axes_first_turn(shape):
    target = torch.randn(shape)

    def reached_by(kind):
        weight = nn.Parameter(torch.zeros(shape))
        descend(kind([weight], 0.1), lambda: (weight - target).square().sum(), 10)
        return weight.detach()

    close(reached_by(Soap), reached_by(adam))


def test_weights_without_a_gradient_stay_as_they_are():
    frozen, idle, used = (nn.Parameter(torch.ones(3, 3), learns) for learns in (False, True, True))
    descend(Soap([frozen, idle, used], 0.1), lambda: (0 * idle + used @ frozen).square().sum(), 30)
    assert (frozen == 1).all()
    assert (idle == 1).all()
    assert (used < 0.5).all()


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_weights_keep_their_type_and_adam_can_go_on_from_its_state(dtype):
    weight = nn.Parameter(torch.ones(3, 3, dtype=dtype))
    descend(soap := Soap([weight], 0.02), lambda: weight.square().sum(), 20)
    assert weight.dtype == dtype
    assert (reached := weight.detach().square().sum()) < 8
    (later := torch.optim.Adam([weight])).load_state_dict(soap.state_dict())
    later.param_groups[0]["lr"] = 0.02
    assert descend(later, lambda: weight.square().sum(), 20) < 0.8 * reached
