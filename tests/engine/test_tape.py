"""A tape gives what the work would give, on whatever its inputs hold by then."""

import gc
import sys
import weakref
from functools import partial
from unittest import mock

import pytest
import torch
from torch import nn

from ts_plugins.engine import ReplayedStep, _tape
from ts_plugins.engine._replay import _forward_and_backward


class Function(nn.Linear):
    def __init__(self, function):
        super().__init__(4, 4)
        self.function = function

    def forward(self, x):
        return self.function(super().forward(x))


LAYERS = {
    "Transformer": lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    "convolution": lambda: nn.Sequential(nn.Conv1d(6, 6, 2), nn.BatchNorm1d(6), nn.MaxPool1d(2)),
    "in place": lambda: Function(lambda x: torch.zeros_like(x).add_(x).transpose_(1, 2).relu_()),
    "indices": lambda: Function(lambda x: x.sort(1).values[:, x.argmax(1)[0]]),
    "complex": lambda: Function(lambda x: (torch.fft.rfft(x).conj() * 1j).real),
    "noise": lambda: Function(lambda x: x * torch.randn_like(x) + torch.rand(4)),
}


def steps(build, wrap):
    """The gradients and buffers after each of five batches, and how often Python ran the layer."""
    torch.manual_seed(0)
    layer, x, results = build(), torch.empty(3, 6, 4), []
    loss = mock.Mock(side_effect=lambda _: layer(x).sin().sum())
    step = wrap(partial(_forward_and_backward, loss, None, list(layer.parameters())))
    for _ in range(5):
        x.normal_()
        _, gradients = step()
        results += [t.clone() for t in (*gradients, *layer.buffers())]
    return results, loss.call_count


@pytest.mark.parametrize("build", LAYERS.values(), ids=LAYERS)
def test_a_tape_gives_what_the_work_gives(build):
    (taped, runs), (expected, _) = steps(build, _tape.Tape), steps(build, lambda work: work)
    torch.testing.assert_close(taped, expected, rtol=0, atol=0)
    assert runs == 1


def test_a_step_is_left_to_the_caller_if_pytorch_moves_a_private_name(monkeypatch):
    monkeypatch.delitem(sys.modules, _tape.__name__)
    monkeypatch.delattr("torch.utils._python_dispatch.TorchDispatchMode")
    layer = nn.Linear(1, 1)
    step = ReplayedStep(layer, lambda ids: layer(ids.float()).sum(), 1)
    with pytest.warns(UserWarning, match="goes on eagerly"):
        assert step(torch.arange(1)) is None


def test_large_work_is_not_kept(monkeypatch):
    monkeypatch.setattr(_tape, "_MOST_BYTES", 1000)
    assert steps(LAYERS["Transformer"], _tape.Tape)[1] == 5


def test_a_tape_is_freed_with_its_step_and_needs_no_collector():
    def tapes():
        return {weakref.ref(x) for x in gc.get_objects() if type(x) is _tape.Tape}

    earlier, layer = tapes(), nn.Linear(1, 1)
    step = ReplayedStep(layer, lambda ids: layer(ids.float()).sum(), 1)
    for _ in range(3):
        step(torch.arange(1))
    (tape,) = tapes() - earlier
    gc.disable()
    try:
        del step
        assert tape() is None
    finally:
        gc.enable()
