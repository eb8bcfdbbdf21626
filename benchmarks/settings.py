"""The settings of the published protocol, chosen on validation data, and the papers' figures."""

from typing import Any

# The other tables use each model's defaults. These are the best models, by data set and context.
_TABLES = {"cycle_length": 24, "channel_embedding": True}
_WIDE = {"d_model": 256, "dim_feedforward": 256, "num_encoder_layers": 1, "dropout": 0.3}
BEST: dict[tuple[str, int], dict[str, dict[str, Any]]] = {
    ("ETTh1", 96): {"ITransformer": {**_TABLES, **_WIDE, "linear_skip": False}},
    ("ETTh2", 96): {"ITransformer": _TABLES},
    ("ETTh1", 512): {"ITransformer": {**_TABLES, "loss": "mse"}},
    ("ETTh2", 512): {"ITransformer": {**_TABLES, "loss": "mse"}},
}

EMA_ABLATIONS: dict[str, dict[str, Any]] = {
    "no EMA": {"use_ema": False},
    "fixed decay": {"learn_decay": False},
    "forward only": {"bidirectional": False},
    "no gate": {"use_gate": False},
}


def _by_horizon(*figures: float) -> dict[int | str, float]:
    return {**dict(zip((96, 192, 336, 720), figures, strict=True)), "mean": sum(figures) / 4}


# Test MSE at L 96, from the results tables of github.com/cure-lab/LTSF-Linear (Informer, Autoformer
# and FEDformer) and github.com/PlanckChang/EMAformer (PatchTST and iTransformer).
PUBLISHED: dict[tuple[str, str], dict[int | str, float]] = {
    ("ETTh1", "Informer"): _by_horizon(0.865, 1.008, 1.107, 1.181),
    ("ETTh2", "Informer"): _by_horizon(3.755, 5.602, 4.721, 3.647),
    ("ETTh1", "Autoformer"): _by_horizon(0.449, 0.500, 0.521, 0.514),
    ("ETTh2", "Autoformer"): _by_horizon(0.358, 0.456, 0.482, 0.515),
    ("ETTh1", "FEDformer"): _by_horizon(0.376, 0.420, 0.459, 0.506),
    ("ETTh2", "FEDformer"): _by_horizon(0.346, 0.429, 0.496, 0.463),
    ("ETTh1", "PatchTST"): {"mean": 0.469},
    ("ETTh2", "PatchTST"): {"mean": 0.387},
    ("ETTh1", "ITransformer"): {"mean": 0.454},
    ("ETTh2", "ITransformer"): {"mean": 0.383},
    ("Exchange", "Informer"): {"mean": 1.550},
    ("Exchange", "Autoformer"): {"mean": 0.613},
    ("Exchange", "FEDformer"): {"mean": 0.519},
}
