"""Forecasts of any length, with any number of sample paths."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ._windows import Windows

# (outputs (paths B, H, C, P), the chunk's number, the paths' numbers) -> values (paths B, H, C)
Draw = Callable[[Tensor, int, range], Tensor]


def _tile(x: Tensor, times: int) -> Tensor:
    return x.expand(times, *x.shape).flatten(0, 1)


@dataclass(frozen=True)
class RollOut:
    """Forecast a chunk, keep `roll_size` steps, append them to the context and repeat."""

    outputs: Callable[[Windows], Tensor]  # one chunk's (B, H, C, P)
    draw: Draw
    horizon: int
    steps: int
    roll_size: int
    paths: int
    capacity: int  # how many windows `outputs` may be given at once
    stochastic: bool = False  # whether `outputs` is random, so that paths cannot share any

    def __call__(self, w: Windows) -> Tensor:
        """(paths, B, steps, columns)."""
        B = len(w.past_target)
        shared = None if self.stochastic else self.outputs(self._chunk(w, w.past_target, 0))
        groups, size = [], max(self.capacity // B, 1)
        for first in range(0, self.paths, size):
            group = range(first, min(first + size, self.paths))
            groups.append(self._roll(w, group, shared).unflatten(0, (len(group), B)))
        return torch.cat(groups)

    def _roll(self, w: Windows, group: range, shared: Tensor | None) -> Tensor:
        """(paths B, steps, columns) for one group of paths."""
        w = w.map(partial(_tile, times=len(group))) if len(group) > 1 else w
        if shared is None:
            first = self.outputs(self._chunk(w, w.past_target, 0))
        else:
            first = _tile(shared, len(group))
        values = self.draw(first, 0, group)
        if self.steps <= self.roll_size:
            return values[:, : self.steps]

        n, L = self.steps, w.past_target.shape[1]
        # Darts asks for covariates only as far as a chunk that ends at step n needs them.
        has_covariates = w.past_covariates is not None or w.future_covariates is not None
        last_start = max(n - self.horizon, 0) if has_covariates else n
        history = torch.nn.functional.pad(w.past_target, (0, 0, 0, n))
        chunk = done = 0
        while done < n:
            start = min(done, last_start)
            if chunk:
                outputs = self.outputs(self._chunk(w, history[:, start : start + L], start))
                values = self.draw(outputs, chunk, group)
            stop = n if start == last_start else min(start + self.roll_size, n)
            history[:, L + done : L + stop] = values[:, done - start : stop - start]
            chunk, done = chunk + 1, stop
        return history[:, L:]

    def _chunk(self, w: Windows, context: Tensor, start: int) -> Windows:
        """The one-chunk windows whose origin is `start` steps after that of `w`."""
        past, future, stop = w.past_covariates, w.future_covariates, start + context.shape[1]
        return w._replace(
            past_target=context,
            past_covariates=None if past is None else past[:, start:stop],
            future_covariates=None if future is None else future[:, start : stop + self.horizon],
            phase=None if w.phase is None else w.phase + start,
        )
