"""Which devices train and forecast, on a host that pretends to have four GPUs."""

import pytest
import torch

from tests.helpers import model
from ts_plugins.darts._trainers import device_of, trainer_arguments


@pytest.fixture(autouse=True)
def _four_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)


def test_training_takes_one_device_unless_the_user_scales_out(monkeypatch):
    with monkeypatch.context() as real:
        real.setattr(torch.cuda, "device_count", lambda: 0)
        defaults = model("PatchTST", trainer={"accelerator": "auto"}).trainer_params
    arguments = trainer_arguments(defaults, None)
    assert (arguments["accelerator"], arguments["devices"]) == ("cuda", [0])
    for given in ({"strategy": "ddp"}, {"num_nodes": 2}):
        assert "devices" not in trainer_arguments(defaults | given, None)
    assert trainer_arguments(defaults | {"devices": 3}, None)["devices"] == 3


@pytest.mark.parametrize(
    ("devices", "index"),
    [("2,3", 2), ([2, 3], 2), ([3], 3), ("1,", 1), (2, 0), (-1, 0), ("auto", 0)],
)
def test_forecasts_go_to_a_device_that_the_user_named(devices, index):
    assert device_of({"devices": devices}) == torch.device("cuda", index)


def test_each_rank_forecasts_on_its_own_device(monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    assert device_of({"devices": [2, 3]}) == torch.device("cuda", 3)
