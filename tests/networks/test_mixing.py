"""Each architecture's own formulas, against loops, with its invariants."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ts_plugins import networks
from ts_plugins.networks import Inputs, Shapes
from ts_plugins.networks._autoformer import AutoCorrelation
from ts_plugins.networks._informer import Distil, ProbSparseAttention, volatility
from ts_plugins.networks._patchtst import ResidualAttention
from ts_plugins.networks._rope import DecayingBlock, RotaryAttention, rotate, turns
from ts_plugins.networks.layers.fourier import CrossSpectrum, FourierCross, FourierSelf, Modes
from ts_plugins.networks.layers.wavelet import WaveletCross, WaveletSelf, legendre_filters

lengths = pytest.mark.parametrize("n", [1, 2, 7, 12])


def build(name, shapes=None, **config):
    cls = getattr(networks, name)
    return cls(shapes or Shapes(12, 4), cls.config_class(**config)).eval()


@lengths
@pytest.mark.parametrize("keys", [3, 7, 16])
def test_auto_correlation(n, keys):
    q, (k, v) = torch.randn(2, n, 3), torch.randn(2, 2, keys, 3)
    K, V = (torch.cat([x[:, -n:], torch.zeros(2, max(n - keys, 0), 3)], 1) for x in (k, v))
    expected = torch.zeros_like(q)
    for b in range(2):
        R = [sum(q[b, t] * K[b, (t - lag) % n] for t in range(n)).mean() for lag in range(n)]
        top = torch.stack(R).topk(min(max(int(2 * math.log(n)), 1), n))
        for weight, lag in zip(top.values.softmax(0), top.indices, strict=True):
            for t in range(n):
                expected[b, t] += weight * V[b, (t - lag) % n]
    assert_close(AutoCorrelation(n, 2)(q, k, v), expected)


def test_auto_correlation_shifts_along_the_lag_that_it_found():
    k = 3 * torch.randn(1, 16, 4)
    assert_close(AutoCorrelation(16, 0.1)(k.roll(5, 1), k, k), k.roll(5, 1))


@pytest.mark.parametrize(("label", "level", "oldest"), [(0, None, 0), (5, 3, 9), (12, 24, 0)])
def test_the_decomposing_skeleton(label, level, oldest):
    lengths = {"label_length": label, "level_length": level, "moving_average": 5}
    net = build("Autoformer", Shapes(12, 4, parameters=2), **lengths)
    x = torch.randn(2, 12, 1)
    (decoder,) = net.decoder

    def flagged(values):
        return torch.cat([values, torch.zeros_like(values)], -1)

    memory = net.embedding.values(flagged(x))
    for encoder in net.encoder:
        memory = encoder.split[0](memory + encoder.own(memory))[0]
        memory = encoder.split[1](memory + encoder.feed_forward(memory))[0]
    memory = net.encoder_norm(memory)
    seasonal, trend = (part[:, 12 - label :] for part in net.decomposition(x))
    trend = torch.cat([trend, x[:, oldest:].mean(1, keepdim=True).expand(2, 4, 1)], 1)
    placeholders = torch.tensor([0.0, 1.0]).expand(2, 4, 2)
    y = net.decoder_embedding.values(torch.cat([flagged(seasonal), placeholders], 1))
    y, first = decoder.split[0](y + decoder.own(y))
    y, second = decoder.split[1](y + decoder.cross(y, memory))
    y, third = decoder.split[2](y + decoder.feed_forward(y))
    expected = net.head(net.decoder_norm(y))
    expected[..., :1] += trend + net.trends[0](first + second + third)  # The location alone.
    assert_close(net(x)[:, :, 0], expected[:, -4:])


def _bins(x, modes):
    return torch.fft.rfft(x, dim=1, norm="ortho")[0, modes.bins]


def _signal(values, modes):
    spectrum = torch.zeros(modes.length // 2 + 1, values.shape[1], dtype=torch.cfloat)
    spectrum[modes.bins] = values
    return torch.fft.irfft(spectrum, modes.length, dim=0, norm="ortho")[None]


def _weighted(values, layer):
    weight = torch.complex(*layer.weight)
    heads = values.chunk(len(weight), 1)
    rows = [[head[m] @ weight[h, m] for h, head in enumerate(heads)] for m in range(len(values))]
    return torch.stack([torch.cat(row) for row in rows])


@lengths
@pytest.mark.parametrize("random", [False, True])
def test_fourier_self_block_returns_each_bin_to_its_own(n, random):
    modes, x = Modes(n, 3, heads=2, random=random), torch.randn(1, n, 6)
    block = FourierSelf(modes, 6)
    assert modes.count == max(min(3, n // 2), 1)
    assert_close(block(x), _signal(_weighted(_bins(x, modes), block.weights), modes))


@lengths
@pytest.mark.parametrize("activation", ["tanh", "softmax"])
def test_fourier_cross_block(n, activation):
    own, other = Modes(n, 3, 2, random=True), Modes(9, 3, 2, random=True)
    block, q, (k, v) = (
        FourierCross(own, other, activation, 8),
        torch.randn(1, n, 8),
        torch.randn(2, 1, 9, 8),
    )
    heads = []
    for head in (slice(0, 4), slice(4, 8)):
        A = _bins(q, own)[:, head] @ _bins(k, other)[:, head].T / 2
        if activation == "tanh":
            A = torch.complex(A.real.tanh(), A.imag.tanh()) / math.sqrt(3)
        else:
            A = A.abs().softmax(1).cfloat()
        heads.append(A @ _bins(v, other)[:, head])
    assert_close(block(q, k, v), _signal(_weighted(torch.cat(heads, 1), block.weights), own))


@lengths
def test_cross_spectrum_block(n):
    q, k, v = torch.randn(3, 1, n, 4)
    expected = torch.zeros_like(v)
    for d in range(4):
        Q, K, V = (torch.fft.rfft(x[0, :, d], norm="ortho") for x in (q, k, v))
        weights = ((Q * K.conj()).abs() / 2).softmax(0)
        expected[0, :, d] = torch.fft.irfft(weights / weights.max() * V, n, norm="ortho")
    assert_close(CrossSpectrum()(q, k, v), expected)


def test_legendre_filters():
    filters, x = legendre_filters(3).double(), (np.arange(20_000) + 0.5) / 20_000

    def phi(i, x):
        return math.sqrt(2 * i + 1) * np.polynomial.Legendre.basis(i)(2 * x - 1)

    for i, j, side in np.ndindex(3, 3, 2):
        integral = np.mean(phi(i, (x + side) / 2) * phi(j, x)) / math.sqrt(2)
        assert filters[i, 3 * side + j] == pytest.approx(integral, abs=1e-6)
    assert_close(filters @ filters.T, torch.eye(6).double(), atol=1e-6, rtol=0)


def test_a_wavelet_split_and_its_round_trip():
    block, x = WaveletSelf(8, 2, channels=2), torch.randn(1, 8, 16)
    smooth, detail = block.split(x)
    for t, c in np.ndindex(4, 2):
        channel = slice(8 * c, 8 * c + 8)
        pair = torch.cat([x[0, 2 * t, channel], x[0, 2 * t + 1, channel]])
        assert_close(
            torch.cat([smooth[0, t, channel], detail[0, t, channel]]), block.filters @ pair
        )
    assert_close(block.merge(smooth, detail), x)


def _padded(x, block):
    return torch.cat([x[:, :1].expand(-1, 2**block.depth - x.shape[1], -1), x], 1)


@lengths
def test_wavelet_self_block(n):
    block, x = WaveletSelf(n, 2, channels=2), torch.randn(1, n, 16)

    def descend(x, level):
        if x.shape[1] == 1:
            return (x.view(2, 8) @ block.coarsest.weight.T).view_as(x)
        (s, d), modes = block.split(x), block.levels[level]
        a, b, c = (
            _signal(_weighted(_bins(part, modes), layer), modes)
            for layer, part in ((block.a, d), (block.b, s), (block.c, d))
        )
        return block.merge(descend(s, level + 1) + c, a + b)

    assert_close(block(x), descend(_padded(x, block), 0)[:, -n:])


@lengths
def test_wavelet_cross_block(n):
    block, q, (k, v) = (
        WaveletCross(n, 2, 2, "tanh"),
        torch.randn(1, n, 16),
        torch.randn(2, 1, 20, 16),
    )

    def descend(parts, level):
        if parts[0].shape[1] == 1:
            return block.levels[-1](*parts)
        (s, d), cross = zip(*map(block.split, parts), strict=True), block.levels[level]
        return block.merge(descend(s, level + 1) + cross(*d), cross(*d) + cross(*s))

    expected = descend([_padded(x[:, -n:], block) for x in (q, k, v)], 0)
    assert_close(block(q, k, v), expected[:, -n:])


@pytest.mark.parametrize("version", ["fourier", "wavelet", "cross_spectrum"])
def test_fedformer_reads_its_encoder(version):
    net, x = build("FEDformer", version=version, d_model=128), torch.randn(8, 12, 1)
    before = net(x)
    net.encoder_norm.weight.data.zero_()
    assert (net(x) - before).std() > 0.01 * before.std()


def test_random_modes_travel_with_the_weights():
    first, second = (build("FEDformer", mode_select="random", modes=2) for _ in range(2))
    second.load_state_dict(first.state_dict())
    x = torch.randn(2, 12, 1)
    assert_close(second(x), first(x))


@pytest.mark.parametrize("n", [1, 2, 7, 40])
@pytest.mark.parametrize("causal", [False, True])
def test_probsparse_attention(n, causal):
    layer, (q, k, v) = ProbSparseAttention(2, n, 1, causal).eval(), torch.randn(3, 2, n, 8)
    sharpness = 1 + torch.rand(2, n)
    assert len(layer.sample) == max(math.ceil(math.log(n)), 1)
    expected = torch.zeros_like(v)
    for b, h in np.ndindex(2, 2):
        head = slice(4 * h, 4 * h + 4)
        Q, K, V = q[b, :, head], k[b, :, head], v[b, :, head]
        products = Q @ K[layer.sample].T
        active = (products.amax(1) - products.mean(1)).topk(len(layer.sample)).indices
        for t in range(n):
            seen, factor = (t + 1, sharpness[b, t]) if causal else (n, 1)
            exact = (factor * K[:seen] @ Q[t] / 2).softmax(0) @ V[:seen]
            expected[b, t, head] = exact if t in active else V[:seen].mean(0)
    assert_close(layer(q, k, v, sharpness=sharpness), expected)


def test_probsparse_is_causal_given_its_selection_and_redraws_only_in_training(monkeypatch):
    layer, (q, k, v) = ProbSparseAttention(1, 30, 1, causal=True), torch.randn(3, 1, 30, 4)
    assert not all(layer(q, k, v).equal(layer(q, k, v)) for _ in range(3))
    assert layer.eval()(q, k, v).equal(layer(q, k, v))
    monkeypatch.setattr(layer, "active", lambda *_: torch.tensor([[[2, 9, 15, 25]]]))
    before = layer(q, k, v)
    k[:, 16:], v[:, 16:] = 7.0, 7.0
    assert_close(layer(q, k, v)[:, :16], before[:, :16])


@lengths
def test_distilling(n):
    layer, x = Distil(4, 3), torch.randn(2, n, 4)
    y = torch.nn.functional.elu(layer.norm(layer.convolution(x)))
    rows = [y[:, max(t - 1, 0) : t + 2].amax(1) for t in range(0, n, 2)]
    assert_close(layer(x), torch.stack(rows, 1))


@lengths
def test_volatility(n):
    x, expected = torch.randn(2, n, 3), torch.zeros(2, n)
    for t in range(2, n):
        expected[:, t] = x[:, : t + 1].diff(dim=1)[:, -4:].std(1, correction=0).mean(-1)
    assert_close(volatility(x, 4), expected)


def test_rotation():
    x, positions = torch.randn(1, 5, 12), 10 * torch.rand(1, 5)
    rotated = rotate(x, 2, turns(positions, 2, x.shape[-1], x.dtype))
    for t, head, i in np.ndindex(5, 2, 3):
        pair = [6 * head + i, 6 * head + i + 3]
        turn = torch.exp(1j * positions[0, t] / 10_000 ** (2 * i / 6))
        z = torch.complex(*x[0, t, pair]) * turn
        assert_close(rotated[0, t, pair], torch.view_as_real(z))


def test_rotary_scores_depend_on_distances_alone_and_values_are_not_rotated():
    layer, (q, k), times = RotaryAttention(2), torch.randn(2, 1, 6, 8), 5 * torch.rand(1, 6)
    at, later = (turns(times + delay, 2, q.shape[-1], q.dtype) for delay in (0, 3.7))
    assert_close(layer.weights(q, k, at=(at, at)), layer.weights(q, k, at=(later, later)))
    assert not torch.allclose(layer.weights(q, k, at=(at, at)), layer.weights(q, k, at=(later, at)))
    assert_close(layer(q, k, torch.ones(1, 6, 8), at=(at, at)), torch.ones(1, 6, 8))


def test_both_kinds_of_time_decay():
    x, age = torch.randn(1, 5, 8), torch.arange(4.0, -1, -1)[None]
    scale, bias = (
        DecayingBlock(networks.RoPETransformerConfig(d_model=8, nhead=2, time_decay=kind), 5, 5)
        for kind in ("scale", "bias")
    )
    ramp, slopes = torch.linspace(0.8, 1, 5)[:, None], torch.tensor([0.1 / 5, 4 / 5])
    assert_close(scale(x, age, None), super(DecayingBlock, scale).forward(x, ramp * x))
    penalty = -slopes[:, None, None] * age
    assert_close(bias(x, age, None), super(DecayingBlock, bias).forward(x, x, bias=penalty[None]))


def test_rope_hides_blank_steps_and_survives_a_blank_window():
    net, x = build("RoPETransformer"), torch.randn(2, 12, 1)
    blank = torch.zeros(2, 12, 1, dtype=torch.bool)
    blank[:, [2, 9]] = True
    assert_close(net(Inputs(x, blank=blank)), net(Inputs(x + 5 * blank, blank=blank)))
    assert net(Inputs(x, blank=torch.ones_like(blank))).isfinite().all()


def test_rope_takes_real_positions_and_counts_the_shift():
    net, x = build("RoPETransformer", Shapes(12, 4, shift=3)), torch.randn(1, 12, 1)
    grid = torch.tensor([[*range(12), 15, 16, 17, 18]]).double()
    assert_close(net(Inputs(x, positions=grid + 1e9 + 0.5)), net(x))
    assert not torch.allclose(net(Inputs(x, positions=1.5 * grid)), net(x))


def test_residual_attention_adds_the_earlier_logits():
    layer, (q, k, v, q2), earlier = ResidualAttention(1), torch.randn(4, 1, 5, 4), []
    layer(q, k, v, earlier=earlier)
    assert_close(layer(q2, k, v, earlier=earlier), ((q + q2) @ k.mT / 2).softmax(-1) @ v)


def test_patchtst_trains_on_a_batch_of_one_with_batch_norm():
    net = build("PatchTST", Shapes(1, 1), norm="batch").train()
    assert net(torch.randn(1, 1, 1)).isfinite().all()


def test_emaformer_knows_the_order_of_its_steps_and_its_horizon_steps_differ():
    net, x = build("EMAformer", use_ema=False), torch.randn(1, 12, 1)
    assert net(x).std() > 0.01
    assert not torch.allclose(net(x), net(x.flip(1)), atol=1e-4)


def test_itransformer_tells_columns_apart_only_by_its_tables_which_repeat_each_cycle():
    x, shapes = torch.randn(1, 12, 3), Shapes(12, 4, 3)
    plain, armed = build("ITransformer", shapes), build("ITransformer", shapes, cycle_length=5)
    assert_close(plain(x.flip(2)).flip(2), plain(x))

    def at(phase, x=x):
        return armed(Inputs(x, phase=torch.tensor([phase])))

    assert_close(at(2), at(-3))
    assert not torch.allclose(at(2), at(3))
    assert not torch.allclose(at(2, x.flip(2)).flip(2), at(2))
