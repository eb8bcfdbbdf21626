"""What each way of restraining a network earns, on validation rows and on short series."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

from scipy.stats import gmean

from ts_plugins.darts.training import arranging
from ts_plugins.distributions import calibration
from ts_plugins.fitting import augmentation, plan

from . import field, short, trials
from .common import Cells, Page
from .tasks import TASKS

# Each gives the arguments and the patch that take one mechanism out.
VARIANTS: dict[str, tuple[dict[str, Any], Callable[[], AbstractContextManager]]] = {
    "all": ({}, nullcontext),
    "no averaging": ({"weight_averaging": 0.0}, nullcontext),
    "no synthetic series": ({}, partial(patch.object, plan, "_MOST_SYNTHETIC", 0.0)),
    "no mixing": ({}, partial(patch.object, augmentation, "mixed_and_drifting", lambda w, *_: w)),
    "no events": ({}, partial(patch.object, augmentation, "_EVENT_SHARE", 0.0)),
    "widths fully trusted": ({}, partial(patch.object, calibration, "HALF_TRUST", 0.0)),
    "Adam for SOAP": ({}, partial(patch.object, arranging, "suits_soap", lambda *_: False)),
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
