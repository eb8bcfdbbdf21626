"""All that the sktime forecasters and `explain` use of the Darts models, beyond Darts' own API."""

from ._base import NetworkModel, SingleModel
from ._blend import BlendPredictor
from ._ensemble import AutoEnsembleModel
from ._members import ExtraMember, Member, NetworkMember, in_order
from .data.datasets import InferenceWindows
from .data.query import Query
from .data.reading import Reading
from .data.schema import NAME_KEY
from .inference.predictor import Predictor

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
    "Reading",
    "SingleModel",
    "in_order",
    "predictor_of",
]

Model = SingleModel | AutoEnsembleModel


def predictor_of(model: Model) -> Predictor | BlendPredictor:
    """Either has the same `windows`, `points`, `quantiles`, `has_width` and `learn_from`."""
    return BlendPredictor(model) if isinstance(model, AutoEnsembleModel) else Predictor(model)
