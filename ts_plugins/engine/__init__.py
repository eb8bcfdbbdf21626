"""The machinery of fast training and inference. It knows PyTorch, and no host or architecture."""

from ._averaging import RunningAverage
from ._devices import explain_out_of_memory, has_native_bf16
from ._gradients import Gradients
from ._replay import Assumptions, ReplayedStep, ReplayedUpdate
from ._windows import Selection, Windows, WindowStore

__all__ = [
    "Assumptions",
    "Gradients",
    "ReplayedStep",
    "ReplayedUpdate",
    "RunningAverage",
    "Selection",
    "WindowStore",
    "Windows",
    "explain_out_of_memory",
    "has_native_bf16",
]
