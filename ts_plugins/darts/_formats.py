"""The version of what a saved model holds, and the data that brings an older one up to date."""

from typing import Any

import torch

from ..fitting.linear_start import of_raw_values

FORMAT_VERSION = 2
# The arguments that format 1 did not have, with the values that give its networks.
FORMAT_1_OPTIONS: dict[str, Any] = {
    "seasonal_attention": False,
    "step_head": False,
    "seasons": None,
    "recent_length": None,
    "non_negative": False,
}


def check_format(version: int) -> None:
    """Refuse what a later release saved."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this release reads formats up to "
            f"{FORMAT_VERSION}. Upgrade ts_plugins to load it."
        )


def migrate_weights(module: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Before a state of format 1 is loaded, add the values that reproduce its forecasts."""
    extra = state.get(f"{prefix}_extra_state")
    if extra is None or extra["format"] != 1:
        return
    schema = extra["schema"] and {**extra["schema"], "most_outliers": 0}
    state[f"{prefix}_extra_state"] = {**extra, "schema": schema}
    network = f"{prefix}network"
    state[f"{network}._extra_state"] = []  # It read no seasons.
    state[f"{network}.gap_weight"] = torch.ones(1)
    state[f"{network}.least_jump"] = torch.full((1,), torch.inf)
    state[f"{network}.doubt_weight"] = torch.zeros(1)
    widening = f"{prefix}objective.widening"
    state[widening] = state[widening].expand_as(module.objective.widening)
    # At their starting values, these leave its forecast of a chunk as it was.
    unused = {"typical_variation", "was_negative", "counts", "to_raw"}
    unused |= {"mixing", "carry", "losses", "evidence"}
    starting = module.state_dict(prefix=prefix)
    state |= {name: x for name, x in starting.items() if name.rpartition(".")[2] in unused}
    if (skip := f"{network}.linear_skip.start") in state and module.objective.errors is not None:
        state[f"{prefix}objective.errors.carry"] = of_raw_values(state[skip])
    for role in ("target", "past", "future", "static"):
        unlimited = torch.full_like(state[f"{network}.{role}.deviation"], torch.inf)
        state[f"{network}.{role}.limits"] = torch.stack([-unlimited, unlimited])
