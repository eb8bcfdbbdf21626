"""Whole series: patterns, trends and noise, through a link, with covariates and events."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from ._draws import Draws
from ._patterns import days_of_a_week, holidays, repeated


class Synthetic(NamedTuple):
    """A batch of series, each (B, steps)."""

    values: np.ndarray
    effect: np.ndarray  # the part of the values that is due to covariates, such as promotions


def _seasonal(d: Draws, seasons: Sequence[float], calm: np.ndarray) -> np.ndarray:
    """The main pattern, of about unit size, whose amplitude and shape drift."""
    main, period = seasons[0], round(seasons[0])
    days = seasons[1] / main if len(seasons) > 1 else 0
    y = days_of_a_week(d, period, int(days)) if days in (5, 7) else repeated(d, main)
    swell = d.wandering(main * d.scale(1, 40)) * d.scale(0.03, 0.4) * d.chance(0.6)
    y = y * np.exp(calm * swell)
    for _ in range(2):
        drift = d.wandering(main * d.scale(1.5, 60)) * d.scale(0.02, 0.5) * d.chance(0.5)
        y = y + repeated(d, main) * drift * calm
    if len(seasons) > 1 and days not in (5, 7):
        slow = repeated(d, seasons[-1]) * d.scale(0.05, 2) * d.chance(0.7)
        y = y * np.exp(0.3 * d.normal() * slow.clip(-2, 2) * d.chance(0.4)) + slow
    if len(seasons) > 2:  # Steps are days, and a holiday is like the quietest day of the week.
        marks = holidays(d, seasons[-1], period) * d.chance(0.65)
        level = uniform_filter1d(y, period)
        dip = level - y + (minimum_filter1d(y, period) - level) * d.uniform(0.5, 1.5)
        y = y + marks * d.one_of((0.55, dip), (0.45, d.sign(0.6) * d.scale(0.7, 6)))
    return y


def _trend(d: Draws, period: float) -> np.ndarray:
    """A level whose changes from step to step are of about unit size."""
    n, drift = d.steps, d.sign(0.68) * np.abs(d.normal()) * d.chance(0.7)
    slope = d.wandering(d.scale(2, 300), heavy=0.3)
    _, began = d.spells(1 / d.scale(8, 500), np.ones(1))
    legs = np.take_along_axis(d.normal(n), began, 1)
    jumps = d.chance(d.scale(0.002, 0.05), n) * d.normal(n) * d.scale(3, 15)
    shocks = d.shocks(0.6)
    changes = d.one_of(
        (0.38, shocks + drift * d.scale(0.03, 1.2)),
        (0.27, slope * d.scale(0.1, 1) + drift * d.scale(0.1, 1.5) + shocks * d.scale(0.1, 1)),
        (0.13, (legs + drift) * d.scale(0.1, 1) + shocks * d.scale(0.02, 1)),
        (0.12, jumps + shocks * d.scale(0.02, 0.6)),
        (0.10, drift * d.scale(0.1, 1) + shocks * d.scale(0.001, 0.2)),
    )
    memory = max(period, 4) * d.scale(1, 30)
    return d.one_of((0.8, changes.cumsum(1)), (0.2, d.wandering(memory) * np.sqrt(memory / 2)))


def _seasonal_arma(d: Draws, period: float) -> np.ndarray:
    """Noise with a short memory, which in some series also comes back a season later."""
    step, season = d.delay(), d.delay(round(period))
    memory = np.exp(-1 / d.scale(0.1, 3 + period / 4)) * d.sign(0.92)
    radius, turn = d.uniform(0.4, 0.97) * d.chance(0.15), d.scale(0.1, 2.5)
    cycle = 1 - 2 * radius * np.cos(turn) * step + radius**2 * step**2
    carried = (1 - d.scale(0.02, 0.9)) * d.chance(0.35 * (period > 1))
    seasonal = (1 - carried * d.uniform(0, 0.9) * season) / (1 - carried * season)
    average = 1 + d.uniform(-0.6, 0.8) * d.chance(0.3) * step
    smooth = 1 - d.uniform(0.2, 0.85) * d.chance(0.45 if period >= 16 else 0.1) * step
    return d.filtered(average * seasonal / ((1 - memory * step) * cycle * smooth), heavy=0.4)


def _latent(d: Draws, seasons: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Series before their link, and the size of their noise."""
    period = seasons[0] if seasons else 1
    within_days = len(seasons) > 1 and period >= 16
    shape = np.zeros((d.count, d.steps), np.float32)
    calm = d.one_of((0.43, np.float32(1)), (0.55, d.scale(0.08, 1)), (0.02, d.scale(1e-4, 0.08)))
    if seasons:
        present = d.chance(0.93 if within_days else 0.75 if period < 50 else 0.6)
        shape = _seasonal(d, seasons, calm) * present
    noise = (
        d.scale(0.015, 0.6) if within_days else d.scale(0.07, 1.5 if period == 7 else 3)
    ) * calm**0.7

    # Factors like the weather, whose effect may depend on the time of day.
    y = shape.copy()
    for share in (0.7, 0.5, 0.3) if within_days else (0.4,):
        factor = d.wandering(d.scale(max(period / 6, 1.5), 12 * max(period, 3)), heavy=0.3)
        factor = np.where(d.chance(0.25), np.maximum(factor - d.uniform(), 0) * d.sign(), factor)
        if seasons:
            by_phase = d.uniform(0, 0.6) * shape + d.scale(0.05, 0.6) * repeated(d, period)
            factor = factor * (1 + by_phase * d.chance(0.7 if within_days else 0.2))
        size = calm * d.scale(0.03, 1) if within_days else noise * d.scale(0.3, 2)
        y += factor * size * d.chance(share)

    if within_days:
        pace = calm * d.scale(0.01, 0.6) / period**0.75
    else:
        rough = d.scale(0.02, 0.5) if seasons and period != 7 else d.scale(0.006, 0.5)
        steep = d.one_of((0.93, d.scale(0.4, 6)), (0.07, d.scale(6, 300)))
        pace = noise * d.one_of((0.6, rough), (0.4 if period != 7 else 0.15, steep))
    y += _trend(d, period) * pace * d.chance(0.88)
    cycle = np.sin(2 * np.pi * (d.time / d.scale(3, 200) + d.uniform())).astype(np.float32)
    y += cycle * noise * d.scale(0.5, 8) * d.chance(0.06)

    volatility = d.wandering(d.scale(3, 300)) * d.scale(0.1, 0.7) * d.chance(0.4)
    if seasons:
        by_phase = d.one_of((0.5, repeated(d, period)), (0.5, shape)).clip(-2.5, 2.5)
        volatility += by_phase * d.uniform(0, 0.5) * d.chance(0.55 if within_days else 0.25)
    y += _seasonal_arma(d, period) * noise * np.exp(volatility)
    on, began = d.spells(d.scale(0.002, 0.01 if within_days else 0.15), d.scale(0.5, 3))
    spikes = np.exp(0.5 * d.normal(d.steps)) * d.sign(
        d.one_of((0.55, 1), (0.2, 0), (0.25, 0.5)), d.steps
    )
    y += on * np.take_along_axis(spikes, began, 1) * noise * d.scale(2, 10) * d.chance(0.22)
    return y, noise


