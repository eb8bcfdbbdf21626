"""The machinery of fast training and inference. It knows PyTorch, and no host or architecture."""

from ._averaging import RunningAverage
from ._devices import batch_capacity, explain_out_of_memory, has_native_bf16, seeded
from ._replay import ReplayedStep, has_hooks
from ._rollout import one_chunk, roll_out
from ._soap import Soap
from ._windows import Selection, Windows, WindowStore

__all__ = [
    "ReplayedStep",
    "RunningAverage",
    "Selection",
    "Soap",
    "WindowStore",
    "Windows",
    "batch_capacity",
    "explain_out_of_memory",
    "has_hooks",
    "has_native_bf16",
    "one_chunk",
    "roll_out",
    "seeded",
]
