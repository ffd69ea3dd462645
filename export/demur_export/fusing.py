"""Join the tapped classifier and the detector into the guard's graph."""

import numpy as np
import onnx
from onnx import version_converter

from demur.format.card import Card
from demur.format.guard_file import INPUT, TENSOR, THRESHOLD
from demur.format.rewriting import under_card
from demur.version import __version__
from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.builder import Builder, declare
from demur_calibrate.tensor_names import OUTPUT_TYPES
from demur_export.tuning import tune


def fuse(classifier: onnx.ModelProto, detector: onnx.ModelProto, card: Card) -> bytes:
    """The guard file; `classifier` is used up. Taps that the detector does not read are dropped."""
    graph, batch = classifier.graph, 1 if card.one_at_a_time else "N"
    if card.opset != queries.opset_of(detector):
        detector = version_converter.convert_version(detector, card.opset)
        # The converter makes up names that the classifier's own conversion may have used.
        made = [n for node in detector.graph.node for n in node.output if n.startswith("_v_")]
        detector = editing.renamed(detector, {name: f"{THRESHOLD}/{name}" for name in made})
    graph.node.extend(detector.graph.node)
    graph.initializer.extend(detector.graph.initializer)
    tune(classifier, card.precision)

    outputs = [declare(name, [batch], dtype) for name, dtype in OUTPUT_TYPES.items()]
    outputs.append(declare("logits", [batch, len(card.classes)]))
    if card.input == "float":
        _restore_pixels(graph, card)
        tensor = declare(TENSOR, [batch, *card.tensor.shape])
        guard = editing.renamed(editing.cut(classifier, outputs, [tensor]), {TENSOR: INPUT})
    else:
        guard = editing.cut(classifier, outputs)

    editing.strip_provenance(guard)
    guard.producer_name, guard.producer_version = "demur", __version__
    return under_card(guard.SerializeToString(), card)


def _restore_pixels(graph: onnx.GraphProto, card: Card) -> None:
    """The rule for dead frames reads pixels, so it has to undo the caller's normalising."""
    builder, (height, width, channels) = Builder("restored"), card.preparation.shape
    raw = queries.data_tensors(graph, [INPUT]) - queries.data_tensors(graph, [TENSOR])
    readers = [
        node
        for node in graph.node
        if node.op_type in ("Flatten", "Reshape") and raw >= {node.input[0], node.output[0]}
    ]
    x = TENSOR
    if card.tensor.layout == "nchw":
        x = builder.op(
            "Transpose", builder.reshape(x, -1, channels, height, width), perm=[0, 2, 3, 1]
        )
    scale, shift = (np.tile(v, width) for v in card.tensor.scale_and_shift())
    rows = builder.reshape(x, -1, height, width * channels)
    pixels = builder.op("Div", builder.op("Sub", rows, shift), scale)
    if card.tensor.bgr:
        pixels = builder.op(
            "MatMul", builder.reshape(pixels, -1, height * width, 3), np.eye(3)[::-1]
        )
    for node in readers[:1]:  # the rest follow from it
        node.input[0] = pixels
    builder.add_to(graph)
