"""The forecasters as Darts models."""

from ._base import NetworkModel
from ._ensemble import AutoEnsembleModel
from ._models import (
    AutoformerModel,
    EMAformerModel,
    FEDformerModel,
    InformerModel,
    ITransformerModel,
    PatchTSTModel,
    PretrainedTransformerModel,
    RoPETransformerModel,
    SeasonalAttentionModel,
)

__all__ = [
    "AutoEnsembleModel",
    "AutoformerModel",
    "EMAformerModel",
    "FEDformerModel",
    "ITransformerModel",
    "InformerModel",
    "NetworkModel",
    "PatchTSTModel",
    "PretrainedTransformerModel",
    "RoPETransformerModel",
    "SeasonalAttentionModel",
]
