"""Saving and loading an ensemble, as one file that holds all its weights."""

import os
import pickle
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from darts.models.forecasting.forecasting_model import GlobalForecastingModel

from ..guards import replacing
from . import _seams
from ._blend import Blend
from ._formats import FORMAT_VERSION, check_format

# A saved ensemble ends with a checksum of this many bytes, which a reader of pickles ignores.
_CHECKSUM = 4


class EnsembleFiles(_seams.EnsembleSeams):
    """Darts' pickle, with a format version and a checksum."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state.pop("format_version"))
        self.__dict__ = state

    def _cleaned_blend(self) -> Blend | None:
        blend = self.blend_
        return blend and replace(blend, members=[member.cleaned() for member in blend.members])

    def save(self, path: str | os.PathLike | None = None, clean: bool = False) -> None:
        """Write the ensemble with all its weights to one file, or leave an earlier one as it was.

        With `clean`, the training series and the trainer's settings are left out.
        """
        target = Path(_seams.default_path(self, ".pkl") if path is None else path)
        if self.blend_ is None and target.exists():
            raise ValueError(
                f"This model is not fitted, and {target} exists. Call `fit` first, or choose "
                "another path."
            )
        content = pickle.dumps(_seams.cleaned(self) if clean else self, protocol=4)
        with replacing(target) as (draft,):
            draft.write_bytes(content + zlib.crc32(content).to_bytes(_CHECKSUM))

    @staticmethod
    def load(path: str | os.PathLike, trusted: bool = False) -> Any:
        """Load what `save` wrote, on any device. `trusted` is as in Darts."""
        content = memoryview(Path(path).read_bytes())
        if zlib.crc32(content[:-_CHECKSUM]).to_bytes(_CHECKSUM) != content[-_CHECKSUM:]:
            raise ValueError(f"{path} is damaged, or is not a saved ensemble. Save it again.")
        return GlobalForecastingModel.load(path, trusted)
