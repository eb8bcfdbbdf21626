"""Keeping Lightning's notices out of the user's output, without changing anything for good."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_LOGGERS = ("pytorch_lightning", "lightning_fabric")
_ADVICE = (
    ".*does not have many workers",
    ".*You defined a `validation_step` but have no `val_dataloader`",
    ".*is smaller than the logging interval",
    ".*GPU available but not used",
    ".*'pin_memory' argument is set as true",
    ".*LeafSpec",
    "Total length of `list` across ranks is zero",
)


@contextmanager
def quiet(show_warnings: bool = False, names: tuple[str, ...] = _LOGGERS) -> Iterator[None]:
    """Within this block, Lightning speaks only of real problems."""
    loggers = () if show_warnings else map(logging.getLogger, names)
    # Setting a level visits every logger in the process, so a nested block leaves them alone.
    levels = {logger: logger.level for logger in loggers if logger.level != logging.ERROR}
    with warnings.catch_warnings():
        for advice in () if show_warnings else _ADVICE:
            warnings.filterwarnings("ignore", advice)
        for logger in levels:
            logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for logger, level in levels.items():
                logger.setLevel(level)
