"""The version of what a saved model holds, and the data that brings an older one up to date."""

from dataclasses import fields
from typing import Any

import torch
from darts.models.forecasting.torch_forecasting_model import TorchForecastingModel

from ...distributions.calibration import FACTORS
from ...fitting.config import TrainingConfig
from ...fitting.linear_start import of_raw_values
from .._seams import set_arguments

FORMAT_VERSION = 3
# The arguments that older formats did not have, with the values that give their networks.
FORMAT_1_OPTIONS: dict[str, Any] = {
    "seasonal_attention": False,
    "step_head": False,
    "seasons": None,
    "recent_length": None,
    "non_negative": False,
}
FORMAT_2_CONFIG = {"season_embedding": False, "level_length": None}
# The arguments that may differ between a saved model and one that takes its weights.
FREE_ARGUMENTS = [field.name for field in fields(TrainingConfig)]
FREE_ARGUMENTS += ["dropout", "period_smoothing", "non_negative", "seasons"]
# What format 2 kept in the network itself, and the normaliser keeps now.
_STATISTICS = "target", "past", "future", "static", "typical_deviation", "typical_variation"
_STATISTICS += "was_negative", "counts", "gap_weight"  # type: ignore[assignment]
# At their starting values, these modules do nothing.
_ADDED_IN_FORMAT_3 = {"idle", "reversion", "effects", "relative", "usual"}


def check_format(version: int) -> None:
    """Refuse what a later release saved."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this release reads formats up to "
            f"{FORMAT_VERSION}. Upgrade ts_plugins to load it."
        )


def older_config(config: Any) -> dict[str, Any]:
    """Those of `FORMAT_2_CONFIG` that this config or model has."""
    return {name: x for name, x in FORMAT_2_CONFIG.items() if hasattr(config, name)}


def migrate_arguments(model: TorchForecastingModel, version: int) -> None:
    """Give an unpickled model the arguments that its format did not have."""
    if version < 2:
        set_arguments(model, FORMAT_1_OPTIONS)
    if version < 3:
        set_arguments(model, older_config(model))
        model.compact_outputs = False


def take_layout(model: TorchForecastingModel, saved: TorchForecastingModel) -> None:
    """Let a model that loads weights have the parts that those were trained with."""
    model.compact_outputs = saved.compact_outputs
    if not saved.compact_outputs:  # Defaults have changed since, and the saved ones prevail.
        unset = {f.name for f in fields(model) if model.model_params[f.name] == f.default}
        unset = (unset - set(FREE_ARGUMENTS) | {"non_negative"} & unset) & set(saved.model_params)
        set_arguments(model, {name: saved.model_params[name] for name in unset})
    # The aim of a point forecast decides which outputs there are.
    if model.loss == "mean" or (saved.loss == "mean" and saved.compact_outputs):
        set_arguments(model, {"loss": saved.loss})
    for name in ("input_chunk_length", "output_chunk_length"):
        if model.model_params[name] is None:
            model.pl_module_params[name] = saved.pl_module_params[name]


def with_narrower_factors(losses: torch.Tensor) -> torch.Tensor:
    """Format 2's table of losses began at half the width. The new rows leave its minimum there."""
    missing = len(FACTORS) - len(losses)
    worse = losses[0] + (losses[1] - losses[0]).abs()
    return torch.cat([worse.expand(missing, -1), losses])


def _from_format_1(module: Any, state: dict[str, Any]) -> None:
    state["network._extra_state"] = []  # It read no seasons.
    state["network.gap_weight"], state["network.doubt_weight"] = torch.ones(1), torch.zeros(1)
    state["network.least_jump"] = None
    state["objective.widening"] = state["objective.widening"].expand_as(module.objective.widening)
    # At their starting values, these leave its forecast of a chunk as it was.
    unused = {"typical_variation", "was_negative", "counts", "to_raw"}
    unused |= {"mixing", "carry", "losses", "evidence"}
    for name, x in module.state_dict().items():
        if name.rpartition(".")[2] in unused:
            state[name.replace("normaliser.", "")] = x
    if "network.linear_skip.start" in state and module.objective.errors is not None:
        state["objective.errors.carry"] = of_raw_values(state["network.linear_skip.start"])
    for role in ("target", "past", "future", "static"):
        unlimited = torch.full_like(state[f"network.{role}.deviation"], torch.inf)
        state[f"network.{role}.limits"] = torch.stack([-unlimited, unlimited])


def _from_format_2(module: Any, state: dict[str, Any]) -> None:
    for name in [x for x in state if x.startswith("network.") and x.split(".")[1] in _STATISTICS]:
        state[name.replace("network.", "network.normaliser.", 1)] = state.pop(name)
    del state["network.least_jump"]
    state["network.missing_weight"] = state.pop("network.doubt_weight")
    # The floor of a window's scale was 3% of a range, and is 10% of a change.
    state["network.normaliser.least_change"] = 0.3 * state.pop("network.least_range")
    state["network.normaliser.reach"] = module.network.normaliser.reach
    for name, x in module.network.state_dict(prefix="network.").items():
        if _ADDED_IN_FORMAT_3 & set(name.split(".")):
            state[name] = {} if isinstance(x, dict) else x
    if (weight := state.get(name := "network.covariate_head.0.weight")) is not None:
        state[name] = torch.nn.functional.pad(weight, (0, module.network.shapes.future))
    if "network.linear_skip.change" in state:  # It was stored divided by its learning rate's share.
        share = 0.005 if module.network.options.step_head else 0.1
        state["network.linear_skip.change"] = share * state["network.linear_skip.change"]
    if (name := "objective.errors.losses") in state:
        state[name] = with_narrower_factors(state[name])
    extra = state["_extra_state"]
    schema = extra["schema"] and {k: x for k, x in extra["schema"].items() if k != "most_outliers"}
    state["_extra_state"] = {
        "format": FORMAT_VERSION,
        "schema": schema,
        "initialised": extra["calibrated"],
        "history": [],
    }


def migrate_weights(module: Any, state: dict[str, Any], *_: Any) -> None:
    """Before an older state is loaded, give it the values that reproduce its forecasts."""
    version = state.get("_extra_state", {}).get("format", FORMAT_VERSION)
    if version < 2:
        _from_format_1(module, state)
    if version < 3:
        _from_format_2(module, state)
