"""Any quantile, at any step, from the few that a model was trained on."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from ..darts.interface import InferenceWindows, NetworkModel, Predictor

# The spread beyond the chunk comes from this many sample paths, always the same ones.
_PATHS, _SEED = 128, 0


def trained_levels(quantiles: Sequence[float]) -> list[float]:
    """The levels with their mirror images and the median, as Darts requires."""
    levels = sorted({0.5, *(round(float(x), 10) for q in quantiles for x in (q, 1 - q))})
    if len(levels) == 1:
        raise ValueError("`quantiles` needs a level other than 0.5, such as (0.1, 0.5, 0.9).")
    return levels


def _mixing(levels: Sequence[float], wanted: Sequence[float] | np.ndarray) -> np.ndarray:
    """(levels, wanted): lines between the levels' normal scores, continued at both ends."""
    scores, wanted = ndtri(levels), ndtri(wanted)
    left = np.clip(np.searchsorted(scores, wanted) - 1, 0, len(scores) - 2)
    share = (wanted - scores[left]) / np.diff(scores)[left]
    unit = np.eye(len(scores))
    return unit[:, left] * (1 - share) + unit[:, left + 1] * share


def point_forecast(model: NetworkModel, windows: InferenceWindows, n: int) -> np.ndarray:
    """(N, n, C). A quantile model's is its median, which also feeds the later chunks."""
    return Predictor(model).paths(
        windows, n, lambda output, *_: output[..., output.shape[-1] // 2]
    )[..., 0]


def quantile_forecast(
    model: NetworkModel, windows: InferenceWindows, n: int, alpha: Sequence[float]
) -> np.ndarray:
    """(N, n, C, alpha). Beyond the chunk, the spread is that of sample paths."""
    levels, H = model.likelihood.quantiles, model.output_chunk_length
    middle = len(levels) // 2
    known = Predictor(model).paths(windows, min(n, H), lambda output, *_: output.flatten(2))
    known = known.reshape(*known.shape[:2], -1, len(levels))
    median = known[..., middle, None]
    if n > H:

        def draw(output: Tensor, chunk: int, paths: range) -> Tensor:
            # A path keeps one level through a chunk. Series share these, so none affects another.
            strata = np.random.default_rng([_SEED, chunk]).permutation(_PATHS)[paths]
            mixing = torch.from_numpy(_mixing(levels, (strata + 0.5) / _PATHS)).to(output)
            output = output.unflatten(0, (len(paths), -1))
            centre = output[..., middle]
            offsets = torch.einsum("sbhcp,ps->sbhc", output - centre[..., None], mixing)
            return (centre + offsets).flatten(0, 1)

        later = np.quantile(
            Predictor(model).paths(windows, n, draw, _PATHS)[:, H:], levels, axis=-1
        )
        known = np.concatenate([known, np.moveaxis(later, 0, -1)], 1)
        median = point_forecast(model, windows, n)[..., None]
    return median + (known - known[..., middle, None]) @ _mixing(levels, alpha)
