"""Whether the gated moving average helps: on and off, on ETTh1 as it is and with added noise."""

from itertools import product
from typing import Any

import pandas as pd
import torch
from joblib import Parallel, delayed

from ts_plugins.networks.layers.ema import GatedEMA

from .common import Page, add_settings, command_line
from .published import Protocol

L = H = 96
SWITCHES = {"EMAformer": "use_ema", "PatchTST": "ema_embedding"}
NOISES = 0.0, 0.5


def cell(name: str, noise: float, on: bool, seed: int, validation: bool, given: dict) -> dict:
    """One fit's error, and how far its decays have moved from their start."""
    protocol = Protocol("ETTh1", L, H, validation, noise)
    model = protocol.fitted(name, seed, **{SWITCHES[name]: on}, **given)
    row: dict[str, Any] = {"model": name, "noise": noise, "on": on, "seed": seed}
    for layer in model.model.modules():
        if isinstance(layer, GatedEMA):
            decays = torch.sigmoid(layer.decay_logits.detach())
            row |= {"lowest decay": float(decays.min()), "highest decay": float(decays.max())}
    return row | {"MSE": protocol.score(model)}


def summary(cells: pd.DataFrame) -> pd.DataFrame:
    """Means and deviations over the seeds."""
    errors = cells.pivot_table("MSE", ["model", "noise", "seed"], "on")
    off, on = (errors[switch].groupby(["model", "noise"]) for switch in (False, True))
    decays = cells.groupby(["model", "noise"])[["lowest decay", "highest decay"]].mean()
    columns = {"off": off.mean(), "off ±": off.std(), "on": on.mean(), "on ±": on.std()}
    return pd.DataFrame(columns).join(decays)


def main() -> None:
    parser = command_line(__doc__)
    add_settings(parser)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1, help="fits at a time, which share a GPU")
    options = parser.parse_args()
    runs = product(SWITCHES, NOISES, (False, True), range(options.seeds))
    cells = Parallel(options.jobs)(delayed(cell)(*x, options.validation, options.set) for x in runs)
    title = f"ETTh1, L {L}, H {H}: MSE over {options.seeds} seeds, and decays that began at 0.7"
    Page("ema", options.results).show(title, summary(pd.DataFrame(cells)), digits=4)


if __name__ == "__main__":
    main()
