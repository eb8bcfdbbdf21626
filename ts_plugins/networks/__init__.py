"""The architectures, as plain PyTorch modules.

Shape legend, for the whole package: B batch, L context, H horizon, C targets, D width,
P distribution parameters, X past covariates, F future covariates, S static covariates.
"""

from ._autoformer import Autoformer, AutoformerConfig
from ._base import Inputs, Network, NetworkConfig, Parts, Shapes
from ._emaformer import EMAformer, EMAformerConfig
from ._fedformer import FEDformer, FEDformerConfig
from ._informer import Informer, InformerConfig
from ._itransformer import ITransformer, ITransformerConfig
from ._normaliser import Normaliser
from ._patchtst import PatchTST, PatchTSTConfig
from ._rope import RoPETransformer, RoPETransformerConfig
from ._surround import Forecast, Surround
from ._surround_config import SEASONAL_PARTS, Seasons, SeriesConfig, SurroundConfig
from .pretrained import PretrainedTransformer, PretrainedTransformerConfig

__all__ = [
    "SEASONAL_PARTS",
    "Autoformer",
    "AutoformerConfig",
    "EMAformer",
    "EMAformerConfig",
    "FEDformer",
    "FEDformerConfig",
    "Forecast",
    "ITransformer",
    "ITransformerConfig",
    "Informer",
    "InformerConfig",
    "Inputs",
    "Network",
    "NetworkConfig",
    "Normaliser",
    "Parts",
    "PatchTST",
    "PatchTSTConfig",
    "PretrainedTransformer",
    "PretrainedTransformerConfig",
    "RoPETransformer",
    "RoPETransformerConfig",
    "Seasons",
    "SeriesConfig",
    "Shapes",
    "Surround",
    "SurroundConfig",
]
