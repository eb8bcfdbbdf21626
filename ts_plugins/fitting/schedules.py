"""The learning rate, and how it moves."""

import math

# The rate that suits narrow networks, and the product of rate and width that suits wide ones.
_HIGHEST_RATE, _RATE_TIMES_WIDTH = 3e-3, 0.1


def default_learning_rate(width: int) -> float:
    """Adam moves a token's features in proportion to their number, so wide networks go slowly."""
    return min(_HIGHEST_RATE, _RATE_TIMES_WIDTH / width)


def warmup_cosine(step: int, warmup: int, total: float) -> float:
    """The learning rate's factor: a straight rise, then half a cosine wave until `total`."""
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * min((step - warmup) / max(total - warmup, 1), 1))) / 2
