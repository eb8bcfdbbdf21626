"""The shared layers, against loops that state their formulas."""

import math

import pytest
import torch
from torch.testing import assert_close

from ts_plugins.networks._configs import HeadsConfig
from ts_plugins.networks.layers.attention import Attention, CrossBlock, SelfBlock
from ts_plugins.networks.layers.decomposition import Decomposition, SeasonalNorm
from ts_plugins.networks.layers.dropout import Dropout
from ts_plugins.networks.layers.ema import GatedEMA
from ts_plugins.networks.layers.embedding import CircularConv, Patches, sinusoid
from ts_plugins.networks.layers.normalisation import bridge
from ts_plugins.networks.layers.routes import LayerNorm, Linear, along_time
from ts_plugins.networks.layers.smoothing import period_smoother
from ts_plugins.networks.layers.transformer import Decoder, DecoderLayer, EncoderLayer

lengths = pytest.mark.parametrize("n", [1, 2, 7, 20])


@pytest.mark.parametrize("n", [1, 2, 7, 20, 300])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention(n, causal, biased, dtype):
    q, k, v = torch.randn(3, 1, n, 8).to(dtype).float()
    bias = torch.randn(1, 1, 1, n) if biased else torch.zeros(1, 1, 1, n)
    expected = torch.zeros_like(v)
    for head in (slice(0, 4), slice(4, 8)):
        for t in range(n):
            seen = t + 1 if causal else n
            scores = k[0, :seen, head] @ q[0, t, head] / 2 + bias.flatten()[:seen]
            expected[0, t, head] = scores.softmax(0) @ v[0, :seen, head]
    actual = Attention(2, causal)(q.to(dtype), k.to(dtype), v.to(dtype), bias if biased else None)
    assert_close(actual.float(), expected, atol=1e-5 if dtype == torch.float32 else 0.05, rtol=0)


def test_post_norm_layers_and_the_decoder_that_skips_unread_rows():
    config = HeadsConfig(d_model=8, nhead=2, dropout=0)
    x, memory = torch.randn(2, 7, 8), torch.randn(2, 5, 8)
    layer = EncoderLayer(config, SelfBlock(8, Attention(2)))
    y = layer.attention_norm(x + layer.attention(x))
    assert_close(layer(x), layer.output_norm(y + layer.feed_forward(y)))

    blocks = [(SelfBlock(8, Attention(2, True)), CrossBlock(8, Attention(2))) for _ in range(2)]
    decoder, y = Decoder(3, (DecoderLayer(config, *pair) for pair in blocks)), x
    for layer in decoder:
        y = layer.attention_norm(y + layer.attention(y))
        y = layer.cross_norm(y + layer.cross_attention(y, memory))
        y = layer.output_norm(y + layer.feed_forward(y))
    assert_close(decoder(x, memory), y[:, -3:])


def _ema(tokens, decay):
    rows = [tokens[:, 0]]
    for t in range(1, tokens.shape[1]):
        rows.append(decay * rows[-1] + (1 - decay) * tokens[:, t])
    return torch.stack(rows, 1)


@pytest.mark.parametrize("n", [1, 2, 7, 20, 1000])
@pytest.mark.parametrize("bidirectional", [True, False])
@pytest.mark.parametrize("gated", [True, False])
def test_gated_ema(n, bidirectional, gated):
    ema = GatedEMA(3, bidirectional=bidirectional, gated=gated)
    for parameter in ema.parameters():
        parameter.data.normal_()
    E, decay = torch.randn(2, n, 3), ema.decay_logits.sigmoid()
    averages = [_ema(E, decay[0])]
    smooth = averages[0]
    if bidirectional:
        averages.append(_ema(E.flip(1), decay[1]).flip(1))
        a = ema.balance_logit.sigmoid()
        smooth = a * averages[0] + (1 - a) * averages[1]
    g = ema.gate(torch.cat([E, *averages], -1)).sigmoid() if gated else 0
    assert_close(ema(E), g * E + (1 - g) * smooth)


@pytest.mark.parametrize("logit", [-100.0, 0.0, 100.0])
def test_the_ema_passes_a_constant_and_stays_finite_at_any_decay(logit):
    ema, constant = GatedEMA(3), torch.randn(2, 1, 3).expand(2, 500, 3)
    ema.decay_logits.data.fill_(logit)
    assert_close(ema(constant), constant)
    ema(torch.randn(2, 500, 3)).sum().backward()
    assert ema.decay_logits.grad.isfinite().all()


def test_the_ema_starts_half_open_and_an_open_gate_is_the_identity():
    ema, E = GatedEMA(3), torch.randn(2, 9, 3)
    assert_close(ema.decay_logits.sigmoid(), torch.full((2, 3), 0.7))
    assert ema.gate(torch.cat([E, E, E], -1)).abs().max() < 0.05
    ema.gate.bias.data.fill_(100)
    assert_close(ema(E), E)


