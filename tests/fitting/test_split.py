"""One cutoff for each series serves the fit, the linear start and the ensemble."""

import numpy as np
import pytest
import torch
from darts import TimeSeries

from tests.helpers import frame
from ts_plugins.darts import PatchTSTModel
from ts_plugins.darts.interface import Query
from ts_plugins.darts.training.arranging import training_windows
from ts_plugins.fitting.windows import Split


def geometries():
    """Rows, context, horizon and shift. In the first two, three unlike shares once disagreed."""
    yield from [(200, 96, 96, 0), (36, 24, 18, 0), (2000, 96, 4, 0)]
    rng = np.random.default_rng(0)
    for _ in range(40):
        rows = int(10 ** rng.uniform(1.3, 3.3))
        yield rows, *(int(rows ** rng.uniform(0, 1.1)) for _ in "LH"), int(rng.choice([0, 0, 2]))


@pytest.mark.parametrize(("rows", "L", "H", "shift"), list(geometries()))
def test_the_first_stage_sees_no_row_that_is_scored(rows, L, H, shift):
    """Each value is its own row's number, so a window shows which rows it holds."""
    rng, series = np.random.default_rng(rows), []
    for length in (rows, max(rows // 3, 2)):
        y = frame(length, "a").assign(a=np.arange(length, dtype=float))
        y.iloc[1:] = y[1:].mask(rng.random((length - 1, 1)) < rng.choice([0, 0.2]))
        series.append(TimeSeries.from_dataframe(y))
    windows = training_windows(PatchTSTModel(L, H, shift), {"target": series}, 1, None).windows
    split, scored = Split.of(windows), Query.of_newest_rows(series, None, None, None).origins

    def rows_in(windows, number, part):
        ids = torch.from_numpy(windows.ids)
        values = getattr(windows.store.gather(ids[windows.store.series[ids] == number]), part)
        return set(values[~values.isnan()].tolist())

    for number, origins in enumerate(scored):
        seen = set.union(
            *(rows_in(split.older, number, x) for x in ("past_target", "future_target"))
        )
        assert max(seen, default=-1) < min(origins, default=np.inf)
        assert rows_in(split.newest, number, "future_target") <= set(origins)
    assert len(scored[0]) >= rows // 8
