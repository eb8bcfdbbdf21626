"""What a device can do, and what to say when it is full."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def has_native_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 matrices; emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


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
