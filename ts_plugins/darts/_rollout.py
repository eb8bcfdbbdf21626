"""Forecasts of any length, with any number of sample paths."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..engine import Windows

# (outputs (paths B, H, C, P), the chunk's number, the paths' numbers) -> values (paths B, H, C)
Draw = Callable[[Tensor, int, range], Tensor]


def _tile(x: Tensor, times: int) -> Tensor:
    return x.expand(times, *x.shape).flatten(0, 1)


def _chunk(w: Windows, history: Tensor, start: int, L: int, H: int) -> Windows:
    """The one-chunk windows whose origin is `start` steps after that of `w`."""
    past, future = w.past_covariates, w.future_covariates
    return w._replace(
        past_target=history[:, start : start + L],
        past_covariates=None if past is None else past[:, start : start + L],
        future_covariates=None if future is None else future[:, start : start + L + H],
        phase=None if w.phase is None else w.phase + start,
    )


def roll_out(
    module: Any,
    w: Windows,
    n: int,
    roll_size: int,
    paths: int,
    batch_size: int,
    draw: Draw,
    stochastic: bool = False,
) -> Tensor:
    """(paths, B, n, C): forecast a chunk, keep `roll_size` steps, append them and repeat.

    Unless the network itself is `stochastic`, all paths share their first chunk's outputs.
    """
    B, L, H = len(w.past_target), module.input_chunk_length, module.output_chunk_length
    # Darts asks for covariates only as far as a chunk that ends at step n needs them.
    has_covariates = w.past_covariates is not None or w.future_covariates is not None
    last_start = max(n - H, 0) if has_covariates or module.output_chunk_shift else n
    shared = None if stochastic else module.outputs(_chunk(w, w.past_target, 0, L, H))

    groups, size = [], max(batch_size // B, 1)
    for first in range(0, paths, size):
        group = range(first, min(first + size, paths))
        tiled = w.map(partial(_tile, times=len(group))) if len(group) > 1 else w
        kept: list[Tensor] = []
        done = 0
        while done < n:
            start = min(done, last_start)
            if kept or shared is None:
                history = torch.cat([tiled.past_target, *kept], 1)
                output = module.outputs(_chunk(tiled, history, start, L, H))
            else:
                output = _tile(shared, len(group))
            stop = n if start == last_start else min(start + roll_size, n)
            kept.append(draw(output, len(kept), group)[:, done - start : stop - start])
            done = stop
        groups.append(torch.cat(kept, 1).unflatten(0, (len(group), B)))
    return torch.cat(groups)
