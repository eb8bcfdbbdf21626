"""Ensembles that a release saved load whole in every later one."""

import json

import numpy as np
import pytest
from sktime.base import load

from tests.helpers import close, frame, panel, series
from tests.saved.make import FOLDER, forecast_darts, forecast_sktime
from ts_plugins.darts import AutoEnsembleModel

FOLDERS = sorted(path.parent for path in FOLDER.glob("format*/AutoEnsemble.pkl"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name)
def test_a_saved_ensemble_forecasts_as_it_did_and_trains_on(folder):
    expected = json.loads((folder / "forecasts.json").read_text())["AutoEnsemble"]
    darts, sktime = (
        AutoEnsembleModel.load(folder / "AutoEnsemble.pkl"),
        load(folder / "AutoEnsemble.zip"),
    )
    before = forecast_darts(darts), forecast_sktime(sktime)
    close(before[0], expected["darts"], 1e-2)
    close(before[1], expected["sktime"], 1e-4)
    close([each.leaderboard_["weight"].sum() for each in (darts, sktime)], 1)

    darts.fit(darts.training_series, series(30, "p"), series(40, "u"), epochs=20)
    sktime.update(panel([frame(20), frame(24, seed=1)]))
    assert np.abs(np.subtract(forecast_darts(darts), before[0])).max() > 0.1
    assert np.abs(np.subtract(forecast_sktime(sktime), before[1])).max() > 1e-5
