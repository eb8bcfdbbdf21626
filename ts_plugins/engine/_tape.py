"""What a CUDA graph is to a GPU: a CPU's kernels, listed once and then run from the list."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Kernel = Callable[[], Any]

aten = torch.ops.aten
# These are not marked as views, but write nothing.
_IDLE = aten._unsafe_view.default, aten.empty.memory_format, aten.new_empty_strided.default
_COPIES = aten.clone.default, aten._to_copy.default
# A tape keeps every intermediate result. Steps that have more spend their time in the kernels.
_MOST_BYTES = 2**28


class Tape[T]:
    """Does `work` at the first call, and repeats its kernels in the same memory at later ones.

    That spares the layers' Python, autograd, autocast and every view and allocation. Work that is
    too large is simply done again. It must ask for the same kernels every time: unlike a GPU, a CPU
    lets it read a tensor's values unnoticed.
    """

    def __init__(self, work: Callable[[], T]) -> None:
        self.work, self.recorded = work, False

    def __call__(self) -> T:
        if self.recorded:
            return self.work()
        with _Recorder() as recorder:
            result = self.work()
        self.recorded = True
        if recorder.kernels is not None:
            self.work = partial(_play, recorder.kernels, result)
        return result


def _play[T](kernels: list[Kernel], result: T) -> T:
    with torch.inference_mode():
        for kernel in kernels:
            kernel()
    return result


class _Recorder(TorchDispatchMode):
    """Lists the `kernels` that run within it, or gives up and leaves None there."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[Kernel] | None = []
        self.bytes = 0

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        result = op(*args, **(kwargs := kwargs or {}))
        if self.bytes > _MOST_BYTES:
            self.kernels = None
        if self.kernels is not None and _computes(op):
            # The same memory in its present shape, and free of autograd's graph.
            pinned = tree_map_only(Tensor, Tensor.detach, (args, kwargs, tree_leaves(result)))
            self.kernels.append(_kernel(op, *pinned))
            if not op._schema.is_mutable:
                self.bytes += sum(x.nbytes for x in pinned[2] if x is not None)
        return result


@cache
def _computes(op: Any) -> bool:
    """Whether `op` writes numbers, and does not only describe a tensor or view it anew."""
    if op.is_view or Tag.inplace_view in op.tags or op in _IDLE:
        return False
    return op._schema.is_mutable or any("Tensor" in str(x.type) for x in op._schema.returns)


@cache
def _writing(op: Any) -> tuple[Any, list[str]]:
    """The overload of `op` that writes into given tensors, if any, and their arguments' names."""
    inputs = [(a.name, a.type) for a in op._schema.arguments]
    for overload in (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()):
        arguments = overload._schema.arguments
        outputs = [a.name for a in arguments if a.is_out]
        if outputs and [(a.name, a.type) for a in arguments if not a.is_out] == inputs:
            return overload, outputs
    return None, []


def _kernel(op: Any, args: tuple, kwargs: dict, outputs: list) -> Kernel:
    """A call that leaves in `outputs` what `op` would now return."""
    if op._schema.is_mutable:
        return partial(op.op, *args, **kwargs)
    if op in _COPIES:
        return partial(outputs[0].copy_, args[0])
    writing, names = _writing(op)
    if writing is not None and all(output is not None for output in outputs):
        return partial(writing.op, *args, **kwargs, **dict(zip(names, outputs, strict=True)))

    def compute_and_copy() -> None:
        for output, value in zip(outputs, tree_leaves(op(*args, **kwargs)), strict=True):
            if output is not None:
                output.copy_(value)

    return compute_and_copy
