"""Recording a training step as a CUDA graph, and replaying it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

_WARM_UP_STEPS = 3


def record(
    work: Callable[[], list[Tensor | None]],
) -> tuple[Callable[[], None], list[Tensor | None]]:
    """Capture `work`. Each call of the returned function refills the returned tensors."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    # Libraries pick their kernels and allocate on first use, which a capture forbids.
    with torch.random.fork_rng([torch.cuda.current_device()]), torch.cuda.stream(side):
        for _ in range(_WARM_UP_STEPS):
            work()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        outputs = work()
    return graph.replay, outputs


class ReplayedStep:
    """Gather, forward, loss and backward as one graph, for batches as large as the first.

    A call leaves the gradients in the parameters and returns the loss, so the optimiser, clipping
    and schedulers run as usual. A batch of another size runs eagerly.
    """

    def __init__(self, module: nn.Module, loss_of: Callable[[Tensor], Tensor], ids: Tensor) -> None:
        self.loss_of = loss_of
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        self.ids = ids.to(self.parameters[0].device, copy=True)
        buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
        self.replay, self.outputs = record(lambda: self._run(self.ids))
        for buffer, before in buffers:  # Warming up must not move BatchNorm's statistics.
            buffer.copy_(before)

    def _run(self, ids: Tensor) -> list[Tensor | None]:
        for parameter in self.parameters:
            parameter.grad = None
        loss = self.loss_of(ids)
        loss.backward()
        return [loss.detach(), *(parameter.grad for parameter in self.parameters)]

    def __call__(self, ids: Tensor) -> Tensor:
        if ids.shape == self.ids.shape:
            self.ids.copy_(ids, non_blocking=True)
            self.replay()
            loss, *gradients = self.outputs
        else:
            loss, *gradients = self._run(ids.to(self.ids.device))
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        assert loss is not None
        return loss.clone()  # The next replay overwrites the original.
