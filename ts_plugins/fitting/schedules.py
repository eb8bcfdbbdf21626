"""The learning rate, and how it moves."""

import math

from ..networks import NetworkConfig

# The rate that suits narrow networks, and the product of rate and width that suits wide ones.
_HIGHEST_RATE, _RATE_TIMES_WIDTH = 3e-3, 0.1
# The rate at which pretrained weights adapt without forgetting.
_PRETRAINED_RATE = 2e-4
# Adam's settings for the small parts beside a good start, which have few steps to learn in.
QUICK_ADAM = {"lr": 5e-3, "betas": (0.9, 0.99)}
# SOAP's steps are better aimed than Adam's, so its planned fits peak this many times higher.
SOAP_PEAK = 3
# A planned fit warms up over this share of its steps, and winds down over this share.
_RISE, _FALL = 0.05, 0.6
# Further epochs warm up over this many steps, so that a short one cannot jolt a trained model.
FURTHER_WARMUP = 200


def default_learning_rate(config: NetworkConfig) -> float:
    """Adam moves a token's features in proportion to their number, so wide networks go slowly."""
    if config.is_pretrained:
        return _PRETRAINED_RATE
    return min(_HIGHEST_RATE, _RATE_TIMES_WIDTH / config.token_width)


def warmup_cosine(step: int, warmup: int, total: float) -> float:
    """The learning rate's factor: a straight rise, then half a cosine wave until `total`."""
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * min((step - warmup) / max(total - warmup, 1), 1))) / 2


def trapezoid(step: int, warmup: int, total: float, peak: float) -> float:
    """The learning rate's factor in a planned fit: a rise, a plateau and a fall to zero."""
    return peak * max(min((step + 1) / (warmup or _RISE * total), 1, (1 - step / total) / _FALL), 0)
