"""Arguments that several architectures share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ..arguments import Count, Positive, Rate
from ._base import NetworkConfig

# A network with a token for each step reads at least this many.
_RECENT_TOKENS = 48
# What the papers with a token for each step have in common, and the size of three of them.
STEPWISE_PAPER = {"channel_independent": False, "use_reversible_instance_norm": False}
LARGE_PAPER = {
    **STEPWISE_PAPER,
    "d_model": 512,
    "dim_feedforward": 2048,
    "num_encoder_layers": 2,
    "dropout": 0.05,
}


@dataclass(kw_only=True, eq=False, repr=False)
class EncoderConfig(NetworkConfig):
    """
    Parameters
    ----------
    d_model : int
        Width of the tokens.
    num_encoder_layers : int
        Number of encoder layers.
    dim_feedforward : int
        Hidden width of each layer's feed-forward block.
    dropout : float
        Dropout rate of the embeddings, the mixing blocks' outputs and the feed-forward blocks.
    activation : {"gelu", "relu"}
        Activation of the feed-forward blocks.
    """

    d_model: Positive = 32
    num_encoder_layers: Positive = 1
    dim_feedforward: Positive = 64
    dropout: Rate = 0.01
    activation: Literal["gelu", "relu"] = "gelu"

    @property
    def token_width(self) -> int:
        return self.d_model

    @property
    def hidden_width(self) -> int:
        return max(self.d_model, self.dim_feedforward)


@dataclass(kw_only=True, eq=False, repr=False)
class HeadsConfig(EncoderConfig):
    """
    Parameters
    ----------
    nhead : int
        Number of heads. It must divide `d_model`.
    """

    nhead: Positive = 2

    def check(self, context: int) -> None:
        super().check(context)
        if self.d_model % self.nhead:
            raise ValueError(f"`nhead` ({self.nhead}) must divide `d_model` ({self.d_model}).")


@dataclass(kw_only=True, eq=False, repr=False)
class DecoderConfig(EncoderConfig):
    """
    Parameters
    ----------
    num_decoder_layers : int
        Number of decoder layers. It does nothing in an EMAformer whose `head` is "linear".
    channel_independent : bool
        Forecast each target column from its own past, with shared weights. With False, as in the
        papers, a token holds all the columns of a step, so they affect each other.
    season_embedding : bool
        Add each step's place in the `seasons` to its token, as the papers' time features do.
    """

    num_decoder_layers: Positive = 1
    channel_independent: bool = True
    season_embedding: bool = True

    def recent_steps(self, horizon: int) -> int:
        return max(_RECENT_TOKENS, horizon)

    def work(self, context: int, horizon: int) -> int:
        return self.d_model * (
            self.num_encoder_layers * context + self.num_decoder_layers * horizon
        )


@dataclass(kw_only=True, eq=False, repr=False)
class EMAEmbeddingConfig(EncoderConfig):
    """
    Parameters
    ----------
    ema_embedding : bool
        Pass the encoder's embedded tokens through EMAformer's gated moving average.
    """

    ema_embedding: bool = False


@dataclass(kw_only=True, eq=False, repr=False)
class LabelConfig(EMAEmbeddingConfig, DecoderConfig):
    """
    Parameters
    ----------
    label_length : int or None
        How many of the newest context steps start the decoder's input. None is half the context.
    """

    label_length: Count | None = None

    def recent_steps(self, horizon: int) -> int:
        return max(super().recent_steps(horizon), self.label_length or 0)

    def work(self, context: int, horizon: int) -> int:
        return super().work(context, self.label_steps(context) + horizon)

    def label_steps(self, context: int) -> int:
        """The decoder's start length for a given context."""
        return context // 2 if self.label_length is None else self.label_length

    def check(self, context: int) -> None:
        super().check(context)
        if self.label_steps(context) > context:
            raise ValueError(
                f"`label_length` ({self.label_length}) must not exceed "
                f"`input_chunk_length` ({context})."
            )


def check_patches(length: int, stride: int) -> None:
    """Refuse patches that would skip steps."""
    if stride > length:
        raise ValueError(
            f"`patch_stride` ({stride}) must not exceed `patch_length` ({length}), "
            "or some steps would go unread."
        )
