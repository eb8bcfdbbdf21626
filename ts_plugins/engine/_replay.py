"""Recording a training step, and replaying it."""

import warnings
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn

from ._graph import Graph

_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"

Gradients = list[Tensor | None]


def has_hooks(module: nn.Module) -> bool:
    """Whether a pass through `module` calls a hook, which a replay never would."""
    return (
        any(getattr(nn.modules.module, f"_global{kind}") for kind in _HOOKS)
        or any(getattr(layer, kind) for layer in module.modules() for kind in _HOOKS)
        or any(p._backward_hooks or p._post_accumulate_grad_hooks for p in module.parameters())
    )


def _forward_and_backward(
    loss_of: Callable[[Tensor], Tensor], ids: Tensor, parameters: list[Tensor]
) -> tuple[Tensor, Gradients]:
    for parameter in parameters:
        parameter.grad = None  # The recording must write the gradients, and not add to them.
    loss = loss_of(ids)
    loss.backward()
    return loss.detach(), [parameter.grad for parameter in parameters]


def _taped[T](work: Callable[[], T]) -> Callable[[], T]:
    """A `Tape`, made at its first call. It needs private names, and PyTorch may move them."""

    @cache
    def tape() -> Callable[[], T]:
        from ._tape import Tape

        return Tape(work)

    return lambda: tape()()


class ReplayedStep:
    """Gather, forward, loss and backward for batches of `size` windows, as a graph or a tape."""

    def __init__(self, module: nn.Module, loss_of: Callable[[Tensor], Tensor], size: int) -> None:
        self.parameters: list[Tensor] = [p for p in module.parameters() if p.requires_grad]
        device = next(module.parameters()).device
        self.ids = torch.zeros(size, dtype=torch.long, device=device)
        work = partial(_forward_and_backward, loss_of, self.ids, self.parameters)
        self.recording = _taped(work) if device.type == "cpu" else Graph(work, device)
        self.gradients: Gradients = []
        self.failed = False

    def __call__(self, ids: Tensor) -> Tensor | None:
        """The loss of these windows, or None if the caller must work it out eagerly."""
        if self.failed or len(ids) != len(self.ids):
            return None
        self.ids.copy_(ids, non_blocking=True)
        try:
            loss, self.gradients = self.recording()
        except Exception as error:
            # Ending a capture that has run out of memory raises a second error over the first.
            for cause in (error, error.__context__):
                if isinstance(cause, torch.OutOfMemoryError):
                    raise cause from None
            self.failed = True
            warnings.warn(
                "The training step could not be recorded, so training goes on eagerly, with the "
                f"same result. Pass `fast_path=False` to skip the attempt. The cause: {error!r}",
                stacklevel=2,
            )
            return None
        return loss.clone()  # The next replay overwrites the original.

    def backward(self) -> None:
        """Give the parameters the last loss's gradients, for clipping and the optimiser."""
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            parameter.grad = gradient
