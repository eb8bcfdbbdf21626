"""A pretend GPU: CPU tensors whose storage is labelled with a device's number.

It notices tensors of different devices in one operation, and what a CUDA graph could not capture.
It knows nothing of streams or kernels.
"""

import contextlib
import traceback
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ts_plugins.engine import _replay

# These wait for the device's values, or make a tensor of the host's.
READS = {"item", "tolist", "nonzero", "unique", "masked_select", "equal", "new_tensor"}
READS |= {"__bool__", "__float__", "__int__", "__index__", "__format__"}
UNTOUCHED = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to", "untyped_storage"}


def tensors_in(x):
    if isinstance(x, Tensor):
        return [x]
    items = x.values() if isinstance(x, dict) else x if isinstance(x, list | tuple) else ()
    return [tensor for item in items for tensor in tensors_in(item)]


def gpu_of(x):
    return getattr(x.untyped_storage(), "gpu", None)


def labelled(x, gpu):
    for tensor in tensors_in(x):
        tensor.untyped_storage().gpu = gpu
    return x


class PretendGPU(TorchFunctionMode):
    """Within it, `count` GPUs exist. `faults` lists what a real one would have refused."""

    def __init__(self, monkeypatch, count=1):
        super().__init__()
        self.faults, self.capturing, self.current, self.replays = [], False, 0, 0
        self.seeded = []  # the GPUs whose generators were given a seed
        generators = [
            SimpleNamespace(manual_seed=lambda _, i=i: self.seeded.append(i)) for i in range(count)
        ]
        answers = {
            "is_available": True,
            "device_count": count,
            "get_rng_state": torch.zeros(1),
            "get_rng_state_all": [],
            "is_bf16_supported": False,
            "get_device_capability": (7, 0),
            "get_device_name": "pretend",
            "is_current_stream_capturing": False,
            "mem_get_info": (2**34, 2**34),
        }
        idle = "set_rng_state", "set_rng_state_all", "empty_cache", "synchronize", "_lazy_init"
        for name, answer in (answers | dict.fromkeys(idle)).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        # A CUDA build of PyTorch would ask the driver, where a CPU build has no accelerator.
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: self.current)
        monkeypatch.setattr(torch.cuda, "set_device", self.set_device)
        monkeypatch.setattr(torch.cuda, "default_generators", generators)
        monkeypatch.setattr(
            torch.cuda, "manual_seed_all", lambda _: self.seeded.extend(range(count))
        )
        monkeypatch.setattr(_replay, "Graph", self.graph)

    def set_device(self, device):
        self.current = self.number(device)

    def number(self, device):
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        return (
            None
            if device.type != "cuda"
            else self.current
            if device.index is None
            else device.index
        )

    def graph(self, work, device):
        """Like the engine's `Graph`, it captures its second call."""
        calls = []

        def call():
            calls.append(1)
            self.replays += len(calls) > 2
            with self.capture() if len(calls) == 2 else contextlib.nullcontext():
                return work()

        return call

    @contextlib.contextmanager
    def capture(self):
        self.capturing = True
        try:
            yield
        finally:
            self.capturing = False

    def note(self, kind, name):
        frames = [f for f in traceback.extract_stack() if f.filename != __file__]
        place = ([f for f in frames if "ts_plugins/" in f.filename] or frames)[-1]
        self.faults.append(f"{kind}: {name} at {place.filename}:{place.lineno}")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self.attribute(function, args[0])
        if name in UNTOUCHED:
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return self.move(name, *args, **kwargs)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            if self.capturing and name in ("tensor", "as_tensor"):
                self.note("capture", name)
            return labelled(
                function(*args, **kwargs | {"device": "cpu"}), self.number(kwargs["device"])
            )
        given = tensors_in([args, kwargs])
        gpu = self.check(name, args, given)
        result, old = function(*args, **kwargs), {id(x.untyped_storage()) for x in given}
        if gpu is not None:
            labelled([x for x in tensors_in(result) if id(x.untyped_storage()) not in old], gpu)
        return result

    def attribute(self, getter, x):
        name, gpu, value = getter.__self__.__name__, gpu_of(x), getter(x)
        if gpu is None:
            return value
        answers = {"device": torch.device("cuda", gpu), "is_cuda": True, "is_cpu": False}
        return labelled(value, gpu) if name == "grad" else answers.get(name, value)

    def move(self, name, x, *args, **kwargs):
        target = source = gpu_of(x)
        if name != "to":
            target, args, kwargs = None if name == "cpu" else self.current, (), {}
        elif args and isinstance(args[0], Tensor):
            target = gpu_of(args[0])
        elif args and isinstance(args[0], str | torch.device | int):
            target, args = self.number(args[0]), ("cpu", *args[1:])
        elif kwargs.get("device") is not None:
            target, kwargs["device"] = self.number(kwargs["device"]), "cpu"
        if source != target and self.capturing:
            self.note("capture", name)
        moved = x.to(*args, **kwargs) if args or kwargs else x
        return labelled(moved if source == target else moved.clone(), target)

    def check(self, name, args, given):
        """Note any fault of an operation, and return the GPU of its result."""
        gpus = set(map(gpu_of, given)) - {None}
        if not gpus:
            if self.capturing and name.startswith("rand"):
                self.note("capture", name)
            return None
        on_host = any(gpu_of(x) is None and x.dim() for x in given)
        reads = name in READS or (name == "where" and len(args) == 1)
        if name in ("__getitem__", "__setitem__"):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            mixed = gpu_of(args[0]) is None and any(
                gpu_of(x) is not None for x in tensors_in(index)
            )
            reads = on_host or any(isinstance(x, list) for x in index)
            reads |= any(x.dtype == torch.bool or not x.dim() for x in tensors_in(index))
        elif name in ("copy_", "_foreach_copy_", "expand_as", "view_as"):
            mixed, reads = False, on_host and "copy" in name
        else:
            mixed = on_host or len(gpus) > 1 or name in ("numpy", "__array__")
        if mixed:
            self.note("mixed devices", name)
        if reads and self.capturing:
            self.note("capture", name)
        return gpu_of(args[0]) if name in ("__getitem__", "expand_as", "view_as") else gpus.pop()
