"""Bring any ONNX classifier to one form: float32 TENSOR in, float32 `logits` out, any batch."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, version_converter

from demur.errors import DemurError, first_line
from demur.format.guard_file import TENSOR
from demur.limits import MAX_CLASSES
from demur_calibrate.classifier.dropout import DropoutSite, take_sites
from demur_calibrate.classifier.integer_endings import dequantise_ending
from demur_calibrate.classifier.scikit_endings import in_plain_operators
from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.builder import IR_VERSION, OPSET, PREFIX, Builder, declare
from demur_calibrate.graph.running import Session, TensorType, close, tensor_types

Ending = Literal["logits", "probabilities"]
LEAST_PROBABILITY = 1e-37
_RESERVED = {"image", "label", "confidence", "score", "reject", "reason", "logits"}
_RELABELLING = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Log"}
_RELABELLING |= {"QuantizeLinear", "DequantizeLinear"}
_SQUASHING = {"Softmax", "LogSoftmax", "Sigmoid"}


@dataclass(frozen=True)
class Normalised:
    model: onnx.ModelProto
    one_at_a_time: bool
    ending: Ending  # what the original model returned
    sites: dict[str, DropoutSite]
    types: dict[str, TensorType]


def image_input(graph: onnx.GraphProto) -> onnx.ValueInfoProto:
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in stored]
    if len(inputs) != 1:
        raise DemurError(
            f"The model has {len(inputs)} inputs ({', '.join(value.name for value in inputs)}). "
            "demur guards classifiers of one image: export it with the image as its only input."
        )
    return inputs[0]


def declared_shape(value: onnx.ValueInfoProto) -> list[int | None]:
    return [
        dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim
    ]


def normalise(model: onnx.ModelProto, examples: NDArray[np.float32]) -> Normalised:
    """Changes `model`. `examples` are a few different inputs, which check each step."""
    _refuse_odd_constants(model.graph)
    editing.sort_nodes(model)
    sites = take_sites(model)
    source = image_input(model.graph)
    batch = declared_shape(source)[0] or 1
    editing.replace_all(model.graph.input, [source])
    _drop_unused_domains(model)
    model.ir_version = max(IR_VERSION, helper.find_min_ir_version_for(model.opset_import, True))
    dtype = helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
    fed = np.resize(examples, (batch, *examples.shape[1:])).astype(dtype)
    if queries.opset_of(model) < 7:
        raise DemurError(
            f"The model has opset {queries.opset_of(model)}, older than ONNX Runtime can run. "
            "Export it again, at opset 7 or later."
        )
    _types(model, fed)
    model = _at_our_opset(model, fed)
    in_plain_operators(model)
    dequantise_ending(model)
    model, ending = _wrap(model, _types(model, fed), fed)
    _drop_unused_domains(model)

    fed = fed.astype(np.float32)
    types = tensor_types(model, fed)
    whole_batches = np.resize(examples, (batch * len(examples), *examples.shape[1:]))
    expected = Session(model, batch)({TENSOR: whole_batches})["logits"][: len(examples)]
    freed = _with_free_batch(model, types, batch)
    tolerance = 1e-3 if dtype != np.float16 else 2e-2
    # Dynamic quantisation takes its range from the whole batch: neighbours would move a score.
    coupled = any(node.op_type.startswith("DynamicQuantize") for node in model.graph.node)
    one_at_a_time = coupled or not _gives(freed, examples, len(examples), expected, tolerance)
    if batch > 1 or not one_at_a_time:
        model = freed
        if not _gives(model, examples, 1, expected, tolerance):
            raise DemurError(
                f"The model works only on batches of {batch}, or mixes the images of a batch. "
                "Export it in eval mode, with a batch size that is free or 1."
            )
    for value in (*model.graph.input, *model.graph.output) if one_at_a_time else ():
        value.type.tensor_type.shape.dim[0].dim_value = 1
    types = tensor_types(model, examples[: 1 if one_at_a_time else 2])
    sites = {name: site for name, site in sites.items() if name in types}
    return Normalised(model, one_at_a_time, ending, sites, types)


def _refuse_odd_constants(graph: onnx.GraphProto) -> None:
    """ONNX Runtime runs these, but an edit would lose them or pick the wrong one."""
    for body in queries.all_graphs(graph):
        attributes = (attribute for node in body.node for attribute in node.attribute)
        if body.sparse_initializer or any(a.HasField("sparse_tensor") for a in attributes):
            raise DemurError("The model has sparse weights. Export it again with dense ones.")
        for name, count in Counter(tensor.name for tensor in body.initializer).most_common(1):
            if count > 1:
                raise DemurError(f"The model has {count} weights called {name!r}. Export it again.")


def _types(model: onnx.ModelProto, example: NDArray[Any]) -> dict[str, TensorType]:
    try:
        return tensor_types(model, example)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise DemurError(
            f"ONNX Runtime cannot run this model on an input of shape {example.shape} "
            f"({first_line(error)}). Check --size, or export the model again."
        ) from error


def _drop_unused_domains(model: onnx.ModelProto) -> None:
    used = {node.domain for graph in queries.all_graphs(model.graph) for node in graph.node}
    used |= {"", "ai.onnx"} | {node.domain for f in model.functions for node in f.node}
    editing.replace_all(model.opset_import, [o for o in model.opset_import if o.domain in used])


def _at_our_opset(model: onnx.ModelProto, example: NDArray[Any]) -> onnx.ModelProto:
    """Opset 17 runs on every TensorRT from 8.5. A newer model stays as it is if it must."""
    opset = queries.opset_of(model)
    if opset == OPSET:
        return model
    inputs = {model.graph.input[0].name: example}
    try:
        converted = version_converter.convert_version(model, OPSET)
        for node in converted.graph.node:  # the converter leaves this opset-18 attribute behind
            if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum":
                kept = [a for a in node.attribute if a.name != "noop_with_empty_axes"]
                editing.replace_all(node.attribute, kept)
        converted.ir_version = IR_VERSION
        before, after = Session(model)(inputs), Session(converted)(inputs)
        floats = [name for name in before if before[name].dtype.kind == "f"]
        if all(close(after[name], before[name], 1e-3) for name in floats):
            return converted
        problem = "its outputs change"
    except Exception as error:  # the converter raises whatever its C++ does
        problem = first_line(error)
    if opset > OPSET:
        return model
    raise DemurError(
        f"The model's opset {opset} cannot be converted to {OPSET} ({problem}). "
        f"Export it again at opset {OPSET}."
    )


def _scores_output(graph: onnx.GraphProto, types: dict[str, TensorType]) -> str:
    shapes = {value.name: types[value.name].shape for value in graph.output if value.name in types}
    described = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
    maps = any(sum(size > 1 for size in shape[1:]) > 1 for shape in shapes.values())
    scores = [name for name in shapes if types[name].dtype.kind == "f"]
    if len(scores) > 1:
        scores = [name for name in scores if re.search("logit|prob", name, re.I)][:1]
    if maps or not scores or any(re.search("box", name, re.I) for name in shapes):
        raise DemurError(
            f"The model gives {described or 'no tensor'}, not one score for each class: it looks "
            "like a detector or a segmenter. demur guards whole-image classifiers; if this is one, "
            "export it with its logits as the only output."
        )
    return scores[0]


def _wrap(
    model: onnx.ModelProto, types: dict[str, TensorType], example: NDArray[Any]
) -> tuple[onnx.ModelProto, Ending]:
    """Give the graph our input and output, without a final Softmax, which loses precision."""
    graph = model.graph
    output = _scores_output(graph, types)
    batch, source = len(example), graph.input[0].name
    width = int(np.prod(types[output].shape)) // batch
    if width > MAX_CLASSES:
        raise DemurError(f"The model has {width:,} outputs; the limit is {MAX_CLASSES:,} classes.")
    made_by, name = queries.producers(graph), output
    # However the graph comes by them, probabilities must not be taken for logits.
    values = Session(model)({source: example})[output].reshape(batch, -1).astype(float)
    take_log = width > 1 and values.min() >= 0 and np.allclose(values.sum(1), 1, atol=2e-3)
    logged, ending = False, "probabilities" if take_log else "logits"
    while name in made_by and made_by[name].op_type in _RELABELLING | _SQUASHING:
        operator, name = made_by[name].op_type, made_by[name].input[0]
        logged |= operator in ("Log", "LogSoftmax")
        if operator in _SQUASHING:
            if not (take_log and operator == "Sigmoid"):
                output, ending, take_log = name, "logits" if logged else "probabilities", False
            break

    before, after = Builder("input"), Builder("logits", queries.opset_of(model))
    entering = TENSOR
    if example.dtype != np.float32:
        if example.dtype.kind != "f":
            entering = before.op("Round", entering)  # Cast truncates
        entering = before.op("Cast", entering, to=helper.np_dtype_to_tensor_dtype(example.dtype))
    names = {name: f"classifier/{name}" for name in _RESERVED} | {source: entering}
    logits = names.get(output, output)
    if types[output].dtype != np.float32:
        logits = after.op("Cast", logits, to=onnx.TensorProto.FLOAT)
    if len(types[output].shape) != 2:
        logits = after.reshape(logits, -1, width)
    if take_log:
        logits = after.op("Log", after.op("Max", logits, LEAST_PROBABILITY))
    if width == 1:  # sigmoid(z) is softmax([0, z])
        logits = after.op("MatMul", logits, [[0, 1]])
    after.op("Identity", logits, output="logits")

    model = editing.renamed(model, names)
    before.add_to(model.graph, 0)
    after.add_to(model.graph)
    editing.replace_all(model.graph.input, [declare(TENSOR, ["N", *example.shape[1:]])])
    model = editing.cut(model, [declare("logits", ["N", max(width, 2)])])
    for position, node in enumerate(model.graph.node):  # the quantiser tells nodes apart by name
        if not node.name.startswith(PREFIX):
            node.name = f"{node.op_type}_{position}"
    editing.strip_provenance(model)
    return model, "probabilities" if ending == "probabilities" else "logits"


def _with_free_batch(
    model: onnx.ModelProto, types: dict[str, TensorType], batch: int
) -> onnx.ModelProto:
    """A copy whose Reshapes take the batch size from their data."""
    freed, builder = editing.copy_of(model), Builder("batch")
    from_image = queries.data_tensors(freed.graph, [TENSOR])
    for node in freed.graph.node:
        if node.op_type == "Reshape" and node.input[0] in from_image:
            target = queries.constant_value(freed.graph, node.input[1])
            if target is not None and len(target) and target[0] > 0 and target[0] % batch == 0:
                node.input[1] = builder.integers(-1, *types[node.output[0]].shape[1:])
    builder.add_to(freed.graph)
    return editing.cut(freed, model.graph.output)


def _gives(
    model: onnx.ModelProto,
    examples: NDArray[np.float32],
    batch: int,
    expected: NDArray[np.float32],
    tolerance: float,
) -> bool:
    try:
        return close(Session(model, batch)({TENSOR: examples})["logits"], expected, tolerance)
    except Exception:  # any failure means that this batch size is not for this graph
        return False
