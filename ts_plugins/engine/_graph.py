"""A GPU's kernels, captured once as a CUDA graph and then launched together."""

import gc
from collections.abc import Callable
from functools import cache

import torch


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One stream for all captures, since cuBLAS keeps a workspace for every stream it has met."""
    return torch.cuda.Stream(device)


class Graph[T]:
    """Does `work` at the first call, captures it at the second, and replays it from then on.

    A replay returns the same tensors with new values. Only one graph may be in use at a time:
    in torch 2.12 to 2.14, destroying one frees the workspace of all that share its stream.
    """

    def __init__(self, work: Callable[[], T], device: torch.device) -> None:
        self.work, self.device, self.warm = work, device, False
        self.captured: tuple[torch.cuda.CUDAGraph, T] | None = None

    def __call__(self) -> T:
        if not self.warm:
            return self._warm_up()
        self.captured = self.captured or self._capture()
        graph, result = self.captured
        graph.replay()
        return result

    def _warm_up(self) -> T:
        """Libraries set themselves up on a stream's first use, which a capture cannot hold."""
        gc.collect()  # A dead graph must not be destroyed during the capture, or after it.
        main, side = torch.cuda.current_stream(self.device), _capture_stream(self.device)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            result = self.work()
        main.wait_stream(side)
        self.warm = True
        return result

    def _capture(self) -> tuple[torch.cuda.CUDAGraph, T]:
        graph, side = torch.cuda.CUDAGraph(), _capture_stream(self.device)
        generator = torch.cuda.default_generators[self.device.index]
        before = generator.clone_state()
        # cuBLAS then takes a new workspace from the graph's own memory, which stays the graph's
        # when another thread's Lightning trainer frees all workspaces at its end.
        torch._C._cuda_clearCublasWorkspaces()
        try:
            # The inner block does not restore the current stream if it fails, so the outer does.
            # Only this thread is barred from the device, so that others may go on forecasting.
            with (
                torch.cuda.stream(side),
                torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"),
            ):
                result = self.work()
        except BaseException:
            generator.graphsafe_set_state(before)  # It may have been left in capture mode.
            raise
        finally:
            torch._C._cuda_clearCublasWorkspaces()
        return graph, result
