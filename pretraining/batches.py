"""Fresh synthetic series, as batches that are forecast from the end of every token."""

import pickle
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ts_plugins.fitting.synthetic import synthetic_series
from ts_plugins.networks.pretrained.lags import MOST_TOKENS, Lags, at, stride_for

# The seasons of common calendars, with the share of the batches that each gets. None is random.
CALENDARS = {
    (): 0.11,
    (4,): 0.07,
    (12,): 0.18,
    (52.18,): 0.07,
    (5, 260, 260.89): 0.02,
    (7, 364, 365.25): 0.15,
    (24, 168): 0.22,
    (48, 336): 0.08,
    (96, 672): 0.02,
    (288, 2016): 0.005,
    None: 0.075,
}
LONGEST_CONTEXT, LONGEST_HORIZON = 3000, 2000
STEPS_AN_ORIGIN = 10
# A training step learns from this many batches, each with its own seasons.
BATCHES = 2


class Batch(NamedTuple):
    """B series with the same seasons, and h steps to forecast from each of their O origins."""

    y: Tensor  # (B, L)
    lags: Lags
    leads: Tensor  # (O, h)
    effect: Tensor | None  # (B, L + H), a rough estimate, as a fit would make it
    truth: Tensor  # (B, O, h)

    def to(self, device: torch.device) -> Batch:
        return Batch(*(x if x is None else x.to(device) for x in self))


def _scale(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _seasons(rng: np.random.Generator) -> tuple[float, ...]:
    seasons = list(CALENDARS)[rng.choice(len(CALENDARS), p=list(CALENDARS.values()))]
    if seasons is not None:
        return seasons
    main = round(_scale(rng, 2, 200))
    second = main * rng.choice([rng.integers(2, 13), rng.uniform(1.3, 9)])
    return (main, round(second)) if rng.random() < 0.4 else (main,)


def _with_gaps(rng: np.random.Generator, y: np.ndarray, stride: int) -> np.ndarray:
    """Some series start late, lose a stretch, or lose single steps."""
    time, (count, steps) = np.arange(y.shape[1]), y.shape

    def draw() -> np.ndarray:
        return rng.random((count, 1))

    start, length = draw() * steps, (8 * stride) ** draw()
    gaps = (time < draw() * stride) | ((time >= start) & (time < start + length) & (draw() < 0.12))
    gaps |= (rng.random(y.shape, np.float32) < 0.5 * draw() ** 3) & (draw() < 0.08)
    return np.where(gaps, np.float32("nan"), y)


def batch(rng: np.random.Generator, tokens: int) -> Batch:
    """A batch of about this many tokens."""
    seasons = _seasons(rng)
    period = round(seasons[0]) if seasons else 1
    stride = stride_for(period)
    usual = 14 if period in (4, 12) else 60 if len(seasons) == 3 else 36
    T = int(np.clip(usual * np.exp(0.8 * rng.normal()), 3, MOST_TOKENS))
    L = T * stride
    if T == MOST_TOKENS and rng.random() < 0.8:  # Copies reach further back than the trunk does.
        L = round(rng.uniform(L, min(max(4.5 * max(seasons, default=1), 1.5 * L), LONGEST_CONTEXT)))
    season = max(min(period, 2 * stride) if len(seasons) < 2 else period, 6)
    H = round(season * (_scale(rng, 1, 5) if rng.random() < 0.9 else _scale(rng, 5, 100)))
    H = min(H, LONGEST_HORIZON, 6 * L)

    count, covariates = max(min(tokens // T, 150 * tokens // (L + H)), 1), rng.random() < 0.15
    values, effect = synthetic_series(rng, count, L + H, seasons, covariates)
    centre, size = values[:, :L].mean(1, keepdims=True), values[:, :L].std(1, keepdims=True) + 1e-6
    values, estimate = (values - centre) / size, None
    if covariates:
        wrong = np.exp(rng.normal(size=(count, 1)) * rng.uniform(0, 0.5, (count, 1)))
        noisy = 1 + rng.normal(size=effect.shape) * rng.uniform(0, 0.6, (count, 1)) ** 2
        estimate = torch.from_numpy(effect / size * wrong * noisy).float()

    # A short history does not show its longer seasons, and those of others are not always found.
    known = [x for x in seasons if x <= L][: 3 if rng.random() < 0.9 else rng.integers(2)]
    lags = Lags(L, known)
    leads = torch.from_numpy(H * rng.random((len(lags.ends), STEPS_AN_ORIGIN)) ** 1.4).long()
    truth = at(torch.from_numpy(values), lags.ends.unsqueeze(1) + leads)
    y = torch.from_numpy(_with_gaps(rng, values[:, :L], stride))
    return Batch(y, lags, leads, estimate, truth)


def _of_step(seed: list[int], tokens: int, step: int) -> bytes:
    """Pickled, since a worker would hand each tensor over in shared memory of its own."""
    rng = np.random.default_rng([*seed, step])
    return pickle.dumps([batch(rng, tokens) for _ in range(BATCHES)])


def stream(seed: list[int], steps: range, tokens: int, workers: int) -> Iterator[list[Batch]]:
    """The batches of each step. They depend on its number, not on the workers or on a restart."""
    make = partial(_of_step, seed, tokens)
    loader = DataLoader(steps, batch_size=None, num_workers=workers, collate_fn=make)
    return map(pickle.loads, loader)
