"""Export, run with onnxruntime alone."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from darts import TimeSeries
from darts.utils.likelihood_models.torch import GaussianLikelihood, QuantileRegression
from darts.utils.onnx.inference import run_onnx_prediction

from tests.behaviour.test_uncertainty import KINDS, likelihood_of, samples
from tests.helpers import STARTED, H, L, close, model, series
from tests.networks.variants import VARIANTS, label
from ts_plugins.darts.interface import Query, predictor_of
from ts_plugins.networks import Forecast, Surround

# The variants that bring operators of their own.
KEYS = {"version", "cross_activation", "attention", "volatility_attention", "positional_encoding"}
KEYS |= {"time_decay", "patch_length", "norm", "residual_attention", "distil_kernel_size"}
OTHER_OPERATORS = [v for v in VARIANTS if set(v[2]) & KEYS or (3, 8) in v[2].values()]


def check_export(name, dtype=np.float64, level=0.0, **arguments):
    y, past, future = [], series(columns="p", seed=7), series(90, "uv", seed=8)
    for seed in range(5):
        values = series(seed=seed).values()
        values[74, 1] = 1e3 * (seed == 2)
        values[[30, 72, 79 - seed], 0] = np.nan
        statics = pd.DataFrame({"size": [float(seed)]})
        y.append(
            series().with_values(level + 50 * values).with_static_covariates(statics).astype(dtype)
        )
    given = [past.astype(dtype)] * 5, [future.astype(dtype)] * 5
    fitted = model(name, **arguments).fit(y, *given)
    fitted.to_onnx("m.onnx")
    assert os.listdir() == ["m.onnx"]

    inputs = {
        "past_target": np.stack([s.values() for s in y]),
        "past_covariates": np.stack([past.values()] * 5).astype(dtype),
        "historic_future_covariates": np.stack([future.values()[:80]] * 5).astype(dtype),
        "future_covariates": np.stack([future.values()[80 : 80 + H]] * 5).astype(dtype),
        "static_covariates": np.stack([s.static_covariates_values() for s in y]),
    }
    if "cycle_length" in arguments:
        inputs["phase"] = np.full(5, 80)
    forecasts = fitted.predict(
        H, y, *given, predict_likelihood_parameters="likelihood" in arguments
    )
    session = onnxruntime.InferenceSession("m.onnx")
    for batch in (1, 5):
        actual, *point = session.run(None, {key: x[:batch] for key, x in inputs.items()})
        close(actual.reshape(batch, H, -1), [f.values() for f in forecasts[:batch]], 50 * 1e-4 / 2)
    if isinstance(arguments.get("likelihood"), QuantileRegression):
        predictor = predictor_of(fitted)
        means = predictor.points(predictor.windows(Query.of_ends(y, *given), H), H)
        close(point, [means], 50 * 1e-4 / 2)


@pytest.mark.slow
def test_the_pretrained_model_exports_its_quantiles():
    check_export("PretrainedTransformer", likelihood=QuantileRegression([0.1, 0.5, 0.9]))


def test_the_file_matches_predict_on_raw_values(name):
    check_export(name, level=1e9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "likelihood",
    [GaussianLikelihood(), QuantileRegression([0.1, 0.5, 0.9])],
    ids=["normal", "quantiles"],
)
def test_it_gives_a_likelihoods_parameters(likelihood):
    check_export(
        "ITransformer", np.float32, likelihood=likelihood, cycle_length=6, period_smoothing=2
    )


@pytest.mark.slow
@pytest.mark.parametrize(("name", "base", "change"), OTHER_OPERATORS, ids=label)
def test_the_variants_export(name, base, change):
    check_export(name, np.float32, **{**base, **change})


@pytest.mark.parametrize("name", ["PatchTST", "FEDformer"])
def test_int8_weights_are_a_third_of_the_size_and_darts_can_run_both(name):
    y = series(200)
    fitted = model(
        name, d_model=128, dim_feedforward=512, num_encoder_layers=2, linear_skip=False
    ).fit(y)
    for path, quantize, tolerance in (("full.onnx", False, 1e-4), ("small.onnx", True, 0.05)):
        fitted.to_onnx(path, quantize=quantize)
        forecast = run_onnx_prediction(H, onnxruntime.InferenceSession(path), y, verbose=False)
        close(forecast.values(), fitted.predict(H).values(), tolerance)
    assert os.path.getsize("small.onnx") < os.path.getsize("full.onnx") / 3


def run(inputs):
    arrays = {name: x.values()[None] for name, x in inputs.items()}
    return onnxruntime.InferenceSession("m.onnx").run(None, arrays)[0][0].reshape(H, -1)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kind", KINDS)
def test_every_likelihood_exports(kind, dtype, monkeypatch):
    def forward(network, past_target, **_):
        """Tracing the whole network would take most of the time, and other tests do it."""
        newest = past_target[:, -H:]
        shift, scale = newest[:, :1], 1 + newest[:, -1:] / 10
        output = ((newest - shift) / scale).float().tanh().unsqueeze(-1)
        return Forecast(output.repeat(1, 1, 1, network.shapes.parameters), shift, scale)

    y = TimeSeries.from_values(samples(np.random.default_rng(0), 3000)[kind].astype(dtype))
    fitted = model("ITransformer", likelihood=likelihood_of(kind)).fit(y)
    monkeypatch.setattr(Surround, "forward", forward)
    fitted.to_onnx("m.onnx")
    expected = fitted.predict(H, predict_likelihood_parameters=True).values()
    np.testing.assert_allclose(run({"past_target": y}), expected, rtol=1e-3)


@pytest.mark.slow
def test_given_a_history_the_file_agrees_on_flat_and_empty_windows():
    y, past = 1000 * series(), series(columns="p", seed=1)
    fitted = model("ITransformer", linear_skip=False).fit(y, past)
    fitted.to_onnx("m.onnx")
    for scale, filler in ((1, 0.5), (1e-3, 0.5), (0, 0.5), (1, np.nan)):
        target, covariate = scale * y.values(), past.values()
        target[-2 * L :], covariate[-2 * L :] = filler, filler
        target, covariate = y.with_values(target), past.with_values(covariate)
        expected = fitted.predict(H, target, covariate).values()
        close(run({"past_target": target, "past_covariates": covariate}), expected, 1e-3)


@pytest.mark.slow
def test_a_failed_export_leaves_the_earlier_file(monkeypatch):
    def fill_the_disk(proto, path):
        Path(path).write_bytes(b"half")
        raise OSError("No space left on device")

    Path("m.onnx").write_bytes(b"good")
    monkeypatch.setattr(onnx, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        model("ITransformer").fit(series()).to_onnx("m.onnx")
    assert {file.name: file.read_bytes() for file in Path().iterdir()} == {"m.onnx": b"good"}


@pytest.mark.slow
def test_the_file_keeps_counts_above_zero():
    y = series(columns="a").with_values(np.arange(79.0, -1, -1)[:, None])
    model("ITransformer", **STARTED).fit(y).to_onnx("m.onnx")
    (forecast,) = onnxruntime.InferenceSession("m.onnx").run(
        None, {"past_target": y.values()[None]}
    )
    assert (forecast == 0).all()
