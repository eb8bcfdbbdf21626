"""A value for every architecture argument, other than its default."""

from tests.helpers import ARCHITECTURES, config_fields

# Each change, after what must be set for it to apply.
CHANGES = [
    ({}, {"d_model": 12}),
    ({}, {"nhead": 4}),
    ({}, {"num_encoder_layers": 3}),
    ({}, {"num_decoder_layers": 2}),
    ({}, {"dim_feedforward": 5}),
    ({}, {"dropout": 0.4}),
    ({}, {"activation": "relu"}),
    ({"channel_independent": True}, {"channel_independent": False}),
    ({}, {"season_embedding": False}),
    ({}, {"ema_embedding": True}),
    ({}, {"label_length": 0}),
    ({}, {"decay_init": 0.3}),
    ({}, {"use_ema": False}),
    ({}, {"learn_decay": False}),
    ({}, {"bidirectional": False}),
    ({}, {"use_gate": False}),
    ({}, {"head": "linear"}),
    ({}, {"moving_average": 4}),
    ({"version": "fourier"}, {"moving_average": (3, 8)}),
    ({}, {"level_length": 3}),
    ({}, {"factor": 1}),
    ({}, {"version": "wavelet"}),
    ({}, {"version": "cross_spectrum"}),
    ({}, {"modes": 2}),
    ({"modes": 2}, {"mode_select": "random"}),
    ({}, {"cross_activation": "softmax"}),
    ({"factor": 1}, {"attention": "full"}),
    ({"num_encoder_layers": 2}, {"distil": False}),
    ({"num_encoder_layers": 2}, {"distil_kernel_size": 4}),
    ({}, {"volatility_attention": True}),
    ({"attention": "full"}, {"volatility_attention": True}),
    ({"volatility_attention": True}, {"volatility_window": 3}),
    ({}, {"positional_encoding": "sinusoidal"}),
    ({"time_decay": None}, {"time_decay": "bias"}),
    ({"time_decay": None}, {"time_decay": "scale"}),
    ({}, {"patch_length": 5}),
    ({"patch_length": 4}, {"patch_stride": 3}),
    ({}, {"norm": "batch"}),
    ({"num_encoder_layers": 2}, {"residual_attention": True}),
    ({}, {"channel_embedding": True}),
    ({}, {"cycle_length": 6}),
    ({"channel_embedding": True}, {"head_dropout": 0.6}),
]
VARIANTS = [
    (name, base, change)
    for name in ARCHITECTURES
    for base, change in CHANGES
    if {*base, *change} <= config_fields(name)
]


def label(value):
    return value if isinstance(value, str) else ",".join(f"{k}={v}" for k, v in value.items())
