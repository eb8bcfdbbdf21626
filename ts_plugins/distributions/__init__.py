"""Losses, likelihoods, calibration and sample paths, for single models and for blends."""
