"""Random settings and random processes, for a batch of series at once."""

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

Number = np.ndarray | np.floating | float


class Draws:
    """A setting is (B, 1) with a value for each series, and a process is (B, steps)."""

    def __init__(self, rng: np.random.Generator, count: int, steps: int) -> None:
        self.rng, self.count, self.steps = rng, count, steps
        self.time = np.arange(steps)

    def uniform(self, low: Number = 0, high: Number = 1, size: int = 1) -> np.ndarray:
        return (low + (high - low) * self.rng.random((self.count, size))).astype(np.float32)

    def scale(self, low: Number, high: Number, size: int = 1) -> np.ndarray:
        """Uniform in the logarithm."""
        return np.exp(self.uniform(np.log(low), np.log(high), size))

    def normal(self, size: int = 1) -> np.ndarray:
        return self.rng.standard_normal((self.count, size), np.float32)

    def chance(self, probability: Number, size: int = 1) -> np.ndarray:
        return self.rng.random((self.count, size), np.float32) < probability

    def sign(self, upwards: Number = 0.5, size: int = 1) -> np.ndarray:
        return np.where(self.chance(upwards, size), np.float32(1), np.float32(-1))

    def one_of(self, *options: tuple[float, Number]) -> np.ndarray:
        """For each series one of the values, each of which follows its probability."""
        edges, draw = np.cumsum([probability for probability, _ in options]), self.uniform()
        return np.select([draw <= edge / edges[-1] for edge in edges], [x for _, x in options])

    def shocks(self, heavy: float = 0.4, size: int = 0) -> np.ndarray:
        """Independent noise, which has heavy tails in a share of the series."""
        size = size or self.steps
        tails = self.uniform(0.2, 0.8) * self.chance(heavy)
        return self.normal(size) * np.exp(tails * self.normal(size) - tails**2 / 2)

    def filtered(self, response: np.ndarray, heavy: float = 0) -> np.ndarray:
        """Stationary noise of about unit variance, through a filter given at each `delay`."""
        size = 2 * (response.shape[1] - 1)
        response = response / np.sqrt(np.mean(np.abs(response) ** 2, 1, keepdims=True))
        noise = self.shocks(heavy, size) if heavy else self.normal(size)
        return irfft(rfft(noise) * response, size)[:, : self.steps]

    def delay(self, lag: float = 1) -> np.ndarray:
        """The lag operator at each frequency. The spare steps keep the end from the start."""
        bins = next_fast_len(int(0.65 * self.steps) + 16, real=True)
        return np.exp(-1j * np.pi * lag * np.arange(bins + 1) / bins).astype(np.complex64)

    def wandering(self, memory: Number, heavy: float = 0) -> np.ndarray:
        """A process of unit variance that forgets over `memory` steps. Half of them are smooth."""
        second = np.exp(-1 / (memory * self.uniform(0.05, 1))) * self.chance(0.5)
        first, delay = np.exp(-1 / np.float32(memory)), self.delay()
        return self.filtered(1 / ((1 - first * delay) * (1 - second * delay)), heavy)

    def spells(self, rate: Number, length: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where a spell is on, and the step at which the latest began.

        They begin at this `rate` by step. `length` is a setting, or a process that is read there.
        """
        began = np.maximum.accumulate(np.where(self.chance(rate, self.steps), self.time, -1), 1)
        length = np.take_along_axis(np.broadcast_to(length, began.shape), began, 1)
        return (began >= 0) & (self.time - began < length), began
