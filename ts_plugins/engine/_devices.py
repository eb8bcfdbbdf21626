"""What a device can do, and what to say when it is full."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch


def has_native_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 matrices; emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@cache
def stream(device: torch.device, purpose: str) -> Any:
    """One stream for each purpose, since cuBLAS keeps a workspace for every stream it has met."""
    return torch.cuda.Stream(device) if device.type == "cuda" else torch.cpu.Stream()


def aside(device: torch.device, purpose: str) -> AbstractContextManager:
    """Queue work on that stream: after what the device has been given, and beside what follows."""
    kind, side = torch.get_device_module(device), stream(device, purpose)
    side.wait_stream(kind.current_stream(device))
    return kind.stream(side)


def rejoin(device: torch.device, purpose: str) -> None:
    """Make what follows wait for the work that was put `aside`."""
    main, side = torch.get_device_module(device).current_stream(device), stream(device, purpose)
    side.wait_stream(main)  # A capture may only wait for a stream that is part of it.
    main.wait_stream(side)


@contextmanager
def explain_out_of_memory() -> Iterator[None]:
    """Raise an out-of-memory error again, with the arguments to lower."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise torch.OutOfMemoryError(
            "The device ran out of memory. Lower `batch_size` first, then `input_chunk_length`, "
            "`output_chunk_length`, `d_model` or `dim_feedforward`."
        ) from error
