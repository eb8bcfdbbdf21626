"""What a model's `pl_trainer_kwargs` mean for its trainers and its device."""

from typing import Any

import torch
from pytorch_lightning.accelerators import CUDAAccelerator
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.utilities.exceptions import MisconfigurationException

_DEFAULTS = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "precision": "32-true",
}
# Lightning would take every GPU. That happens only if the user names one of these.
_SCALING_OUT = {"devices", "strategy", "num_nodes"}


def device_of(given: dict[str, Any]) -> torch.device:
    """Where to forecast: the current GPU if the settings name it, or else the first they name."""
    accelerator = given.get("accelerator", "auto")
    if accelerator not in ("auto", "gpu", "cuda") or not torch.cuda.is_available():
        return torch.device("cpu")
    devices, current = given.get("devices", "auto"), torch.cuda.current_device()
    named = [current] if devices == "auto" else CUDAAccelerator.parse_devices(devices) or [current]
    return torch.device("cuda", current if current in named else named[0])


def on_this_machine(given: dict[str, Any]) -> dict[str, Any]:
    """A loaded model's settings. If they name GPUs that are not here, it takes what there is."""
    accelerator, devices = given.get("accelerator", "auto"), given.get("devices", "auto")
    if accelerator not in ("auto", "gpu", "cuda"):
        return given
    try:
        CUDAAccelerator.parse_devices(1 if devices == "auto" else devices)
    except MisconfigurationException:
        if accelerator != "auto" or devices not in ("auto", 1):
            return {k: x for k, x in given.items() if k not in _SCALING_OUT} | {
                "accelerator": "auto"
            }
    return given


def one_device(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that keep a trainer on `device_of`."""
    index = device_of(given).index
    return {"strategy": "auto", "num_nodes": 1, "devices": 1 if index is None else [index]}


def worker_device(given: dict[str, Any], job: int | None) -> dict[str, Any]:
    """`one_device`, except that numbered jobs take the GPUs that the settings allow in turn."""
    arguments, kind = one_device(given), device_of(given).type
    if given.get("accelerator", "auto") == "auto":
        arguments["accelerator"] = kind
    if kind != "cuda" or job is None:
        return arguments
    devices = given.get("devices", "auto")
    named = CUDAAccelerator.parse_devices(-1 if devices == "auto" else devices) or [0]
    return arguments | {"devices": [named[job % len(named)]]}


def trainer_arguments(given: dict[str, Any], bar: ProgressBar | None) -> dict[str, Any]:
    """The user's arguments over our defaults. A loaded model may have none of Darts' own."""
    arguments = {**_DEFAULTS, **({} if _SCALING_OUT & set(given) else one_device(given)), **given}
    if arguments.get("accelerator", "auto") == "auto":  # Apple's GPUs refuse float64 data.
        arguments["accelerator"] = device_of(given).type
    callbacks = list(arguments.get("callbacks") or [])
    if not any(isinstance(callback, ProgressBar) for callback in callbacks):
        arguments["enable_progress_bar"] = bar is not None
        callbacks += [bar] if bar else []
    return {**arguments, "callbacks": callbacks}


def is_verbose(given: dict[str, Any], verbose: bool | None) -> bool:
    """A call's own `verbose` wins over the settings."""
    return given.get("enable_progress_bar", True) if verbose is None else verbose


def has_own_precision(model_params: dict[str, Any]) -> bool:
    """Whether the user chose one. Darts writes one into `trainer_params` in any case."""
    return "precision" in (model_params.get("pl_trainer_kwargs") or {})