def _covariates(d: Draws, period: float) -> np.ndarray:
    """What promotions, prices or the weather add, in units of about the noise."""
    on, began = d.spells(d.scale(0.01, 0.3), d.scale(0.7, max(period, 3)))
    depth = np.take_along_axis(np.exp(d.uniform(0, 0.6) * d.normal(d.steps)), began, 1)
    weather = d.wandering(d.scale(0.5, 4 * max(period, 3)), heavy=0.5) * d.scale(0.3, 4)
    promotions = on * depth * d.sign(0.75) * d.scale(1, 12)
    return d.one_of((0.45, promotions), (0.35, weather), (0.2, promotions + weather))


def _events(d: Draws, period: float) -> np.ndarray:
    """Factors on the values: outages, promotions, surges and shifts, of any size and length."""
    season, n = max(period, 7), d.steps
    rate = d.chance(0.3) / (season * d.scale(5, 60))
    sizes = d.sign(0.55, n) * d.uniform(0.15, 1.3, n)
    on, began = d.spells(0.7 * rate, d.scale(0.8, 1.6 * season, n))
    passing = np.take_along_axis(np.where(d.chance(0.3, n), -np.inf, sizes), began, 1)
    surge = np.where(d.chance(0.12), (1 + d.time - began) * d.scale(0.1, 0.7), 1)
    lasting = np.exp((d.chance(0.3 * rate, n) * sizes).cumsum(1).clip(-4, 4))
    return lasting * np.where(on, np.exp((passing * surge).clip(max=5)), 1)


def synthetic_series(
    rng: np.random.Generator,
    count: int,
    steps: int,
    seasons: Sequence[float],
    covariates: bool = False,
) -> Synthetic:
    """`count` series that may have these `seasons`, the main one first.

    Seasons of 24 and 168 give hours with working days and weekends, and 7, 364 and 365.25 give
    days with holidays. Some of the series have no season at all, as in real collections.
    """
    d, period = Draws(rng, count, steps), seasons[0] if seasons else 1
    latent, noise = _latent(d, seasons)
    added = _covariates(d, period) * noise if covariates else np.zeros((count, 1), np.float32)
    both = np.stack([latent, latent + added]) if covariates else latent[None]
    both = (both - latent.mean(1, keepdims=True)) / (both[-1].std(1, keepdims=True) + 1e-6)

    # The links: a level, growth in proportion to it, a floor that is often reached, and counts.
    link = d.uniform()
    is_count, growth = link > 0.83, np.exp((both * d.scale(0.03, 1)).clip(-6, 5))
    sharpness = d.scale(2, 30)
    floored = np.logaddexp(0, (both + d.uniform(-0.3, 2)) * sharpness) / sharpness
    links = both + d.scale(2, 20), growth, floored, growth * d.scale(0.02, 100)
    both = np.select([link < 0.3, link < 0.75, ~is_count, is_count], links)
    events = _events(d, period)
    values, effect = both[-1] * events, (both[-1] - both[0]) * events

    rows = is_count[:, 0]
    dispersion = d.scale(0.3, 100)[rows]
    rates = values[rows] * rng.gamma(dispersion, 1 / dispersion, values[rows].shape)
    values[rows] = rng.poisson(rates)
    # Lumpy demand comes in orders of varying size.
    orders = d.chance(d.scale(0.005, 0.7), steps) * np.exp(d.uniform(0, 0.9) * d.normal(steps))
    lumpy = d.chance(0.03)
    values, effect = np.where(lumpy, orders * growth[0], values), effect * ~lumpy
    # Some series are rounded coarsely, and some start or stop for good.
    grain = values.std(1, keepdims=True) * d.scale(0.03, 0.6) + 1e-9
    values = np.where(d.chance(0.05), np.round(values / grain) * grain, values)
    active = ~(d.chance(0.03) & ((d.time < d.uniform(0, steps)) == d.chance(0.5)))
    return Synthetic((values * active).astype(np.float32), (effect * active).astype(np.float32))
