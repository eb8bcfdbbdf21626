"""The training statistics, which take raw values to the network's units."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..engine import WindowStore
from ..networks import Surround
from ..networks.layers.normalisation import moments
from .windows import Sample

# The typical deviation of a window is taken over about this many of them.
_TYPICAL_WINDOWS = 512
# A series covers about this many of its deviations.
_DEVIATIONS_A_RANGE = 4


class Observations(NamedTuple):
    """What the statistics are learned from."""

    rows: dict[str, Tensor]  # (rows, columns) of "target", "past", "future" and "static"
    ranges: Tensor  # (series, C), the range that each series covers

    @classmethod
    def of_store(cls, store: WindowStore, rows: dict[str, Tensor]) -> Self:
        """Those of whole series."""
        series = store.series.unsqueeze(1).expand_as(store.span)
        return cls(rows, torch.zeros_like(store.span).scatter_reduce(0, series, store.span, "amax"))

    @classmethod
    def of_sample(cls, sample: Sample) -> Self:
        """Those of windows whose series are unknown."""
        w = sample.windows
        roles = {
            "target": sample.joined(),
            "past": w.past_covariates,
            "future": w.future_covariates,
            "static": w.static_covariates,
        }
        rows = {role: x.flatten(0, 1) for role, x in roles.items() if x is not None}
        return cls(rows, _DEVIATIONS_A_RANGE * moments(rows["target"])[1].unsqueeze(0))


def set_statistics(network: Surround, observations: Observations, sample: Sample) -> None:
    """Give each column that has not yet varied its statistics."""
    settled = network.target.deviation > 0
    for role, values in observations.rows.items():
        getattr(network, role).calibrate(values)
    windows, ranges = sample.joined(), observations.ranges
    typical = moments(windows[:: 1 + len(windows) // _TYPICAL_WINDOWS])[1].square().mean(0).sqrt()
    least = torch.where(ranges > 0, ranges, torch.inf).amin(0).nan_to_num(posinf=0)
    for buffer, value in ((network.typical_deviation, typical), (network.least_range, least)):
        buffer.copy_(torch.where(settled, buffer, value))
