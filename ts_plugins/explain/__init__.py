"""Why a forecast is what it is, and what is wrong with a model."""

from ._diagnosis import Diagnosis, diagnose
from ._explanation import Explanation, explain

__all__ = ["Diagnosis", "Explanation", "diagnose", "explain"]
