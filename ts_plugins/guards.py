"""What keeps an estimator and its files whole through an error, a Ctrl-C or several threads."""

import copy
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

# Kept outside the estimators, since a lock can be neither copied nor saved.
_LOCKS: weakref.WeakKeyDictionary[object, threading.RLock] = weakref.WeakKeyDictionary()


def lock_of(model: object) -> threading.RLock:
    """The lock under which threads take turns with a model."""
    return _LOCKS.setdefault(model, threading.RLock())


def _snapshot(value: object) -> object:
    """The hosts change dictionaries and generators in place, and replace everything else."""
    if isinstance(value, np.random.RandomState):
        return copy.deepcopy(value)
    return copy.copy(value) if isinstance(value, dict) else value


@contextmanager
def all_or_nothing(estimator: object) -> Iterator[None]:
    """Give the estimator its attributes back if the block fails or is interrupted."""
    before = {name: _snapshot(value) for name, value in vars(estimator).items()}
    try:
        yield
    except BaseException:  # Lightning turns a Ctrl-C into `SystemExit`.
        estimator.__dict__ = before
        raise


@contextmanager
def replacing(*targets: Path) -> Iterator[list[Path]]:
    """Paths to write to, which take the place of the `targets` once the block has succeeded."""
    with tempfile.TemporaryDirectory(dir=targets[0].parent) as folder:
        drafts = [Path(folder, f"draft{i}") for i in range(len(targets))]
        yield drafts
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)
