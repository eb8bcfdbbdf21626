"""From a fitted model and windows to Darts series."""
