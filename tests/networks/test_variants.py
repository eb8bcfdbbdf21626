"""What holds for every variant of every architecture, inside its surrounding module."""

import copy

import pytest
import torch

from tests.helpers import config_fields, tiny
from tests.networks.variants import VARIANTS, label
from ts_plugins import networks
from ts_plugins.networks import Shapes, Surround

variants = pytest.mark.parametrize(("name", "base", "change"), VARIANTS, ids=label)

pytestmark = [pytest.mark.every_architecture, pytest.mark.the_seven]


def surrounded(name, config, L=12, H=4):
    """A network with every kind of input, and a batch for it with gaps."""
    torch.manual_seed(0)
    data = [torch.randn(6, n, width) for n, width in ((L, 2), (L, 1), (L + H, 2), (1, 3))]
    cls, shapes = getattr(networks, name), Shapes(L, H, 2, 1, 2, 3, 3, 3, 0, (0.1, 0.5, 0.9), True)
    net = Surround(cls, shapes, cls.config_class(**tiny(name, **config)))
    for x in data[:3]:
        x[0, -1, 0] = torch.nan
    units = net.normaliser
    for layer, x in zip((units.target, units.past, units.future, units.static), data, strict=True):
        layer.initialise(x.flatten(0, 1))
    units.typical_deviation.fill_(1)
    units.least_change.fill_(1)
    net.set_seasons([min(L, 6)])
    return net, [*data, None, None, torch.arange(6)]


def test_every_argument_has_a_variant(name):
    assert {key for n, _, change in VARIANTS if n == name for key in change} == config_fields(name)


@variants
def test_every_parameter_gets_a_gradient(name, base, change):
    net, batch = surrounded(name, {**base, **change})
    forecast = net(*batch)
    outputs = forecast.output + forecast.width + forecast.skew[..., None]
    (outputs - torch.randn(6, 4, 2, 3)).square().sum().backward()
    assert [
        n for n, p in net.named_parameters() if p.grad is None or not p.grad.abs().max() > 1e-9
    ] == []


@variants
def test_every_argument_changes_the_forecast(name, base, change):
    forecasts = []
    for config in (base, {**base, **change}):
        net, batch = surrounded(name, config)
        optimiser = torch.optim.Adam(net.parameters(), 0.02)
        net(*batch).output.square().mean().backward()
        optimiser.step()
        forecasts.append(net.eval()(*batch).output)
    assert not torch.equal(*forecasts)


@variants
def test_a_forecast_overwrites_neither_its_inputs_nor_what_a_hook_saw(name, base, change):
    net, batch = surrounded(name, {**base, "d_model": 16, **change})
    expected, before = net.eval()(*batch).output, copy.deepcopy(batch)
    seen = []

    def keep(layer, inputs, output):
        if isinstance(output, torch.Tensor):
            seen.append((output, output.clone()))

    with torch.inference_mode(), torch.nn.modules.module.register_module_forward_hook(keep):
        torch.testing.assert_close(net(*batch).output, expected)
    assert all(torch.equal(*pair) for pair in seen)
    torch.testing.assert_close(batch, before, rtol=0, atol=0, equal_nan=True)


@variants
def test_shapes_are_static_and_nothing_is_read_back_from_the_device(name, base, change):
    """Meta tensors hold no values, so whatever would break a graph capture raises here."""
    net, batch = surrounded(name, {**base, **change})
    output = net.to("meta")(*(x if x is None else x.to("meta") for x in batch)).output
    output.sum().backward()
    assert output.shape == (6, 4, 2, 3)


@variants
def test_any_lengths_and_bf16(name, base, change):
    for L, H in ((1, 1), (2, 5), (7, 2)):
        net, batch = surrounded(name, {**base, **change}, L, H)
        with torch.autocast("cpu", torch.bfloat16):
            output = net(*batch).output
        output.sum().backward()
        assert output.shape == (6, H, 2, 3)
        assert all(p.grad is None or p.grad.isfinite().all() for p in net.parameters())


@variants
def test_a_window_ignores_its_batch_and_columns_mix_only_when_set_to(name, base, change):
    net, batch = surrounded(name, {**base, **change})
    output = net.eval()(*batch).output
    alone = net(*(x if x is None else x[2:3] for x in batch)).output
    torch.testing.assert_close(alone, output[2:3])
    batch[0][..., 1] = torch.randn(6, 12)
    mixes = not getattr(net.architecture.config, "channel_independent", False)
    assert torch.allclose(net(*batch).output[:, :, 0], output[:, :, 0], atol=1e-7) != mixes


PAPERS = {"d_model": 512, "dim_feedforward": 2048, "num_encoder_layers": 2}
MIXED = {**PAPERS, "channel_independent": False}


@pytest.mark.parametrize(
    ("name", "config"),
    [
        (
            "EMAformer",
            {"d_model": 128, "nhead": 4, "num_encoder_layers": 3, "num_decoder_layers": 3},
        ),
        ("Autoformer", {**MIXED, "moving_average": 25}),
        ("RoPETransformer", {**MIXED, "nhead": 8, "num_decoder_layers": 2}),
        ("PatchTST", {"d_model": 16, "nhead": 4, "norm": "batch", "residual_attention": True}),
        ("Informer", {**MIXED, "nhead": 8}),
        ("FEDformer", {**MIXED, "nhead": 8, "modes": 64, "mode_select": "random"}),
        (
            "ITransformer",
            {"d_model": 256, "nhead": 4, "cycle_length": 24, "channel_embedding": True},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_papers_sizes_train(name, config):
    cls = getattr(networks, name)
    net = cls(Shapes(96, 96, 7), cls.config_class(**config)).eval()
    x = networks.Inputs(torch.randn(1, 96, 7), phase=torch.zeros(1, dtype=torch.long))
    before = net(x).square().mean()
    before.backward()
    torch.optim.SGD(net.parameters(), 1e-3).step()
    assert net(x).square().mean() < before
