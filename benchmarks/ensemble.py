"""Forecasting beside Chronos-2, and training an ensemble's members side by side."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from darts.datasets import ETTh1Dataset, TaxiNewYorkDataset
from darts.models import Chronos2Model

from ts_plugins.darts import AutoEnsembleModel

from .common import Page, build, command_line, seconds

L, H, WINDOWS = 512, 48, 300
TRAINER = {"devices": 1, "enable_progress_bar": False}


def forecasting(names: list[str]) -> pd.DataFrame:
    """One call for many windows of one column."""
    y = ETTh1Dataset().load()["OT"].astype(np.float32)
    windows = [y[i : i + L] for i in range(2000, 2000 + WINDOWS)]
    models: dict[str, Any] = {name: build(name, L, H, n_epochs=0) for name in names}
    models["AutoEnsemble"] = AutoEnsembleModel(
        H, input_chunk_length=L, n_epochs=1, random_state=0, pl_trainer_kwargs=TRAINER
    )
    models["Chronos-2"] = Chronos2Model(L, H, pl_trainer_kwargs=TRAINER)
    times = {
        name: seconds(partial(model.fit(y[:2000]).predict, H, windows), 5)
        for name, model in models.items()
    }
    table = pd.DataFrame({"ms": 1000 * pd.Series(times)}).rename_axis("model")
    return table.assign(**{"times faster": table["ms"]["Chronos-2"] / table["ms"]})


def side_by_side() -> pd.DataFrame:
    """Two members. joblib keeps its workers, so only the first fit waits for them to start."""
    y = TaxiNewYorkDataset().load()

    def fit(n_jobs: int) -> float:
        model = AutoEnsembleModel(H, n_members=2, n_jobs=n_jobs, random_state=0)
        return seconds(partial(model.fit, y, verbose=False))

    times = pd.Series({"in turn": fit(1), "two new workers": fit(2), "two warm workers": fit(2)})
    return pd.DataFrame({"seconds": times, "times faster": times["in turn"] / times})


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    page = Page("ensemble", options.results)
    page.show(f"{WINDOWS} forecasts at L {L}, H {H}", forecasting(options.models), 0)
    page.show("Two members on the taxi counts", side_by_side().rename_axis("fit"), 2)
