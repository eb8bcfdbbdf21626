"""Saving, loading and copying a Darts model, always with its weights."""

import os
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from ..guards import all_or_nothing, replacing
from ._formats import FORMAT_1_OPTIONS, FORMAT_VERSION, check_format
from ._module import ForecastModule
from ._seams import Seams, default_path

_WEIGHTS = ".ckpt"


def _write(content: object, path: Path, mark: bytes) -> None:
    """PyTorch's files are zip archives, whose comment here says which save wrote them."""
    torch.save(content, path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = mark


def _mark_of(path: str) -> bytes:
    with zipfile.ZipFile(path) as archive:
        return archive.comment


def _check_intact(path: str) -> None:
    """Verify both files' checksums, which PyTorch's own reader does not."""
    for file in (path, path + _WEIGHTS):
        if file == path or os.path.exists(file):
            try:
                with zipfile.ZipFile(file) as archive:
                    intact = archive.testzip() is None
            except (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError):
                intact = False
            if not intact:
                raise ValueError(f"{file} is damaged, or is not a saved model. Save it again.")


def as_arrays(weights: dict[str, Any]) -> dict[str, Any]:
    """Darts' safe loader of ensembles accepts arrays but not tensors."""

    def array(x: torch.Tensor) -> np.ndarray:
        return (x.float() if x.dtype == torch.bfloat16 else x).cpu().numpy()

    return {name: array(x) if isinstance(x, torch.Tensor) else x for name, x in weights.items()}


def as_tensors(weights: dict[str, Any]) -> dict[str, Any]:
    """The way back from `as_arrays`."""
    return {k: torch.tensor(x) if isinstance(x, np.ndarray) else x for k, x in weights.items()}


class Persistence(Seams):
    """Darts' two files, written from the module, so that no trainer is needed."""

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "format_version": FORMAT_VERSION}
        if self.model is not None:
            state["module"] = dict(self.model.hparams), as_arrays(self.model.state_dict())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(version := state.pop("format_version"))
        saved = state.pop("module", None)
        super().__setstate__(state)
        if version == 1:
            self._set_arguments(FORMAT_1_OPTIONS)
            self._of_format_1 = True
        if (
            self.trainer_params.get("accelerator") in ("gpu", "cuda")
            and not torch.cuda.is_available()
        ):
            self.to_cpu()
        if saved is not None:
            arguments, weights = saved
            own = {
                k: x for k, x in self.pl_module_params.items() if k in ("loss_fn", "torch_metrics")
            }
            with torch.random.fork_rng([]):
                self.model = ForecastModule(**arguments, **own)
            if weights["network.target.deviation"].dtype == np.float64:
                self.model.double()
            self.model.load_state_dict(as_tensors(weights))

    def _take_layout_of(self, saved: Seams) -> None:
        """A model that loads weights does without the parts that those lack."""
        if vars(saved).get("_of_format_1"):
            self._set_arguments(FORMAT_1_OPTIONS)
        if self.loss == "mean":  # Weights that were not trained for the mean keep their own aim.
            self._set_arguments({"loss": saved.loss})

    def _checkpoint(self) -> dict[str, Any]:
        assert self.model is not None
        checkpoint = {
            "state_dict": self.model.state_dict(),
            "hyper_parameters": dict(self.model.hparams),
            "pytorch-lightning_version": pl.__version__,
        }
        self.model.on_save_checkpoint(checkpoint)
        return checkpoint

    def save(self, path: str | os.PathLike | None = None, clean: bool = False) -> None:
        """Write the model to `path`, and its weights to `path` + ".ckpt".

        A save that fails leaves earlier files as they were. With `clean`, the training series and
        the trainer's settings are left out.
        """
        target = Path(default_path(self, ".pt") if path is None else path)
        weights = target.with_name(target.name + _WEIGHTS)
        if self.model is None and weights.exists():
            raise ValueError(
                f"This model is not fitted, and {target} holds one that is. Call `fit` first, "
                f"choose another path, or delete {weights}."
            )
        shell = self._without_weights(clean)
        shell._saved_with_weights = self.model is not None
        files = {target: shell} | ({} if self.model is None else {weights: self._checkpoint()})
        mark = uuid.uuid4().hex.encode()
        with replacing(*files) as drafts:
            for content, draft in zip(files.values(), drafts, strict=True):
                _write(content, draft, mark)

    def _check_weights_file(self, path: str) -> None:
        model = path.removesuffix(_WEIGHTS)
        both = model != path and os.path.exists(model) and os.path.exists(path)
        if both and _mark_of(model) != _mark_of(path):
            raise ValueError(
                f"{model} and {path} come from different saves, as when one is cut short. Save "
                "the model again, or restore both files from one copy."
            )

    @staticmethod
    def load(
        path: str | os.PathLike,
        pl_trainer_kwargs: dict | None = None,
        trusted: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Load what `save` wrote, on any device. The other arguments are as in Darts."""
        path = os.fspath(path)
        _check_intact(path)
        kwargs.setdefault("map_location", "cpu")
        model = Seams.load(path, pl_trainer_kwargs, trusted, **kwargs)
        if vars(model).pop("_saved_with_weights", False) and model.model is None:
            raise FileNotFoundError(
                f"The weights of {path} are missing. Put {path}.ckpt beside it."
            )
        return model

    def load_weights(self, path: str | os.PathLike, *args: Any, **kwargs: Any) -> None:
        """Take the weights that `save` wrote. The other arguments are as in Darts."""
        _check_intact(os.fspath(path))
        self._check_weights_file(os.fspath(path) + _WEIGHTS)
        super().load_weights(os.path.abspath(path), *args, **kwargs)

    def load_weights_from_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """As in Darts."""
        # Building the module draws starting weights, which must not move the user's generator.
        with all_or_nothing(self), torch.random.fork_rng([]):
            super().load_weights_from_checkpoint(*args, **{"map_location": "cpu", **kwargs})
