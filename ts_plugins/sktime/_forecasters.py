"""The sktime forecasters that have one network."""

from dataclasses import dataclass

from .. import darts, networks
from ._network import NetworkForecaster, SingleForecaster


@dataclass(eq=False, repr=False)
class EMAformerForecaster(networks.EMAformerConfig, NetworkForecaster):
    """EMAformer: a Transformer behind a gated two-way moving average of its embedding.

    The paper of the same name (arXiv 2511.08396) has no moving average. That model is
    :class:`ITransformerForecaster` with its embedding tables.

    Examples
    --------
    >>> from sktime.datasets import load_airline
    >>> from ts_plugins.sktime import EMAformerForecaster
    >>> forecaster = EMAformerForecaster(n_epochs=1).fit(load_airline(), fh=[1, 2, 3])
    >>> len(forecaster.predict())
    3
    """

    model_class = darts.EMAformerModel


@dataclass(eq=False, repr=False)
class AutoformerForecaster(networks.AutoformerConfig, NetworkForecaster):
    """Autoformer: series decomposition, with auto-correlation in place of attention.

    References
    ----------
    Wu et al., "Autoformer", NeurIPS 2021.

    Examples
    --------
    >>> from sktime.datasets import load_airline
    >>> from ts_plugins.sktime import AutoformerForecaster
    >>> forecaster = AutoformerForecaster(n_epochs=1).fit(load_airline(), fh=[1, 2, 3])
    >>> len(forecaster.predict())
    3
    """

    model_class = darts.AutoformerModel


@dataclass(eq=False, repr=False)
class RoPETransformerForecaster(networks.RoPETransformerConfig, NetworkForecaster):
    """RoPETransformer: an encoder-decoder with rotary positions and time decay.

    References
    ----------
    Su et al., "RoFormer", 2021.

    Examples
    --------
    >>> from sktime.datasets import load_airline
    >>> from ts_plugins.sktime import RoPETransformerForecaster
    >>> forecaster = RoPETransformerForecaster(n_epochs=1).fit(load_airline(), fh=[1, 2, 3])
    >>> len(forecaster.predict())
    3
    """

    model_class = darts.RoPETransformerModel


@dataclass(eq=False, repr=False)
class PatchTSTForecaster(networks.PatchTSTConfig, NetworkForecaster):
    """PatchTST: attention between patches, each column on its own.

    References
    ----------
    Nie et al., "A Time Series is Worth 64 Words", ICLR 2023.

    Examples
    --------
    >>> from sktime.datasets import load_airline
    >>> from ts_plugins.sktime import PatchTSTForecaster
    >>> forecaster = PatchTSTForecaster(n_epochs=1).fit(load_airline(), fh=[1, 2, 3])
    >>> len(forecaster.predict())
    3
    """

    model_class = darts.PatchTSTModel


@dataclass(eq=False, repr=False)
class InformerForecaster(networks.InformerConfig, NetworkForecaster):
    """Informer: ProbSparse attention and a distilling encoder.

    References
    ----------
    Zhou et al., "Informer", AAAI 2021.

    Examples
    --------
    >>> from sktime.datasets import load_airline
    >>> from ts_plugins.sktime import InformerForecaster
    >>> forecaster = InformerForecaster(n_epochs=1).fit(load_airline(), fh=[1, 2, 3])
    >>> len(forecaster.predict())
    3
    """

    model_class = darts.InformerModel


@dataclass(eq=False, repr=False)
class FEDformerForecaster(networks.FEDformerConfig, NetworkForecaster):
    """FEDformer: series decomposition, with mixing in the frequency domain.

    References
    ----------
    Zhou et al., "FEDformer", ICML 2022.

    Examples
    --------
    >>> from sktime.datasets import load_airline
    >>> from ts_plugins.sktime import FEDformerForecaster
    >>> forecaster = FEDformerForecaster(n_epochs=1).fit(load_airline(), fh=[1, 2, 3])
    >>> len(forecaster.predict())
    3
    """

    model_class = darts.FEDformerModel


@dataclass(eq=False, repr=False)
class ITransformerForecaster(networks.ITransformerConfig, NetworkForecaster):
    """ITransformer: attention between columns.

    With `channel_embedding` and `cycle_length` this is the model that arXiv 2511.08396 calls
    EMAformer, which is unrelated to :class:`EMAformerForecaster`.

    References
    ----------
    Liu et al., "iTransformer", ICLR 2024.

    Examples
    --------
    >>> from sktime.datasets import load_airline
    >>> from ts_plugins.sktime import ITransformerForecaster
    >>> forecaster = ITransformerForecaster(n_epochs=1).fit(load_airline(), fh=[1, 2, 3])
    >>> len(forecaster.predict())
    3
    """

    model_class = darts.ITransformerModel


@dataclass(eq=False, repr=False)
class SeasonalAttentionForecaster(SingleForecaster):
    """A linear forecast, corrected by attention over the earlier seasons of a long context.

    Examples
    --------
    >>> from sktime.datasets import load_airline
    >>> from ts_plugins.sktime import SeasonalAttentionForecaster
    >>> forecaster = SeasonalAttentionForecaster(n_epochs=1).fit(load_airline(), fh=[1, 2, 3])
    >>> len(forecaster.predict())
    3
    """

    model_class = darts.SeasonalAttentionModel


@dataclass(eq=False, repr=False)
class PretrainedTransformerForecaster(SingleForecaster):
    """A small Transformer whose weights, pretrained on synthetic series, come with the package.

    By default it trains briefly on your data. With ``n_epochs=0`` it trains nothing, and then reads
    only the effects of known covariates that a fit solves.

    Examples
    --------
    >>> from sktime.datasets import load_airline
    >>> from ts_plugins.sktime import PretrainedTransformerForecaster
    >>> forecaster = PretrainedTransformerForecaster(n_epochs=0).fit(load_airline(), fh=[1, 2, 3])
    >>> len(forecaster.predict())
    3
    """

    model_class = darts.PretrainedTransformerModel
