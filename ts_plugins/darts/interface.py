"""All that the sktime forecasters and `explain` use of the Darts models, beyond Darts' own API."""

from typing import Any

from ._base import NetworkModel
from ._blend import BlendPredictor
from ._datasets import InferenceWindows
from ._ensemble import AutoEnsembleModel
from ._members import ExtraMember, Member, NetworkMember
from ._predictor import Predictor
from ._query import Query
from ._schema import NAME_KEY

__all__ = [
    "NAME_KEY",
    "AutoEnsembleModel",
    "ExtraMember",
    "InferenceWindows",
    "Member",
    "Model",
    "NetworkMember",
    "NetworkModel",
    "Predictor",
    "Query",
    "predictor_of",
]

Model = NetworkModel | AutoEnsembleModel


def predictor_of(model: Model) -> Any:
    """What has a fitted model's `windows`, `points`, `quantiles`, `has_width` and `learn_from`."""
    return BlendPredictor(model) if isinstance(model, AutoEnsembleModel) else Predictor(model)
