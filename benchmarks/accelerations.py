"""Each acceleration, on and off: the time of a whole fit or backtest without it, over that with."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from unittest import mock

import pandas as pd

from ts_plugins.darts.training import steps
from ts_plugins.networks.layers import routes

from .common import Page, backtest, build, command_line, least, seconds
from .speed import data

L = H = 96
Switch = Callable[[], AbstractContextManager]
NO_REPLAY: Switch = partial(mock.patch.object, steps, "may_replay", return_value=False)
NO_CONVOLUTIONS: Switch = partial(mock.patch.object, routes, "_LEAST_CONVOLUTION", float("inf"))


def gain(work: Callable[[], object], off: Switch) -> float:
    """The work's time with the switch off, over its time as it is."""

    def time(switch: Switch) -> float:
        with switch():
            return seconds(work)

    with_it, without = least([nullcontext, off], time, patience=10)
    return without / with_it


def measure(name: str) -> dict[str, float]:
    """At the default size, on ETTh1."""
    y = data(name)[:2500]
    fit = partial(build, name, L, H, n_epochs=1)
    model = fit().fit(y)
    fast, plain = least(
        [True, False], lambda on: seconds(lambda: fit(fast_path=on).fit(y)), patience=10
    )
    return {
        "fit: the whole fast path": plain / fast,
        "fit: replay": gain(lambda: fit().fit(y), NO_REPLAY),
        "backtest: products as convolutions": gain(
            lambda: backtest(model, y, 1000, H), NO_CONVOLUTIONS
        ),
    }


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    page = Page("accelerations", options.results)
    table = pd.DataFrame({name: measure(name) for name in options.models})
    page.show("Time without, over time with", table.rename_axis("acceleration"), digits=2)
