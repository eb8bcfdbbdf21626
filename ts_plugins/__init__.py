"""Transformer forecasters for Darts and sktime.

Import them from :mod:`ts_plugins.darts`, :mod:`ts_plugins.sktime` or, as plain PyTorch modules,
:mod:`ts_plugins.networks`. Importing this package alone loads neither host.
"""

__version__ = "0.2.0"
