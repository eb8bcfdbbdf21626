"""How the errors of several series move together, as loadings on a few shocks that they share."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..networks.layers.normalisation import observed_moments, reciprocal

MOST_SHOCKS = 8
# The errors of this many of the newest rows are compared.
_ROWS = 256
# They are those of a linear forecast from this many steps back and from each season, which is
# solved on this many columns.
_NEAR_LAGS, _SOLVED_COLUMNS = 8, 64
# Errors are cut off at this many deviations, so that a few cannot set their correlation.
_CUT = 4


def _standard(x: Tensor) -> Tensor:
    mean, deviation = observed_moments(x)
    return ((x - mean) * reciprocal(deviation)).clamp(-_CUT, _CUT)


def _errors(y: Tensor, seasons: Sequence[float]) -> Tensor:
    """(rows, M): what one linear forecast of all the (T, M) columns misses, with zeros for gaps."""
    lags = {*range(1, _NEAR_LAGS + 1), *(round(m) + k for m in seasons for k in (0, 1))}
    lags = {lag for lag in lags if lag <= len(y) // 3}
    y, reach = _standard(y), max(lags)
    truth = y[reach:][-_ROWS:]
    earlier = [y[: len(y) - lag][-len(truth) :].nan_to_num() for lag in sorted(lags)]
    some = slice(None, None, -(-y.shape[1] // _SOLVED_COLUMNS))
    seen = truth[:, some].isfinite()
    x = torch.stack([each[:, some][seen] for each in earlier], 1)
    weights = torch.linalg.solve(x.T @ x + torch.eye(len(lags)), x.T @ truth[:, some][seen])
    errors = truth - sum(weight * each for weight, each in zip(weights, earlier, strict=True))
    return _standard(errors).nan_to_num()


def loadings_of(series: Sequence[np.ndarray], seasons: Sequence[float]) -> Tensor:
    """(M, MOST_SHOCKS), of all the M columns of some (T, C) series that end together.

    These are the probabilistic principal components of their errors (Tipping and Bishop, 1999),
    as far as they exceed what independent columns reach by chance (Marchenko and Pastur, 1967).
    """
    T = min(max(map(len, series)), _ROWS + round(max(seasons, default=0)) + _NEAR_LAGS)
    y = np.full((T, len(series), series[0].shape[1]), np.nan)
    for i, values in enumerate(series):
        y[-len(values) :, i] = values[-T:]
    if T <= _NEAR_LAGS:
        return torch.zeros(y[0].size, MOST_SHOCKS)
    errors = _errors(torch.from_numpy(y).flatten(1).nan_to_num(*[torch.nan] * 3), seasons)
    errors = errors * reciprocal(errors.norm(dim=0))
    rows, columns = len(errors), int(errors.any(0).sum())
    _, sizes, axes = torch.linalg.svd(errors, full_matrices=False)
    variances = sizes[: min(MOST_SHOCKS, max(columns - 1, 0))] ** 2
    variances = variances[variances > (1 + (columns / rows) ** 0.5) ** 2]
    own = (columns - variances.sum()) / max(columns - len(variances), 1)
    loadings = axes[: len(variances)].T * (variances - own).clamp(min=0).sqrt()
    return torch.nn.functional.pad(loadings, (0, MOST_SHOCKS - len(variances))).float()


def with_shared_shocks(scores: Tensor, loadings: Tensor, seeds: Tensor) -> Tensor:
    """Independent normal `scores` (B, h, C, S), correlated by (B, C, K) `loadings`.

    Windows with the same one of the (B,) `seeds` get the same shocks, in whichever batch they are.
    """
    distinct, owners = seeds.unique(return_inverse=True)
    size = scores.shape[1], loadings.shape[-1], scores.shape[-1]
    scores = scores * (1 - loadings.square().sum(-1)).clamp(min=0).sqrt()[:, None, :, None]
    for number, seed in enumerate(distinct.tolist()):
        shocks = torch.randn(size, generator=torch.Generator().manual_seed(seed)).to(scores)
        scores[owners == number] += loadings[owners == number].unsqueeze(1) @ shocks
    return scores
