"""The pretrained Transformer. `core` holds what is pretrained, and `network` adds covariates."""

from .network import PretrainedTransformer, PretrainedTransformerConfig

__all__ = ["PretrainedTransformer", "PretrainedTransformerConfig"]
