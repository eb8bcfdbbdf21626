"""What each way of restraining a network earns, on validation rows and on short series."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

from scipy.stats import gmean

from ts_plugins.fitting import holdout, intervals
from ts_plugins.networks import Surround, _surround

from . import field, short, trials
from .common import Cells, Page
from .tasks import TASKS

# Each gives the arguments and the patch that take one mechanism out.
VARIANTS: dict[str, tuple[dict[str, Any], Callable[[], AbstractContextManager]]] = {
    "all": ({}, nullcontext),
    "no gain": ({}, partial(patch.object, _surround, "_START_GAIN", 1.0)),
    "no pace": ({}, partial(patch.object, _surround, "_PACE_WITH_HEAD", 1.0)),
    "no dropping": ({}, partial(patch.object, _surround, "_DROP_ARCHITECTURE", 0.0)),
    "no averaging": ({"weight_averaging": 0.0}, nullcontext),
    "no shrinking": ({}, partial(patch.object, Surround, "shrink", lambda *_: None)),
    "shrinking by size alone": ({}, partial(patch.object, holdout, "expit", lambda _: 0.0)),
    "widths fully trusted": ({}, partial(patch.object, intervals, "_DOUBT", 0.0)),
}
FIELD = "m3_quarterly", "livestock", "utility"


def main() -> None:
    options = trials.trial_options(__doc__).parse_args()
    cells = Cells(options.results / "restraints.csv", ["model", "variant"])
    tasks = {key: TASKS[key](options.folder).without_test_rows() for key in FIELD}
    for name in options.models:
        for variant, (arguments, patched) in VARIANTS.items():
            with patched():
                fit = partial(field.ours, name, arguments)
                losses = {key: field.run(task, fit)["SQL"] for key, task in tasks.items()}
                scarce = short.scores(name, arguments, options.folder, seed=1, count=3)
            row = {**losses, "field": gmean(list(losses.values())), "short": scarce["all"]}
            cells.add({"model": name, "variant": variant, **row, "coverage": scarce["coverage"]})
    Page("restraints", options.results).show("Quantile loss", cells.read().set_index("model"))


if __name__ == "__main__":
    main()
