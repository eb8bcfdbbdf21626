"""The forecasters for sktime."""

from ._base import NetworkForecaster
from ._forecasters import (
    AutoformerForecaster,
    EMAformerForecaster,
    FEDformerForecaster,
    InformerForecaster,
    ITransformerForecaster,
    PatchTSTForecaster,
    RoPETransformerForecaster,
)

__all__ = [
    "AutoformerForecaster",
    "EMAformerForecaster",
    "FEDformerForecaster",
    "ITransformerForecaster",
    "InformerForecaster",
    "NetworkForecaster",
    "PatchTSTForecaster",
    "RoPETransformerForecaster",
]
