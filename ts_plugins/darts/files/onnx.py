"""Export to one ONNX file, from raw values to raw forecasts."""

import copy
import json
import tempfile
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import torch
from darts.models.forecasting.torch_forecasting_model import TorchForecastingModel
from darts.utils.data.torch_datasets.utils import PLModuleInput
from darts.utils.onnx.inference import ONNX_SPEC_METADATA_KEY, OnnxModelSpec
from onnx import numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import Tensor, nn

from ...guards import lock_of, replacing
from ...networks.layers.normalisation import newest, running_change
from .._module import ForecastModule
from .._quiet import quiet
from ..data.datasets import from_stock
from .onnx_operators import TRANSLATIONS

# A stack of matrices with fewer numbers than this is not worth quantising.
_LEAST_STACK = 2**14
_OPSET = 20
_HISTORIES = "past_target", "past_covariates", "historic_future_covariates"
_FEATURES = *_HISTORIES, "future_covariates", "static_covariates"


def _context(rows: Tensor, length: int) -> Tensor:
    """The window that ends (B, T, K) rows, which may be fewer than its `length`."""
    return newest(nn.functional.pad(rows, (0, 0, length, 0), value=torch.nan), length)


class _Chunk(nn.Module):
    """From histories of any length to one chunk's (B, H, C, P), as `predict` gives it.

    With quantiles, the (B, H, C) point forecast follows.
    """

    def __init__(self, module: ForecastModule, names: list[str]) -> None:
        super().__init__()
        self.network, self.objective, self.names = module.network, module.objective, names

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given, L = dict(zip(self.names, tensors, strict=True)), self.network.shapes.context
        history = given["past_target"]
        change, lowest = running_change(history)[:, -1], history.nan_to_num().amin(1)
        phase, dates = given.pop("phase", None), given.pop("dates", None)
        given |= {name: _context(x, L) for name, x in given.items() if name in _HISTORIES}
        windows = from_stock(PLModuleInput(**given))._replace(
            change=change, lowest=lowest, phase=phase, dates=dates
        )
        objective, forecast = self.objective, self.network(**windows.inputs())
        if not objective.has_quantiles:
            return (objective.parameters_of(objective.shape(forecast)),)
        described = objective.describe(forecast)
        return objective.parameters_of(described[..., 1:]), described[..., 0]


def export(model: TorchForecastingModel, path: Path, quantize: bool) -> None:
    """Write the file, with the description that Darts' own ONNX runner reads."""
    with lock_of(model):
        module = copy.deepcopy(model).model
    assert module is not None
    module.cpu().eval()
    example, axes = {}, []
    for name in _FEATURES:
        if (array := getattr(model.train_sample, name)) is not None:
            # The exporter would take a size of 1, or one that two axes share, as fixed.
            repeats = 3 if name in _HISTORIES else 1
            example[name] = torch.tensor(array).repeat(2, repeats, 1)
            axes.append({0: "batch"} | ({1: f"{name}_steps"} if name in _HISTORIES else {}))
    features, outputs = (
        list(example),
        ["prediction", "point"] if module.objective.has_quantiles else ["prediction"],
    )
    if model.needs_phase:
        example["phase"] = torch.arange(2)
        axes.append({0: "batch"})
    if module.network.effects.kinds is not None:
        steps = model.input_chunk_length + model.output_chunk_length
        example["dates"] = torch.arange(steps).repeat(2, 1)
        axes.append({0: "batch"})
    with warnings.catch_warnings(), quiet(names=("torch.onnx", "onnxscript", "onnx_ir", "")):
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Chunk(module, list(example)).eval(),
            tuple(example.values()),
            input_names=list(example),
            output_names=outputs,
            opset_version=_OPSET,
            dynamic_shapes=(tuple(axes),),
            custom_translation_table=TRANSLATIONS,
            verbose=False,
        )
        assert program is not None
        proto = program.model_proto
        if quantize:
            proto = _quantized(proto)
    # These hold stack traces, which outweigh a small model and name local paths.
    for node in proto.graph.node:
        del node.metadata_props[:]
    spec = OnnxModelSpec(
        model.input_chunk_length,
        model.output_chunk_length,
        model.output_chunk_shift,
        model.uses_past_covariates,
        model.uses_future_covariates,
        model.uses_static_covariates,
        model.likelihood and model.likelihood.parameter_names,
        features,
        list(example),
        outputs,
    )
    properties = {
        ONNX_SPEC_METADATA_KEY: asdict(spec),
        "ts_plugins.schema": module.get_extra_state()["schema"],
    }
    onnx.helper.set_model_props(proto, {key: json.dumps(x) for key, x in properties.items()})
    with replacing(path) as (draft,):
        onnx.save(proto, draft)


def _quantized(proto: onnx.ModelProto) -> onnx.ModelProto:
    """INT8 weights for the architecture's products. The linear skip keeps its precision."""
    inside = [
        node.name
        for node in proto.graph.node
        if any(
            p.key == "namespace" and "network.architecture" in p.value for p in node.metadata_props
        )
    ]
    del proto.graph.value_info[:]  # The quantiser infers shapes anew, after transposing weights.
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(
            proto,
            Path(folder, "model.onnx"),
            op_types_to_quantize=["MatMul"],
            nodes_to_quantize=[*inside, *(f"{name}_MatMul" for name in inside)],
            per_channel=True,
            weight_type=QuantType.QInt8,
            reduce_range=True,  # Without VNNI, a CPU's sums of full-range products saturate.
        )
        proto = onnx.load(Path(folder, "model.onnx"))
    # The quantiser knows only plain matrices. FEDformer's stacks of them are just stored as INT8.
    for stack in [x for x in proto.graph.initializer if len(x.dims) > 3 and x.data_type == x.FLOAT]:
        name, values = stack.name, numpy_helper.to_array(stack)
        if values.size >= _LEAST_STACK:
            scale = np.array(np.abs(values).max() / np.iinfo(np.int8).max)
            stack.CopyFrom(
                numpy_helper.from_array((values / scale).round().astype(np.int8), f"{name}.int8")
            )
            proto.graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
            inputs = [f"{name}.int8", f"{name}.scale"]
            proto.graph.node.insert(0, onnx.helper.make_node("DequantizeLinear", inputs, [name]))
    proto.graph.ClearField("value_info")
    return proto
