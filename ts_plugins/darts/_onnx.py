"""Export to one ONNX file, from raw values to raw forecasts."""

import copy
import json
import os
import tempfile
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from darts.utils.data.torch_datasets.utils import PLModuleInput
from darts.utils.onnx.inference import ONNX_SPEC_METADATA_KEY, OnnxModelSpec
from onnx import numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxscript import opset18 as op
from torch import Tensor, nn

from ._datasets import from_stock
from ._quiet import quiet

_LEAST_STACK = 2**14
_FEATURES = (
    "past_target",
    "past_covariates",
    "historic_future_covariates",
    "future_covariates",
    "static_covariates",
)


class _Chunk(nn.Module):
    """(B, H, C, P): the forecast, or the likelihood's parameters as `predict` gives them."""

    def __init__(self, module: Any, names: list[str]) -> None:
        super().__init__()
        self.network, self.objective, self.names = module.network, module.objective, names

    def forward(self, *tensors: Tensor) -> Tensor:
        given = dict(zip(self.names, tensors, strict=True))
        phase = given.pop("phase", None)
        windows = from_stock(PLModuleInput(**given))._replace(phase=phase)
        output = self.objective(self.network(*windows.inputs()))
        likelihood = self.objective.likelihood
        return (
            likelihood.predict_likelihood_parameters(output).view_as(output)
            if likelihood
            else output
        )


def _running_maximum(x: Any, dim: int) -> Any:
    """ONNX has no `cummax`. `bridge` applies it to small integers along axis 1, as pooling can."""
    length = x.shape[1]
    rows = op.Transpose(op.Cast(x, to=onnx.TensorProto.FLOAT), perm=[0, 2, 1])
    pooled, _ = op.MaxPool(rows, kernel_shape=[length], pads=[length - 1, 0])
    values = op.CastLike(op.Transpose(pooled, perm=[0, 2, 1]), x)
    return values, op.Identity(values)  # The indices are not used.


def export(model: Any, path: str | os.PathLike, quantize: bool) -> None:
    """Write the file, with the description that Darts' own ONNX runner reads."""
    module = copy.deepcopy(model).model.cpu().eval()
    arrays = {name: getattr(model.train_sample, name) for name in _FEATURES}
    example = {
        k: torch.tensor(x).expand(3, -1, -1).clone() for k, x in arrays.items() if x is not None
    }
    features = list(example)
    if getattr(model, "cycle_length", None):
        example["phase"] = torch.arange(3)
    with warnings.catch_warnings(), quiet(names=("torch.onnx", "onnxscript", "onnx_ir", "")):
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Chunk(module, list(example)).eval(),
            tuple(example.values()),
            input_names=list(example),
            output_names=["prediction"],
            dynamic_shapes=(tuple({0: "batch"} for _ in example),),
            custom_translation_table={torch.ops.aten.cummax.default: _running_maximum},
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
        ["prediction"],
    )
    properties = {
        ONNX_SPEC_METADATA_KEY: asdict(spec),
        "ts_plugins.schema": module.get_extra_state()["schema"],
    }
    onnx.helper.set_model_props(proto, {key: json.dumps(x) for key, x in properties.items()})
    onnx.save(proto, os.fspath(path))


def _quantized(proto: Any) -> Any:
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
        )
        proto = onnx.load(Path(folder, "model.onnx"))
    # The quantiser knows only plain matrices. FEDformer's stacks of them are just stored as INT8.
    for stack in [x for x in proto.graph.initializer if len(x.dims) > 3 and x.data_type == x.FLOAT]:
        name, values = stack.name, numpy_helper.to_array(stack)
        if values.size >= _LEAST_STACK:
            scale = np.array(np.abs(values).max() / 127)
            stack.CopyFrom(
                numpy_helper.from_array((values / scale).round().astype(np.int8), f"{name}.int8")
            )
            proto.graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
            inputs = [f"{name}.int8", f"{name}.scale"]
            proto.graph.node.insert(0, onnx.helper.make_node("DequantizeLinear", inputs, [name]))
    proto.graph.ClearField("value_info")
    return proto
