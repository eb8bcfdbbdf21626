"""Saving, loading and copying a model, always with its weights.

A single model has Darts' two files, which are written from the module, so that no trainer is
needed. An ensemble has one, which is Darts' pickle.
"""

import io
import os
import pickle
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pytorch_lightning as pl
import torch
from darts.models.forecasting.forecasting_model import GlobalForecastingModel
from darts.models.forecasting.torch_forecasting_model import TorchForecastingModel
from darts.utils.serialization import add_safe_globals

from ...guards import replacing
from .. import _seams
from .._module import ForecastModule
from .._trainers import on_this_machine
from .formats import FORMAT_VERSION, check_format, migrate_arguments

_WEIGHTS = ".ckpt"
_CHECKSUM_BYTES = 4


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def _check_intact(content: bytes, path: object) -> None:
    """Verify a file's checksums, which neither PyTorch's reader nor Python's does.

    PyTorch's files are zip archives, which have their own. A pickle is followed by one.
    """
    if _checksum(content[:-_CHECKSUM_BYTES]) == content[-_CHECKSUM_BYTES:]:
        return
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            intact = archive.testzip() is None
    except zipfile.BadZipFile, EOFError, ValueError, NotImplementedError:
        intact = False
    if not intact:
        raise ValueError(f"{path} is damaged, or is not a saved model. Save it again.")


def _stamp_of(path: str) -> bytes:
    with zipfile.ZipFile(path) as archive:
        return archive.comment


def check_partners(weights: str) -> None:
    """Refuse weights that another save wrote than the model's file beside them."""
    model = weights.removesuffix(_WEIGHTS)
    both = model != weights and os.path.exists(model) and os.path.exists(weights)
    if both and _stamp_of(model) != _stamp_of(weights):
        raise ValueError(
            f"{model} and {weights} come from different saves, as when one is cut short. Save "
            "the model again, or restore both files from one copy."
        )


def check_files(path: str) -> None:
    """Check a single model's two files."""
    _check_intact(Path(path).read_bytes(), path)
    if os.path.exists(path + _WEIGHTS):
        _check_intact(Path(path + _WEIGHTS).read_bytes(), path + _WEIGHTS)
        check_partners(path + _WEIGHTS)


def _refuse_to_replace(fitted: Path) -> None:
    if fitted.exists():
        raise ValueError(
            f"This model is not fitted, and {fitted} holds one that may be. Call `fit` first, "
            "choose another path, or delete that file."
        )


def as_arrays(weights: dict[str, Any]) -> dict[str, Any]:
    """Darts' safe loader of ensembles accepts arrays but not tensors."""

    def array(x: torch.Tensor) -> np.ndarray:
        return (x.float() if x.dtype == torch.bfloat16 else x).cpu().numpy()

    return {name: array(x) if isinstance(x, torch.Tensor) else x for name, x in weights.items()}


# Python 3.14 pickles an array through this function, which Darts 0.48 does not yet accept.
add_safe_globals([np.empty(0).__reduce_ex__(5)[0]])


def as_tensors(weights: dict[str, Any]) -> dict[str, Any]:
    """The way back from `as_arrays`."""
    return {k: torch.tensor(x) if isinstance(x, np.ndarray) else x for k, x in weights.items()}


def with_weights(model: TorchForecastingModel, state: dict[str, Any]) -> dict[str, Any]:
    """What Darts would pickle, with the format and the module that it leaves out."""
    state = {**state, "format_version": FORMAT_VERSION}
    if model.model is not None:
        state["module"] = dict(model.model.hparams), as_arrays(model.model.state_dict())
    return state


def restore(model: TorchForecastingModel) -> None:
    """Complete a model that has been given the state of `with_weights`, of any format."""
    check_format(version := vars(model).pop("format_version"))
    migrate_arguments(model, version)
    trainer, given = model.trainer_params, model.model_params.get("pl_trainer_kwargs")
    if given:
        _seams.set_trainer(model, on_this_machine(given))
    model.trainer_params = on_this_machine(trainer)
    if saved := vars(model).pop("module", None):
        arguments, weights = saved
        own = {k: x for k, x in model.pl_module_params.items() if k in ("loss_fn", "torch_metrics")}
        with torch.random.fork_rng([]):
            model.model = ForecastModule(**arguments, **own)
        if weights["objective.widening"].dtype == np.float64:
            model.model.double()
        model.model.load_state_dict(as_tensors(weights))


def save(model: TorchForecastingModel, target: Path, clean: bool) -> None:
    """Write a single model."""
    weights, module = target.with_name(target.name + _WEIGHTS), model.model
    shell: Any = object.__new__(type(model))
    vars(shell).update(vars(_seams.cleaned(model) if clean else model), model=None)
    shell._saved_with_weights = module is not None
    files = {target: shell}
    if module is None:
        _refuse_to_replace(weights)
    else:
        files[weights] = {
            "state_dict": module.state_dict(),
            "hyper_parameters": dict(module.hparams),
            "pytorch-lightning_version": pl.__version__,
        }
        module.on_save_checkpoint(files[weights])
    stamp = uuid.uuid4().hex.encode()
    with replacing(*files) as drafts:
        for content, draft in zip(files.values(), drafts, strict=True):
            torch.save(content, draft)
            with zipfile.ZipFile(draft, "a") as archive:
                archive.comment = stamp


def load(path: str, *args: Any, **kwargs: Any) -> TorchForecastingModel:
    """Read a single model."""
    check_files(path)
    model = TorchForecastingModel.load(path, *args, **{"map_location": "cpu", **kwargs})
    if vars(model).pop("_saved_with_weights", False) and model.model is None:
        raise FileNotFoundError(f"The weights of {path} are missing. Put {path}.ckpt beside it.")
    return model


def save_ensemble(
    model: GlobalForecastingModel, target: str | os.PathLike | BinaryIO, clean: bool
) -> None:
    """Write an ensemble to a path or an open file."""
    content = pickle.dumps(_seams.cleaned(model) if clean else model, protocol=4)
    content += _checksum(content)
    if not isinstance(target, str | os.PathLike):
        target.write(content)
        return
    if model.blend_ is None:
        _refuse_to_replace(Path(target))
    with replacing(Path(target)) as (draft,):
        draft.write_bytes(content)


def load_ensemble(source: str | os.PathLike | BinaryIO, trusted: bool) -> GlobalForecastingModel:
    """Read an ensemble from a path or an open file."""
    content = Path(source).read_bytes() if isinstance(source, str | os.PathLike) else source.read()
    _check_intact(content, source)
    return GlobalForecastingModel.load(io.BufferedReader(io.BytesIO(content)), trusted)
