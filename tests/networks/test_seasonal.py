"""Seasonal attention and the step head."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from ts_plugins.networks import SEASONAL_PARTS, Inputs, PatchTST, Shapes, Surround, SurroundConfig
from ts_plugins.networks.seasonal import Refiner
from ts_plugins.networks.seasonal.attention import candidate_lags

SWITCHES = list(itertools.product([True, False], repeat=3))


def surround(shapes, **options):
    network = Surround(PatchTST, shapes, options=SurroundConfig(**SEASONAL_PARTS | options))
    for scaler in (network.normaliser.target, network.normaliser.future):
        scaler.initialise(torch.randn(50, len(scaler.deviation)))
    return network.eval()


def test_candidates_are_multiples_of_each_season_inside_the_context():
    assert list(candidate_lags([7, 365.25], 800)) == [*range(7, 85, 7), 365, 730]
    assert list(candidate_lags([12], 12)) == [12]


@pytest.mark.parametrize("shift", [0, 3])
@pytest.mark.parametrize("gaps", [False, True])
def test_every_head_continues_a_trend_and_a_season_whatever_its_weights(shift, gaps):
    L, H = 60, 13
    y = 0.3 * torch.arange(L + shift + H) + torch.randn(5)[torch.arange(L + shift + H) % 5]
    observed = (torch.arange(L) % 7 != 3) | (not gaps)
    x = Inputs(torch.where(observed, y[:L], 9.0).view(1, L, 1), observed=observed.view(1, L, 1))
    refiner = Refiner(Shapes(L, H, shift=shift), with_attention=True, with_head=False)
    refiner.set_seasons([5])
    context = refiner.read(x)
    attended = refiner.attention(context, torch.zeros(1, 1, 1, H), torch.arange(H))
    forecasts = attended.corrections[0, 0, :2] * context.unit[0]
    assert_close(forecasts, y[-H:].expand(2, -1), atol=0.2 if gaps else 0.02, rtol=0)


@pytest.mark.parametrize(("skip", "attention", "head"), SWITCHES)
def test_each_shared_part_can_be_turned_off(skip, attention, head):
    network = surround(
        Shapes(24, 4), linear_skip=skip, seasonal_attention=attention, step_head=head
    )
    x, _, scale = network.normaliser(torch.randn(3, 24, 1))
    parts = network.parts(x, scale).terms
    wanted = {"linear_skip": skip, "seasonal_attention": attention, "step_head": head}
    assert set(parts) == {"architecture", *(name for name, on in wanted.items() if on)}
    if not (skip or attention or head):
        assert torch.equal(parts["architecture"], network.architecture(x))


@pytest.mark.parametrize("locations", [1, 3])
def test_some_steps_are_those_of_the_whole_forecast(locations):
    network = surround(Shapes(30, 20, 2, future=2, parameters=3, locations=locations), seasons=[6])
    batch, steps = (torch.randn(3, 30, 2), None, torch.randn(3, 50, 2)), torch.tensor([1, 7, 19])
    whole, some = network(*batch), network(*batch, steps=steps)
    assert_close(some.output, whole.output[:, steps])
    assert_close(some.width.expand(3, 3, 2, 1), whole.width.expand(3, 20, 2, 1)[:, steps])


def test_only_the_refiner_reads_beyond_the_recent_steps():
    network, y = surround(Shapes(300, 4), seasons=[100], recent_length=20), torch.randn(1, 300, 1)
    other = torch.cat([torch.randn(1, 280, 1), y[:, 280:]], 1)
    first, second = (network.parts(*network.normaliser(x)[::2])[0] for x in (y, other))
    changed = {name for name in first if not torch.equal(first[name], second[name])}
    assert changed == {"seasonal_attention", "step_head"}


def test_a_season_longer_than_the_context_is_refused():
    with pytest.raises(ValueError, match=r"`seasons`.*`input_chunk_length`"):
        surround(Shapes(24, 4), seasons=[25])
