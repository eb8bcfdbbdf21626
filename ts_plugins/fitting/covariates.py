"""The covariates' statistics: which are read against their own series, and in what units."""

import torch
from torch import Tensor

from ..networks import Normaliser
from ..networks.layers.normalisation import Relative, observed_moments, reciprocal
from ..networks.layers.wild_values import wild_values

# A covariate whose values lie within this many rounding errors is constant.
_ROUNDING_ERRORS = 8
# One is read as relative if it is positive in this share of its rows, and if its logarithm differs
# between series by at least this share of its deviation within them.
_POSITIVE, _BETWEEN = 0.9, 0.5


def _rounding(x: Tensor) -> float:
    return _ROUNDING_ERRORS * torch.finfo(x.dtype).eps


def _unrounded(rows: Tensor, size: Tensor | None = None) -> Tensor:
    """(rows, K) covariates, in which values that differ from the median by rounding equal it."""
    median = rows.nanmedian(0).values
    rounding = _rounding(rows) * (median.abs() if size is None else size)
    return torch.where((rows - median).abs() <= rounding, median, rows)


def _without_wild_values(rows: Tensor, targets: Tensor | None) -> Tensor:
    """(rows, K) covariates with gaps for the wild values that the (rows, C) targets ignored."""
    distances = (rows - rows.nanmedian(0).values).abs()
    # A flag that is seldom set is as far from its median as it usually is when it leaves it.
    usual = distances.masked_fill(distances == 0, torch.nan).nanmedian(0).values.nan_to_num()
    if targets is not None:
        mean, deviation = observed_moments(targets)
        targets = ((targets - mean) * reciprocal(deviation)).nan_to_num()[None]
    # The last row is no origin, so a wild value there must not count as a lasting change.
    wild = wild_values(rows[None], usual, (), targets, ends=False)
    return rows.masked_fill(wild[0], torch.nan)


def _usual(rows: Tensor, series: Tensor) -> Tensor:
    """(rows, K): the mean logarithm of the positive values in each row's series."""
    logarithms = rows.where(rows > 0, torch.nan).double().log()
    both = torch.stack([logarithms.nan_to_num(), logarithms.isfinite()], 1)
    totals = both.new_zeros(int(series[-1]) + 1, *both.shape[1:]).index_add_(0, series, both)
    return (totals[:, 0] / totals[:, 1])[series].to(rows.dtype)


def _choose_relative(relative: Relative, rows: Tensor, usual: Tensor) -> None:
    within = (rows.where(rows > 0, torch.nan).log() - usual).square().nanmean(0).sqrt()
    between = observed_moments(usual)[1][0]
    positive = (rows > 0).sum(0) / rows.isfinite().sum(0)
    columns = (positive >= _POSITIVE) & (between > _BETWEEN * within + _rounding(rows))
    if columns.any():
        relative.set(columns=columns, had_zeros=positive < 1)


def set_covariate_statistics(
    normaliser: Normaliser, rows: dict[str, Tensor], series: Tensor | None, first: bool
) -> None:
    """Give each covariate that has not yet varied its statistics, and widen the others' ranges.

    `series` numbers the series of each row, where that is known.
    """
    for role in rows.keys() - {"target"}:
        x, units, size = rows[role], getattr(normaliser, role), None
        targets = rows["target"] if len(x) == len(rows["target"]) else None
        if role != "static" and series is not None:
            usual = _usual(x, series)
            if first:
                _choose_relative(units.relative, x, usual)
            if (columns := units.relative.columns) is not None:
                size = torch.where(
                    columns, 1 + usual.nan_to_num().abs().amax(0), x.nanmedian(0)[0].abs()
                )
                x = units.relative(x.where((x > 0) | ~columns, torch.nan), usual)
                if role == "future":
                    normaliser.usual.initialise(usual.where(columns, 0))
        elif units.relative.columns is not None:
            continue  # Windows alone do not show their series' usual values.
        units.initialise(_without_wild_values(_unrounded(x, size), targets))
