"""Convert the classifier, and nothing that we added, to float16 or INT8."""

import logging
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from demur.errors import DemurError, first_line
from demur.format.card import Precision
from demur.format.guard_file import INPUT, TENSOR
from demur.images.preparing import Pixels
from demur_calibrate.classifier.precision.rounding import Rounding
from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.builder import PREFIX
from demur_calibrate.tensor_names import PENULTIMATE


def own_precision(model: onnx.ModelProto) -> Precision:
    graph = model.graph
    quantising = [node for node in graph.node if "quantize" in node.op_type.lower()]
    if quantising:
        zero_points = [
            queries.constant_value(graph, node.input[2]) if len(node.input) > 2 else None
            for node in quantising
        ]
        symmetric = all(z is not None and z.dtype == np.int8 and not z.any() for z in zero_points)
        return "int8-tensorrt" if symmetric else "int8"
    half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.initializer)
    return "fp16" if half else "fp32"


def kept_in_float(model: onnx.ModelProto) -> list[str]:
    """Our own nodes, and the last layer: coarse logits would tie the scores."""
    penultimate = queries.producers(model.graph)[PENULTIMATE].input[0]
    last_layer = queries.data_tensors(model.graph, [penultimate])
    return [
        node.name
        for node in model.graph.node
        if node.name.startswith(PREFIX) or last_layer.intersection(node.input)
    ]


def quantised_operators(model: onnx.ModelProto) -> list[str]:
    # A transformer's residual stream has outliers that 8 bits cannot hold.
    convolutional = sum(node.op_type == "Conv" for node in model.graph.node) > 1
    return ["Conv", "Gemm", "MatMul", *(["Add", "MaxPool", "Relu"] if convolutional else [])]


def convert(
    model: onnx.ModelProto,
    precision: Precision,
    batches: Iterable[Pixels],
    spared: Collection[str] = (),
) -> onnx.ModelProto:
    """A converted copy, but for the `spared` nodes. `batches` set the INT8 ranges and weights."""
    kept = [*kept_in_float(model), *spared]
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)  # the tools advise steps that do not apply to this graph
    try:
        if precision == "fp16":
            converted = _to_half(model, kept)
        else:
            converted = to_int8(model, kept, batches, symmetric=precision == "int8-tensorrt")
    except (AssertionError, ValueError, RuntimeError) as error:
        raise DemurError(
            f"ONNX Runtime's tools cannot convert this model to {precision} ({first_line(error)}). "
            "Use another --precision."
        ) from error
    finally:
        logging.disable(before)
    editing.replace_all(converted.opset_import, model.opset_import)
    converted = editing.cut(converted, model.graph.output)
    editing.strip_provenance(converted)
    converted.ir_version = model.ir_version
    return converted


def _to_half(model: onnx.ModelProto, kept: list[str]) -> onnx.ModelProto:
    half: onnx.ModelProto = convert_float_to_float16(
        editing.copy_of(model), keep_io_types=True, node_block_list=kept
    )
    OnnxModel.graph_topological_sort(half.graph, is_deterministic=True)
    # Between two float32 nodes the converter casts down and up again, which would round.
    made_by, casts = queries.producers(half.graph), {}
    for node in half.graph.node:
        down = made_by.get(node.input[0]) if _casts_to(node, onnx.TensorProto.FLOAT) else None
        if down is not None and _casts_to(down, onnx.TensorProto.FLOAT16):
            casts[node.output[0]] = down.input[0]
    for node in half.graph.node:
        if node.output[0] in casts:
            source = casts[node.output[0]]
            node.CopyFrom(onnx.helper.make_node("Identity", [source], node.output, node.name))
    # A second look, and a guard that takes floats, start from TENSOR: keep that name in float32.
    entering = queries.producers(half.graph)[TENSOR]
    if _casts_to(entering, onnx.TensorProto.FLOAT16):
        half = editing.renamed(half, {TENSOR: f"{TENSOR}/half"})
        half = editing.renamed(half, {entering.input[0]: TENSOR})
    return half


def _casts_to(node: onnx.NodeProto, element: int) -> bool:
    return node.op_type == "Cast" and any(a.name == "to" and a.i == element for a in node.attribute)


def _adds_a_scalar(model: onnx.ModelProto, node: onnx.NodeProto) -> bool:
    """As GELU does. TensorRT cannot dequantise a scalar."""
    stored = (queries.constant_value(model.graph, name) for name in node.input)
    return node.op_type == "Add" and any(value is not None and value.size == 1 for value in stored)


class _Ranges(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: Iterable[Pixels]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> dict[str, Pixels] | None:
        batch = next(self._batches, None)
        return None if batch is None else {INPUT: batch}


def to_int8(
    model: onnx.ModelProto, kept: list[str], batches: Iterable[Pixels], symmetric: bool
) -> onnx.ModelProto:
    # Averaging each batch's extremes keeps one odd image from coarsening every range.
    options: dict[str, Any] = {"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.1}
    if symmetric:  # TensorRT takes only zero points of 0, and no quantised bias
        options |= {"ActivationSymmetric": True, "QuantizeBias": False}
        kept = [*kept, *(node.name for node in model.graph.node if _adds_a_scalar(model, node))]
    rounding = Rounding(model, kept)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            target,
            _Ranges(rounding.watching(batches)),
            op_types_to_quantize=quantised_operators(model),
            per_channel=True,
            # x86 without VNNI adds pairs of products in 16 bits, which 8-bit weights overflow.
            reduce_range=True,
            activation_type=quantization.QuantType.QInt8
            if symmetric
            else quantization.QuantType.QUInt8,
            nodes_to_exclude=kept,
            extra_options=options,
        )
        quantised = onnx.load(target)
    rounding.apply(quantised.graph)
    return quantised
