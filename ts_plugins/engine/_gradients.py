"""A backward pass for a GPU, where a small step is a queue of short kernels."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ._devices import aside, rejoin

# With more numbers than this going in and out, a layer fills the device by itself.
_SMALL = 2**23

# (x, weight, bias) -> the output, and the functions from its gradient to x's and to the weight's
Rule = Callable[[Tensor, Tensor, Tensor | None], tuple[Tensor, Callable, Callable]]


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Callable, Callable]:
    def for_weight(slope: Tensor) -> Tensor:
        return slope.reshape(-1, slope.shape[-1]).T @ x.reshape(-1, x.shape[-1])

    return nn.functional.linear(x, weight, bias), lambda slope: slope @ weight, for_weight


def _layer_norm(
    x: Tensor, weight: Tensor, bias: Tensor | None, eps: float
) -> tuple[Tensor, Callable, Callable]:
    y, *moments = torch.native_layer_norm(x, weight.shape, weight, bias, eps)

    def for_argument(place: int, slope: Tensor) -> Tensor:
        wanted = [place == i for i in range(3)]
        backward = torch.ops.aten.native_layer_norm_backward
        return backward(slope, x, weight.shape, *moments, weight, bias, wanted)[place]

    return y, partial(for_argument, 0), partial(for_argument, 1)


class _Layer(torch.autograd.Function):
    """A layer that passes on its input's gradient, and leaves its weights' to `defer`."""

    @staticmethod
    def forward(ctx: Any, rule: Callable, defer: Callable, *arguments: Any) -> Tensor:
        y, ctx.for_input, for_weight = rule(*(x if x is None else x.detach() for x in arguments))
        ctx.defer = partial(defer, for_weight)
        return y.detach()  # A view made in here could not be changed in place.

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple:
        slope = slope.contiguous()
        ctx.defer(slope)
        return None, None, ctx.for_input(slope) if ctx.needs_input_grad[2] else None, None, None


class Gradients(TorchFunctionMode):
    """Works out a module's gradients into `values`, which never move.

    Given a `dtype`, it runs linear maps and layer norms in it, and shortens the queue in two ways.
    Their weights are cast all at once, where autocast takes two kernels for each. And nothing waits
    for a small layer's weights' gradients, so those are computed beside the rest of the pass.
    """

    def __init__(self, module: nn.Module, dtype: torch.dtype | None) -> None:
        self.parameters: list[Tensor] = [p for p in module.parameters() if p.requires_grad]
        self.device = self.parameters[0].device
        layers = [m for m in module.modules() if dtype and isinstance(m, nn.Linear | nn.LayerNorm)]
        self.twins: dict[Tensor, Tensor] = {
            p: torch.empty_like(p, dtype=dtype, requires_grad=p.requires_grad)
            for layer in layers
            for p in layer.parameters(recurse=False)
        }
        self.values: dict[Tensor, Tensor] = {}
        self.deferred: list[tuple[Tensor, Tensor]] = []
        self.in_use: list[Any] = []  # Other streams read this, so its memory must not be reused.

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.linear and len(args) == 3 and self._has_twin(args[1]):
            return self._layer(_linear, *args)
        if func is nn.functional.layer_norm and self._has_twin(kwargs["weight"]):
            rule = partial(_layer_norm, eps=kwargs["eps"])
            return self._layer(rule, args[0], kwargs["weight"], kwargs["bias"])
        return func(*args, **kwargs)

    def _has_twin(self, weight: Tensor) -> bool:
        """Not where a network has turned autocast off to keep its precision."""
        if (twin := self.twins.get(weight)) is None:
            return False
        return twin.dtype == weight.dtype or torch.is_autocast_enabled(self.device.type)

    def _layer(self, rule: Rule, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        twins = self.twins[weight], None if bias is None else self.twins[bias]
        x = x.to(twins[0].dtype)
        with torch.autocast(self.device.type, enabled=False):
            if x.numel() // x.shape[-1] * sum(weight.shape) > _SMALL:
                return rule(x, *twins)[0]
            return _Layer.apply(rule, partial(self._defer, weight, bias), x.contiguous(), *twins)

    def _defer(
        self, weight: Tensor, bias: Tensor | None, for_weight: Callable, slope: Tensor
    ) -> None:
        self.in_use += for_weight, slope
        if weight.requires_grad:
            with aside(self.device, "weights"):
                self.deferred.append((weight, for_weight(slope)))
        if bias is not None and bias.requires_grad:
            with aside(self.device, "biases"):
                self.deferred.append((bias, slope.reshape(-1, *bias.shape).sum(0)))

    def compute(self, loss_of: Callable[[], Tensor]) -> Tensor:
        """The loss. Its gradients are then in `values`."""
        if self.twins:
            with torch.no_grad():
                torch._foreach_copy_(list(self.twins.values()), list(self.twins))
        with self if self.twins else nullcontext():
            loss = loss_of()
        twinned = [p for p in self.twins if p.requires_grad]
        leaves = [*self.parameters, *(self.twins[p] for p in twinned)]
        gradients = torch.autograd.grad(loss, leaves, allow_unused=True)
        rejoin(self.device, "weights")
        rejoin(self.device, "biases")
        self._store([*zip([*self.parameters, *twinned], gradients, strict=True), *self.deferred])
        self.deferred, self.in_use = [], []
        return loss.detach()

    def _store(self, terms: list[tuple[Tensor, Tensor]]) -> None:
        sums: dict[Tensor, Tensor] = {}
        for p, term in terms:
            if term is not None:
                sums[p] = sums[p] + term if p in sums else term.contiguous()
        self.values = self.values or {p: torch.empty_like(p) for p in sums}
        for dtype in {gradient.dtype for gradient in sums.values()}:  # One kernel for each.
            alike = {p: gradient for p, gradient in sums.items() if gradient.dtype == dtype}
            torch._foreach_copy_([self.values[p] for p in alike], list(alike.values()))

    def bind(self) -> None:
        """Make `values` the parameters' gradients again, if a callback has replaced any."""
        for parameter, gradient in self.values.items():
            if parameter.grad is None or parameter.grad.data_ptr() != gradient.data_ptr():
                parameter.grad = gradient.detach()  # Assigning to its `data` leaves ours alone.
