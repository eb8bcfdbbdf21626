"""Lightning's DDP, with two CPU processes."""

import os
import subprocess
import sys

import pytest
import torch

from tests.helpers import NAMES, ROOT, close


@pytest.mark.slow
def test_ranks_train_on_distinct_windows_agree_and_forecast_every_series(tmp_path):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "MASTER_ADDR": "127.0.0.1"}
    script = ROOT / "tests/darts/ddp_run.py"
    subprocess.run([sys.executable, script, tmp_path], check=True, env=environment, timeout=300)
    first, second = (torch.load(f"rank{rank}.pt", weights_only=False) for rank in (0, 1))
    for name in [*NAMES, "planned"]:
        ids, weights, levels = zip(first[name], second[name], strict=True)
        if name in NAMES:
            assert sorted(ids[0] + ids[1]) == list(range(5 * 64))
        close(*weights, 0)
        close(levels, [[0, 100, 200, 300, 400]] * 2, 1)
