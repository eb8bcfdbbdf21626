"""Recording a training step, and replaying it."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import Tensor, nn

from ._devices import aside, rejoin, stream
from ._gradients import Gradients
from ._tape import Tape


def record(work: Callable[[], Any], device: torch.device) -> Callable[[], Any]:
    """Make `work` a graph, or on a CPU a tape, and return the function that replays it.

    This does not run it. It must have run before, since libraries set themselves up on first use.
    """
    if device.type == "cpu":
        return Tape(work)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream(device, "record")):
        work()
    return graph.replay


class Assumptions:
    """What a graph takes for granted of a module, and a callback may change at any step."""

    def __init__(self, module: nn.Module) -> None:
        self.layers = list(module.modules())
        self.dropouts = [layer for layer in self.layers if isinstance(layer, nn.Dropout)]
        self.tensors = [*module.parameters(), *module.buffers()]
        kinds = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
        self.hooks = [getattr(layer, kind) for layer in self.layers for kind in kinds]
        self.hooked, self.first = self._any_hook(), self._state()

    def _any_hook(self) -> bool:
        """Whether a layer or a weight has a hook, which a replay would never call."""
        on_weights = (x._backward_hooks or x._post_accumulate_grad_hooks for x in self.tensors)
        return any(self.hooks) or any(on_weights)

    def _state(self) -> tuple:
        return (
            self._any_hook(),
            [layer.training for layer in self.layers],
            [layer.p for layer in self.dropouts],
            [(x.requires_grad, x.data_ptr()) for x in self.tensors],
        )

    def hold(self) -> bool:
        """Whether all is as it was."""
        return self._state() == self.first


class ReplayedStep:
    """Gather, forward, loss and backward as one graph, for batches of the largest size.

    A call leaves the gradients in the parameters and returns the loss, so clipping, the optimiser
    and schedulers run as usual. The first such batch runs eagerly, and so does a smaller one.
    """

    def __init__(self, gradients: Gradients, loss_of: Callable[[Tensor], Tensor]) -> None:
        self.gradients, self.loss_of, self.device = gradients, loss_of, gradients.device
        self.loss = torch.zeros((), device=self.device)
        self.ids: Tensor | None = None
        self.replay: Callable[[], Any] | None = None

    def _run(self, ids: Tensor) -> None:
        self.loss.copy_(self.gradients.compute(lambda: self.loss_of(ids)))

    def __call__(self, ids: Tensor) -> Tensor:
        if self.ids is None or len(ids) > len(self.ids):
            self.ids, self.replay = ids.to(self.device, copy=True), None
            with aside(self.device, "record"):
                self._run(self.ids)
            rejoin(self.device, "record")
        elif len(ids) == len(self.ids):
            self.replay = self.replay or record(partial(self._run, self.ids), self.device)
            self.ids.copy_(ids, non_blocking=True)
            self.replay()
        else:
            self._run(ids.to(self.device))
        self.gradients.bind()
        return self.loss.clone()  # The next replay overwrites the original.


class ReplayedUpdate:
    """Stands in for the `step` of a fused Adam whose gradients never move.

    A graph holds the learning rate, the other settings and the tensors' addresses, so it is
    replayed only while they stay.
    """

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizer, self.step = optimizer, optimizer.step
        self.settings: list[dict[str, Any]] = []
        self.replay: Callable[[], Any] | None = None
        optimizer.step = update_wrapper(self, self.step)  # type: ignore[method-assign,assignment]

    @staticmethod
    def suits(optimizer: torch.optim.Optimizer) -> bool:
        """Whether a graph can hold this optimiser's step, and a change of its settings be seen."""
        if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
            return False
        return type(optimizer) in (torch.optim.Adam, torch.optim.AdamW) and all(
            group["fused"] and isinstance(group["lr"], float) for group in optimizer.param_groups
        )

    def remove(self) -> None:
        """Give the optimiser its own `step` back."""
        self.optimizer.step = self.step  # type: ignore[method-assign]

    def _settings(self) -> list[dict[str, Any]]:
        def places(p: Tensor) -> tuple | None:
            return None if p.grad is None else (p.grad.data_ptr(), id(self.optimizer.state.get(p)))

        groups = self.optimizer.param_groups
        return [{**group, "params": list(map(places, group["params"]))} for group in groups]

    def __call__(self, closure: Callable[[], Any]) -> Any:
        loss, groups = closure(), self.optimizer.param_groups
        if self._settings() != self.settings:
            self.step()
            self.settings, self.replay = self._settings(), None
            return loss
        if self.replay is None:
            for group in groups:
                group["capturable"] = True
            self.replay = record(self.step, groups[0]["params"][0].device)
            for group, before in zip(groups, self.settings, strict=True):
                group["capturable"] = before["capturable"]
        self.replay()
        return loss
