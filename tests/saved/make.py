"""Saves tiny models of the current format, with their forecasts: `python -m tests.saved.make`.

Run it once for each new format, in the environment of `.ci/run`. With pyarrow installed, pandas
would write names that cannot be read without it. The files of a released format never change.
"""

import json
import os
from pathlib import Path

import pandas as pd
from darts.utils.likelihood_models.torch import QuantileRegression

from tests.helpers import (
    NAMES,
    H,
    config_fields,
    ensemble,
    forecaster,
    frame,
    model,
    panel,
    series,
    tiny,
)
from ts_plugins.darts.files.formats import FORMAT_VERSION
from ts_plugins.fitting import portfolio
from ts_plugins.sktime import AutoEnsembleForecaster

FOLDER = Path(__file__).resolve().parent
OPTIONS = {"cycle_length": 5, "mode_select": "random", "modes": 2, "d_model": 4}


def forecast_darts(fitted):
    return fitted.predict(H, predict_likelihood_parameters=True).values().tolist()


def forecast_sktime(fitted):
    return fitted.predict([1, 2]).to_numpy().tolist()


if __name__ == "__main__":
    folder, forecasts = FOLDER / f"format{FORMAT_VERSION}", {}
    folder.mkdir()
    os.chdir(folder.anchor)  # Darts stores the working directory.
    y = (100 * series(30)).with_static_covariates(pd.DataFrame({"shop": ["north"]}))
    for name in NAMES:
        options = {key: value for key, value in OPTIONS.items() if key in config_fields(name)}
        darts = model(name, likelihood=QuantileRegression([0.1, 0.5, 0.9]), **options)
        darts.fit(y, series(30, "p"), series(40, "u")).save(folder / f"{name}.pt")
        sktime = forecaster(name, **options).fit(panel([frame(20), frame(24, seed=1)]))
        sktime.save(folder / name)
        forecasts[name] = {"darts": forecast_darts(darts), "sktime": forecast_sktime(sktime)}
    portfolio.PORTFOLIO = [portfolio.Recipe(name, tiny(name)) for name in NAMES[:2]]
    darts = ensemble(likelihood=QuantileRegression([0.1, 0.5, 0.9]))
    darts.fit(y, series(30, "p"), series(40, "u")).save(folder / "AutoEnsemble.pkl")
    sktime = AutoEnsembleForecaster(n_members=2, n_epochs=1, random_state=0, verbose=False)
    sktime.fit(panel([frame(20), frame(24, seed=1)]), fh=[1, 2]).save(folder / "AutoEnsemble")
    forecasts["AutoEnsemble"] = {"darts": forecast_darts(darts), "sktime": forecast_sktime(sktime)}
    (folder / "forecasts.json").write_text(json.dumps(forecasts) + "\n")
