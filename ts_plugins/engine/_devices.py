"""What a device can do, and what to say when it is full."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

# How many numbers a batch may hold at one stage: what fits a CPU's cache, or fills a GPU.
_BATCH_NUMBERS = {"cpu": 2**19, "cuda": 2**25}


def has_native_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 matrices; emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def batch_capacity(device: torch.device, numbers: int) -> int:
    """How many windows a batch without gradients should have, if each holds this many numbers."""
    return max(_BATCH_NUMBERS[device.type] // numbers, 1)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Within this block the host and this device draw from a seed. No other GPU is touched."""
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        for generator in [
            torch.default_generator,
            *(torch.cuda.default_generators[i] for i in gpus),
        ]:
            generator.manual_seed(seed)
        yield


@contextmanager
def explain_out_of_memory(remedy: str) -> Iterator[None]:
    """Raise an out-of-memory error again, with the remedy."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        # Lightning's tuner knows the error by its first four words.
        raise torch.OutOfMemoryError(f"CUDA out of memory. {remedy}") from error
