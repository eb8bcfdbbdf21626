"""Models that a release saved load whole in every later one."""

import json

import numpy as np
import pytest
from sktime.base import load

from tests.helpers import H, close, frame, panel, series
from tests.saved.make import FOLDER, forecast_darts, forecast_sktime
from ts_plugins.darts import NetworkModel

pytestmark = [
    pytest.mark.every_architecture,
    pytest.mark.the_seven,
    pytest.mark.parametrize("folder", sorted(FOLDER.glob("format*")), ids=lambda path: path.name),
]


def expected(folder, name):
    return json.loads((folder / "forecasts.json").read_text())[name]


def test_a_saved_darts_model_forecasts_as_it_did(name, folder):
    darts = NetworkModel.load(folder / f"{name}.pt")
    loaded = forecast_darts(darts)
    close(loaded, expected(folder, name)["darts"], 1e-2)
    darts.save("again.pt")
    close(forecast_darts(NetworkModel.load("again.pt")), loaded, 0)


@pytest.mark.slow
def test_a_saved_darts_model_trains_on(name, folder):
    darts = NetworkModel.load(folder / f"{name}.pt")

    def error():
        options = {"retrain": False, "predict_likelihood_parameters": True}
        forecast = darts.historical_forecasts(y, series(30, "p"), series(40, "u"), **options)
        return np.abs(forecast.values()[:, 1::3] - y.slice_intersect(forecast).values()).mean()

    y = (100 * series(30, period=4)).with_static_covariates(darts.static_covariates)
    before = error()
    darts.fit(y, series(30, "p"), series(40, "u"), epochs=100)
    assert error() < 0.8 * before


def test_a_new_model_takes_saved_weights(name, folder):
    saved = NetworkModel.load(folder / f"{name}.pt")
    fresh = saved.untrained_model()
    fresh.load_weights(folder / f"{name}.pt")
    data = saved.training_series, saved.past_covariate_series, saved.future_covariate_series
    forecast = fresh.predict(H, *data, predict_likelihood_parameters=True)
    close(forecast.values(), forecast_darts(saved), 0)


def test_a_saved_sktime_forecaster_forecasts_as_it_did_and_trains_on(name, folder):
    sktime = load(folder / f"{name}.zip")
    close(forecast_sktime(sktime), expected(folder, name)["sktime"], 1e-4)
    y = panel([frame(30)] * 2)
    frozen = forecast_sktime(load(folder / f"{name}.zip").update(y, update_params=False))
    assert sktime.update(y).cutoff[0] == frame(30).index[-1]
    assert np.abs(np.subtract(forecast_sktime(sktime), frozen)).max() > 1e-5
