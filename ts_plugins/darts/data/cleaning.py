"""Series without gaps or wild values, for models that cannot take either."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from darts import TimeSeries

from ...networks.layers.normalisation import bridge, observed_moments, reciprocal, running_change
from ...networks.layers.wild_values import LEAST_REACH, wild_values


def held(covariates: TimeSeries) -> TimeSeries:
    """Each gap takes the value before it, or at the start the first one."""
    values = covariates.values(copy=False)
    if not np.isnan(values).any():
        return covariates
    return covariates.with_values(pd.DataFrame(values).ffill().bfill().to_numpy())


def tamed(
    series: TimeSeries, covariates: Sequence[TimeSeries], seasons: Sequence[float]
) -> TimeSeries:
    """With straight lines across its gaps, and across the wild values that nothing explains."""
    y, known = torch.tensor(series.values(copy=False))[None], None
    if covariates:
        aligned = [each.to_dataframe(copy=False).reindex(series.time_index) for each in covariates]
        known = torch.from_numpy(np.hstack(aligned))[None]
        mean, deviation = observed_moments(known)
        known = ((known - mean) * reciprocal(deviation)).nan_to_num()
    unusable = y.isnan() | wild_values(y, LEAST_REACH * running_change(y)[:, -1:], seasons, known)
    if not unusable.any():
        return series
    return series.with_values(bridge(y.masked_fill(unusable, torch.nan))[0].numpy())
