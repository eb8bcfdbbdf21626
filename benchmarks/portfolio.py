"""Which models belong in the ensemble: equal blends of them, on the tasks' validation rows."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import gmean

from .common import Page, now
from .field import ours, score
from .tasks import TASKS, Task
from .trials import trial_options


def forecasts_of(name: str, seed: int, task: Task) -> dict[str, np.ndarray]:
    """One model's deciles at each origin, and the seconds of its fit."""
    start, forecast, fitted = now(), ours(name, {"random_state": seed}, task), now()
    deciles = np.stack([forecast(origin) for origin in task.origins])
    return {"deciles": deciles, "seconds": np.array(fitted - start)}


def main() -> None:
    parser = trial_options(__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    options, rows = parser.parse_args(), []
    (folder := options.results / "portfolio").mkdir(exist_ok=True)
    for key in options.tasks:
        task, runs = TASKS[key](options.folder).without_test_rows(), {}
        for name in options.models:
            if not (path := folder / f"{key}_{name}_{options.seed}.npz").exists():
                np.savez(path, **forecasts_of(name, options.seed, task))
            runs[name] = dict(np.load(path))
        for size in range(1, len(runs) + 1):
            for names in combinations(runs, size):
                deciles, seconds = (np.stack([runs[n][x] for n in names]) for x in runs[names[0]])
                row = {"members": " + ".join(names), "task": key, "seconds": seconds.sum()}
                rows.append(row | score(task, deciles.mean(0)))
    table = pd.DataFrame(rows).pivot_table(index="members", columns="task")
    ratios = {x: gmean(table[x] / table[x].loc[options.models[0]], axis=1) for x in ("MASE", "SQL")}
    summary = pd.DataFrame(ratios | {"longest fit": table["seconds"].max(axis=1)})
    page = Page("portfolio", options.results)
    page.show(f"Errors over {options.models[0]}'s, on validation rows", summary.sort_values("SQL"))
    page.show("SQL", table["SQL"])


if __name__ == "__main__":
    main()