@pytest.mark.parametrize("n", [1, 2, 7, 20, 300])
@pytest.mark.parametrize("kernels", [1, 4, 25, (3, 6)])
def test_decomposition(n, kernels):
    layer, x = Decomposition(n, kernels), torch.randn(2, n, 3)

    def trend(k):
        spans = (range(t - k // 2, t + (k - 1) // 2 + 1) for t in range(n))
        return torch.stack(
            [sum(x[:, min(max(s, 0), n - 1)] for s in span) / k for span in spans], 1
        )

    if isinstance(kernels, int):
        expected = trend(kernels)
    else:
        shares = layer.mixture(x[..., None]).softmax(-1)
        expected = sum(shares[..., i] * trend(k) for i, k in enumerate(kernels))
    assert_close(layer(x), (x - expected, expected))


def test_seasonal_norm():
    x = torch.randn(2, 5, 4)
    normed = torch.nn.functional.layer_norm(x, (4,))
    assert_close(SeasonalNorm(4)(x), normed - normed.mean(1, keepdim=True))


@lengths
@pytest.mark.parametrize("kernel", [1, 3, 4])
def test_circular_convolution(n, kernel):
    conv, x = CircularConv(2, 3, kernel), torch.randn(1, n, 2)
    taps = conv.weight.view(3, kernel, 2)
    rows = [
        sum(taps[:, j] @ x[0, (t + j - kernel // 2) % n] for j in range(kernel)) for t in range(n)
    ]
    assert_close(conv(x)[0], torch.stack(rows))


@lengths
@pytest.mark.parametrize(("length", "stride"), [(4, 2), (3, 3), (16, 8), (1, 1)])
def test_patches(n, length, stride):
    values = list(range(n))
    padded = [0] * (length - n) + values + [n - 1] * stride
    expected = [padded[i : i + length] for i in range(0, len(padded) - length + 1, stride)]
    assert (
        Patches(n, length, stride)(torch.tensor(values).view(1, n, 1))[0, :, 0].tolist() == expected
    )


@pytest.mark.parametrize("width", [4, 5])
def test_sinusoids(width):
    def entry(t, i):
        return (math.cos if i % 2 else math.sin)(t / 10_000 ** (i // 2 * 2 / width))

    expected = torch.tensor([[entry(t, i) for i in range(width)] for t in range(6)])
    assert_close(sinusoid(torch.arange(6), width), expected)


def test_dropout_has_its_rate_keeps_the_mean_and_follows_the_seed():
    dropout, x = Dropout(0.3), torch.ones(333, 301)
    torch.manual_seed(1)
    y = dropout(x)
    assert abs((y == 0).float().mean() - 0.3) < 0.005
    assert_close(y.unique(), torch.tensor([0, 1 / 0.7]))
    assert not dropout(x).equal(y)
    torch.manual_seed(1)
    assert dropout(x).equal(y)
    assert dropout.eval()(x).equal(x)


def test_a_large_linear_map_equals_pytorchs():
    layer, x = Linear(64, 96), torch.randn(40, 64, 50).mT.requires_grad_()
    actual, expected = layer(x), torch.nn.functional.linear(x, layer.weight, layer.bias)
    assert_close(actual, expected)
    gradients = (
        torch.autograd.grad(y.square().mean(), (x, layer.weight)) for y in (actual, expected)
    )
    assert_close(*gradients)


def test_gaps_are_bridged_inside_the_window():
    nan = math.nan
    x = torch.tensor([[nan, 1, nan, nan, 4, nan], [nan] * 6]).T[None]
    assert bridge(x)[0, :, 0].tolist() == [1, 1, 2, 3, 4, 4]
    assert bridge(x)[0, :, 1].isnan().all()


def test_period_smoothing_spares_trend_and_season_and_damps_the_rest():
    smoother, steps = period_smoother(14, 4), torch.arange(14)
    regular = 0.5 * steps + torch.tensor([3.0, -1, 0, 2])[steps % 4]
    assert_close(smoother @ regular, regular)
    irregular = torch.zeros(14)
    irregular[[0, 4, 8]] = torch.tensor([1.0, -2, 1])
    assert_close(smoother @ irregular, 0.7 * irregular)


@pytest.mark.parametrize("shape", [(2, 9, 3), (2, 9, 20), (40, 96, 32)], ids=str)
def test_every_route_along_time_is_the_same_product(shape):
    x, matrix = torch.randn(shape), torch.randn(shape[1] + 2, shape[1]) / shape[1]
    assert_close(along_time(matrix, x), (matrix.double() @ x.double()).float())


def test_layer_norms_weights_get_their_gradients_over_many_rows_of_bfloat16():
    norm, x = LayerNorm(8), (torch.randn(5000, 8) + torch.arange(8)).bfloat16()
    ours, right = (torch.autograd.grad(norm(y).sum(), norm.weight)[0] for y in (x, x.float()))
    assert (ours - right).norm() < 0.01 * right.norm()
