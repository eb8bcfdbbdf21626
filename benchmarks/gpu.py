"""Check a GPU: the `gpu` tests, the speed table, and ETTh1 through both hosts.

Each cell is written to the folder as it comes. The command starts no cell after `--minutes`, and
goes on from there when it is given the same folder again.
"""

import os
import subprocess
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from darts.datasets import ETTh1Dataset
from sktime.split import ExpandingWindowSplitter

from . import speed
from .common import (
    GPU,
    OTHERS,
    Cells,
    Page,
    backtest,
    build,
    command_line,
    forecaster_class,
    machine,
    now,
    truth,
)

ROOT = Path(__file__).parent.parent
# The peers' ten epochs alone would take eight minutes. A smaller fit favours them, as our warm-up
# then weighs more.
FIT_SCALE = 0.2
L = H = 96
TRAINED, SCORED = 8640, 2880


def everyday(name: str, scale: float) -> dict[str, float]:
    """Default settings on ETTh1, in both hosts: a fit, then a backtest of the rows that follow."""
    trained, scored = round(TRAINED * scale) + L + H, round(SCORED * scale) + H
    series = ETTh1Dataset().load()[: trained + scored]
    actual, deviation = truth(series, trained, H), series[:trained].values().std(0)

    def in_darts() -> np.ndarray:
        return backtest(build(name, L, H).fit(series[:trained]), series, trained, H)

    def in_sktime() -> np.ndarray:
        y, cls = series.to_dataframe(), forecaster_class(name)
        forecaster = cls(L, H, random_state=0, verbose=False).fit(y[:trained])
        cv = ExpandingWindowSplitter(np.arange(1, H + 1), initial_window=1)
        table = forecaster.update_predict(y[trained - 1 :], cv, update_params=False)
        return np.stack([table[cutoff].dropna() for cutoff in table.columns.unique(0)])

    results = {}
    for host, run in (("Darts", in_darts), ("sktime", in_sktime)):
        start, forecasts = now(), run()
        results[f"{host} seconds"] = now() - start
        results[f"{host} MSE"] = np.mean(((forecasts - actual) / deviation) ** 2)
    return results


def run_tests(folder: Path, compiled: list[str]) -> bool:
    """Run the tests. Meanwhile other processes fill the compiler's cache for these models."""
    warm = "import sys; from benchmarks import speed; speed.compile_step(sys.argv[1])"
    compilers = [subprocess.Popen([sys.executable, "-c", warm, n], cwd=ROOT) for n in compiled]
    workers = max((os.cpu_count() or 1) - len(compiled), 1)
    with (folder / "tests.txt").open("w") as log:
        arguments = f"-m pytest tests/engine -q -m gpu -n {workers} --tb=short --durations 5"
        command = [sys.executable, *arguments.split()]
        passed = subprocess.run(command, cwd=ROOT, stdout=log, stderr=log).returncode == 0
    for compiler in compilers:
        compiler.wait()
    return passed


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--scale", type=float, default=1.0, help="a share, to try it on a CPU")
    options, start = parser.parse_args(), now()
    options.folder.mkdir(parents=True, exist_ok=True)
    (options.folder / "machine.txt").write_text(machine() + "\n")
    passed = options.folder / "tests_passed"
    if not passed.exists() and run_tests(options.folder, options.models if GPU else []):
        passed.touch()

    speed.PATIENCE = 1  # One round of anything slow.
    works: dict[str, Callable] = {"step": speed.step, "ETTh1": everyday, **speed.WORK}
    cells, missing = Cells(options.folder / "cells.csv", ["work", "model"]), []
    for work, measure in works.items():
        speed.MEASURED.clear()
        scale = options.scale * (FIT_SCALE if work == "fit" else 1)
        for name in options.models + (OTHERS if measure is everyday else []):
            if not cells.has(work=work, model=name):
                late = now() - start > 60 * options.minutes
                if late or not (figures := _attempt(partial(measure, name, scale))):
                    missing.append(f"{work} of {name}")
                else:
                    cells.add({"work": work, "model": name, "scale": scale, **figures})

    if "peer" in (table := cells.read()):
        ratios = table.assign(ratio=table["peer"] / table["ours"])
        Page("ratios", options.folder).show(
            "The peer's time over ours", ratios.pivot_table("ratio", "work", "model", sort=False)
        )
    if missing or not passed.exists():
        sys.exit(f"The tests {'passed' if passed.exists() else 'failed'}. Not measured: {missing}.")


def _attempt(measure: Callable[[], dict[str, float]]) -> dict[str, float] | None:
    """One failure must not cost the other cells their time on the device."""
    try:
        return measure()
    except Exception:
        traceback.print_exc()
        return None


if __name__ == "__main__":
    main()
