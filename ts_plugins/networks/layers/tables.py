"""A module whose tables a fit may or may not find, in sizes that only the data decides."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn


class Tables(nn.Module):
    """Each of the `names` is a tensor or None. They are saved as plain lists."""

    names: ClassVar[tuple[str, ...]]
    _place: Tensor

    def __init__(self) -> None:
        super().__init__()
        self._place = nn.Buffer(torch.zeros(0), persistent=False)
        self._lists: dict[str, list] = {}
        for name in self.names:
            self.register_buffer(name, None, persistent=False)

    def set(self, **tables: Tensor) -> None:
        """Take these tables, and keep the others."""
        self.set_extra_state(self._lists | {name: x.tolist() for name, x in tables.items()})

    def get_extra_state(self) -> dict[str, list]:
        return self._lists

    def set_extra_state(self, state: dict[str, Any]) -> None:
        for name in self.names:
            # A recorded step holds the tables' addresses, so the same values keep theirs.
            if (values := state.get(name)) != self._lists.get(name):
                table = None if values is None else torch.tensor(values, device=self._place.device)
                setattr(self, name, table)
        self._lists = state
