"""Forecasts of any length."""

from collections.abc import Callable

import torch
from torch import Tensor

from ._windows import Windows


def one_chunk(w: Windows, context: Tensor, start: int, horizon: int) -> Windows:
    """The one-chunk windows whose origin is `start` steps after that of `w`."""
    past, future, stop = w.past_covariates, w.future_covariates, start + context.shape[1]
    return w._replace(
        past_target=context,
        past_covariates=None if past is None else past[:, start:stop],
        future_covariates=None if future is None else future[:, start : stop + horizon],
        phase=None if w.phase is None else w.phase + start,
        dates=None if w.dates is None else w.dates[:, start : stop + horizon],
    )


def roll_out(
    forecast: Callable[[Windows, int], Tensor], first: Tensor, w: Windows, n: int, roll_size: int
) -> Tensor:
    """Keep `roll_size` steps of a chunk, append them to the context, forecast and repeat.

    `forecast` gives a chunk's (B, H, C, K) numbers, of which the first is the value to append.
    It is told how many steps after that of `w` its origin is. The `first` chunk is given. The
    result is the (B, n, C, K) numbers that were kept.
    """
    chunk, horizon, L = first, first.shape[1], w.past_target.shape[1]
    # Darts asks for covariates only as far as a chunk that ends at step n needs them.
    has_covariates = any(x is not None for x in (w.past_covariates, w.future_covariates, w.dates))
    last_start = max(n - horizon, 0) if has_covariates else n
    history, kept, done = torch.nn.functional.pad(w.past_target, (0, 0, 0, n)), [], 0
    while done < n:
        start = min(done, last_start)
        if done:
            chunk = forecast(one_chunk(w, history[:, start : start + L], start, horizon), start)
        stop = n if start == last_start else min(start + roll_size, n)
        kept.append(chunk[:, done - start : stop - start])
        history[:, L + done : L + stop], done = kept[-1][..., 0], stop
    return torch.cat(kept, 1)
