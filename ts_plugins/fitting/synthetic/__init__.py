"""Synthetic series, for pretraining and for fits on scarce data."""

from ._series import Synthetic, synthetic_series

__all__ = ["Synthetic", "synthetic_series"]
