"""All that the sktime forecasters and `explain` use of the Darts models, beyond Darts' own API."""

from ._base import NetworkModel
from ._datasets import InferenceWindows
from ._predictor import Predictor
from ._schema import NAME_KEY

__all__ = ["NAME_KEY", "InferenceWindows", "NetworkModel", "Predictor"]
