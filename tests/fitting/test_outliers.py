"""The usual range of a history."""

import numpy as np
import pytest

from ts_plugins.fitting.outliers import outliers_among, usual_values


@pytest.mark.parametrize("most", [0, 1, 4])
@pytest.mark.parametrize("seed", range(3))
def test_the_span_leaves_out_the_extremes_before_each_origin(seed, most):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((500, 2)) < 0.1, np.nan, rng.standard_cauchy((500, 2)).round(1))
    values[0] = 1
    origins = np.unique(rng.integers(1, 501, 40))
    spans = usual_values(values, origins, most).span
    for origin, span in zip(origins, spans, strict=True):
        for column, actual in zip(values[:origin].T, span, strict=True):
            ordered = np.sort(column[~np.isnan(column)])
            skipped = min(outliers_among(len(ordered)), most)
            assert actual == ordered[-1 - skipped] - ordered[skipped]


def test_only_a_history_with_a_wild_value_has_bounds():
    values = np.sin(np.arange(100.0))[:, None]
    values[60] = 9
    assert usual_values(values, np.array([60])).bounds is None
    (low, high), *_ = usual_values(values, np.array([61])).bounds[..., 0]
    assert -9 < low < -1 < 1 < high < 9
    assert usual_values(values, np.array([61]), most=0).bounds is None
