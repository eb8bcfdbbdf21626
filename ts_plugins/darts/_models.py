"""The Darts models that have one network."""

from dataclasses import dataclass
from typing import Any, ClassVar

from .. import networks
from ..arguments import Length
from ._arguments import DartsKeywords, OptionalLengths
from ._base import NetworkModel, SingleModel


@dataclass(eq=False, repr=False)
class EMAformerModel(networks.EMAformerConfig, NetworkModel):
    """EMAformer: a Transformer behind a gated two-way moving average of its embedding.

    The paper of the same name (arXiv 2511.08396) has no moving average. That model is
    :class:`ITransformerModel` with its embedding tables.

    Examples
    --------
    >>> from darts.utils.timeseries_generation import sine_timeseries
    >>> from ts_plugins.darts import EMAformerModel
    >>> model = EMAformerModel(24, 6, n_epochs=1).fit(sine_timeseries(length=100))
    >>> len(model.predict(6))
    6
    """

    architecture = networks.EMAformer


@dataclass(eq=False, repr=False)
class AutoformerModel(networks.AutoformerConfig, NetworkModel):
    """Autoformer: series decomposition, with auto-correlation in place of attention.

    References
    ----------
    Wu et al., "Autoformer", NeurIPS 2021.

    Examples
    --------
    >>> from darts.utils.timeseries_generation import sine_timeseries
    >>> from ts_plugins.darts import AutoformerModel
    >>> model = AutoformerModel(24, 6, n_epochs=1).fit(sine_timeseries(length=100))
    >>> len(model.predict(6))
    6
    """

    architecture = networks.Autoformer


@dataclass(eq=False, repr=False)
class RoPETransformerModel(networks.RoPETransformerConfig, NetworkModel):
    """RoPETransformer: an encoder-decoder with rotary positions and time decay.

    References
    ----------
    Su et al., "RoFormer", 2021.

    Examples
    --------
    >>> from darts.utils.timeseries_generation import sine_timeseries
    >>> from ts_plugins.darts import RoPETransformerModel
    >>> model = RoPETransformerModel(24, 6, n_epochs=1).fit(sine_timeseries(length=100))
    >>> len(model.predict(6))
    6
    """

    architecture = networks.RoPETransformer


@dataclass(eq=False, repr=False)
class PatchTSTModel(networks.PatchTSTConfig, NetworkModel):
    """PatchTST: attention between patches, each column on its own.

    References
    ----------
    Nie et al., "A Time Series is Worth 64 Words", ICLR 2023.

    Examples
    --------
    >>> from darts.utils.timeseries_generation import sine_timeseries
    >>> from ts_plugins.darts import PatchTSTModel
    >>> model = PatchTSTModel(24, 6, n_epochs=1).fit(sine_timeseries(length=100))
    >>> len(model.predict(6))
    6
    """

    architecture = networks.PatchTST


@dataclass(eq=False, repr=False)
class InformerModel(networks.InformerConfig, NetworkModel):
    """Informer: ProbSparse attention and a distilling encoder.

    References
    ----------
    Zhou et al., "Informer", AAAI 2021.

    Examples
    --------
    >>> from darts.utils.timeseries_generation import sine_timeseries
    >>> from ts_plugins.darts import InformerModel
    >>> model = InformerModel(24, 6, n_epochs=1).fit(sine_timeseries(length=100))
    >>> len(model.predict(6))
    6
    """

    architecture = networks.Informer


@dataclass(eq=False, repr=False)
class FEDformerModel(networks.FEDformerConfig, NetworkModel):
    """FEDformer: series decomposition, with mixing in the frequency domain.

    References
    ----------
    Zhou et al., "FEDformer", ICML 2022.

    Examples
    --------
    >>> from darts.utils.timeseries_generation import sine_timeseries
    >>> from ts_plugins.darts import FEDformerModel
    >>> model = FEDformerModel(24, 6, n_epochs=1).fit(sine_timeseries(length=100))
    >>> len(model.predict(6))
    6
    """

    architecture = networks.FEDformer


@dataclass(eq=False, repr=False)
class ITransformerModel(networks.ITransformerConfig, NetworkModel):
    """ITransformer: attention between columns.

    With `channel_embedding` and `cycle_length` this is the model that arXiv 2511.08396 calls
    EMAformer, which is unrelated to :class:`EMAformerModel`.

    References
    ----------
    Liu et al., "iTransformer", ICLR 2024.

    Examples
    --------
    >>> from darts.utils.timeseries_generation import sine_timeseries
    >>> from ts_plugins.darts import ITransformerModel
    >>> model = ITransformerModel(24, 6, n_epochs=1).fit(sine_timeseries(length=100))
    >>> len(model.predict(6))
    6
    """

    architecture = networks.ITransformer


@dataclass(eq=False, repr=False)
class SeasonalAttentionModel(SingleModel, DartsKeywords):
    """A linear forecast, corrected by attention over the earlier seasons of a long context.

    It has no Transformer, and fits quickly. Give it a context of several of the longest season.

    Examples
    --------
    >>> from darts.utils.timeseries_generation import sine_timeseries
    >>> from ts_plugins.darts import SeasonalAttentionModel
    >>> model = SeasonalAttentionModel(40, 6, n_epochs=1).fit(sine_timeseries(length=100))
    >>> len(model.predict(6))
    6
    """

    architecture = None
    fixed_options: ClassVar[dict[str, Any]] = networks.SEASONAL_PARTS


@dataclass(eq=False, repr=False)
class PretrainedTransformerModel(
    networks.PretrainedTransformerConfig, SingleModel, OptionalLengths
):
    """A small Transformer whose weights, pretrained on synthetic series, come with the package.

    By default it trains briefly on your data. With ``n_epochs=0`` it trains nothing, and then reads
    only the effects of known covariates that a fit solves.

    Examples
    --------
    >>> from darts.utils.timeseries_generation import sine_timeseries
    >>> from ts_plugins.darts import PretrainedTransformerModel
    >>> model = PretrainedTransformerModel(n_epochs=0).fit(sine_timeseries(length=100))
    >>> len(model.predict(6))
    6
    """

    architecture = networks.PretrainedTransformer
    length_rule = Length | None

    @property
    def min_input_chunk_length(self) -> int:
        """A backtest need not wait for all of a derived context."""
        return self.model_params["input_chunk_length"] or 1
