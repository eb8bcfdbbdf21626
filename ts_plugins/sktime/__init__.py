"""The forecasters for sktime."""

from ._ensemble import AutoEnsembleForecaster
from ._forecasters import (
    AutoformerForecaster,
    EMAformerForecaster,
    FEDformerForecaster,
    InformerForecaster,
    ITransformerForecaster,
    PatchTSTForecaster,
    PretrainedTransformerForecaster,
    RoPETransformerForecaster,
    SeasonalAttentionForecaster,
)
from ._network import NetworkForecaster

__all__ = [
    "AutoEnsembleForecaster",
    "AutoformerForecaster",
    "EMAformerForecaster",
    "FEDformerForecaster",
    "ITransformerForecaster",
    "InformerForecaster",
    "NetworkForecaster",
    "PatchTSTForecaster",
    "PretrainedTransformerForecaster",
    "RoPETransformerForecaster",
    "SeasonalAttentionForecaster",
]
