"""Models that a release saved load whole in every later one."""

import json

import pytest
from sktime.base import load

from tests.helpers import close, frame, panel, series
from tests.saved.make import FOLDER, forecast_darts, forecast_sktime
from ts_plugins.darts import NetworkModel
from ts_plugins.darts._schema import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_saved_model_forecasts_as_it_did_and_trains_on(name, version):
    folder = FOLDER / f"format{version}"
    expected = json.loads((folder / "forecasts.json").read_text())[name]

    darts = NetworkModel.load(folder / f"{name}.pt")
    close(forecast_darts(darts), expected["darts"], 1e-2)
    darts.fit(darts.training_series, series(30, "p"), series(40, "u"))
    assert forecast_darts(darts) != expected["darts"]

    sktime = load(folder / f"{name}.zip")
    close(forecast_sktime(sktime), expected["sktime"], 1e-4)
    assert sktime.update(panel([frame(30)] * 2)).cutoff[0] == frame(30).index[-1]
