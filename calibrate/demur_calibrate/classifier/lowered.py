"""The lowered classifier: the graph that ships, from uint8 image to logits and taps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from demur.errors import DemurError, first_line
from demur.format.card import Precision, TensorInput
from demur.format.guard_file import INPUT, TENSOR
from demur.images.preparing import Preparation
from demur.self_test import synthetic_image
from demur_calibrate.classifier import dropout, frame_tap
from demur_calibrate.classifier.loading import Classifier
from demur_calibrate.classifier.precision.converting import own_precision
from demur_calibrate.classifier.taps import TapFinder
from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.builder import Builder, declare
from demur_calibrate.graph.running import Session
from demur_calibrate.tensor_names import (
    DEPTHS,
    FRAME,
    PENULTIMATE,
    PIXELS,
    UNCERTAINTY,
)


@dataclass(frozen=True, eq=False)
class Lowered:
    model: onnx.ModelProto
    one_at_a_time: bool
    precision: Precision
    multiply_adds: int
    taps: dict[str, int]  # the name and width of each depth in DEPTHS, in order
    own_dropout: bool
    view: str | None = None  # of the second look

    @property
    def widths(self) -> dict[str, int]:
        outputs = self.model.graph.output
        return {value.name: value.type.tensor_type.shape.dim[1].dim_value for value in outputs}

    @property
    def batch(self) -> int:
        """Images made at a time. Attacks draw by batch, so the machine has no say."""
        return int(np.clip(15 * 10**9 // (self.multiply_adds + 1), 4, 48))

    @property
    def session_batch(self) -> int:
        return 1 if self.one_at_a_time else self.batch


def lower(
    classifier: Classifier, tap_names: Sequence[str], need_uncertainty: bool, seed: int
) -> Lowered:
    normalised, preparation, modules = (
        classifier.graph,
        classifier.preparation,
        classifier.module_outputs,
    )
    finder = TapFinder(normalised, preparation.height / preparation.width)
    penultimate = finder.penultimate()
    depths = finder.named(tap_names, modules) if tap_names else finder.depths()
    model = editing.copy_of(normalised.model)
    builder = Builder("taps", queries.opset_of(model))
    widths = {"logits": normalised.types["logits"].shape[1], PENULTIMATE: finder.width(penultimate)}
    finder.add_means(builder, [penultimate], PENULTIMATE)
    if depths:
        tensors = [name for depth in depths for name in depth]
        finder.add_means(builder, tensors, DEPTHS)
        widths[DEPTHS] = sum(map(finder.width, tensors))

    # Harvesting it unasked lets `feinman` reuse the activations of another detector's run.
    sites = normalised.sites or {penultimate: dropout.DropoutSite(dropout.SUBSTITUTE_RATE)}
    precision = own_precision(model)
    cheap = dropout.repeats_only_dense_layers(model.graph, sites) and not normalised.one_at_a_time
    if need_uncertainty or (cheap and precision in ("fp32", "fp16")):
        dropout.add_uncertainty(builder, model.graph, sites, normalised.types, UNCERTAINTY, seed)
        widths[UNCERTAINTY] = 1

    frame_tap.add_frame_tap(builder, preparation)
    widths[FRAME] = frame_tap.WIDTH
    builder.add_to(model.graph)
    batch = 1 if normalised.one_at_a_time else "N"
    _prepend_normalisation(model.graph, preparation, classifier.tensor, batch)
    model = editing.cut(model, [declare(n, [batch, width]) for n, width in widths.items()])
    if need_uncertainty:
        _check_passes(model, preparation)
    # The outermost module that ends in a tensor names it best.
    names = {modules[name]: name for name in sorted(modules, key=len, reverse=True)}
    return Lowered(
        model,
        normalised.one_at_a_time,
        precision,
        finder.multiply_adds(),
        {
            " + ".join(names.get(name, name) for name in depth): sum(map(finder.width, depth))
            for depth in depths
        },
        bool(normalised.sites),
    )


def _prepend_normalisation(
    graph: onnx.GraphProto, preparation: Preparation, tensor: TensorInput, batch: int | str
) -> None:
    builder = Builder("preparation")
    # TensorRT allows nothing but a Cast on a uint8 input.
    x = builder.op("Cast", INPUT, to=onnx.TensorProto.FLOAT, output=PIXELS)
    if tensor.bgr:  # a Gather of single values would be many times slower
        x = builder.op("MatMul", x, np.eye(3)[::-1])
    # A whole row of constants: ONNX Runtime broadcasts three values a pixel many times slower.
    row = np.ones(preparation.shape[1:], np.float32)
    scale, shift = (row * values for values in tensor.scale_and_shift())
    x = builder.op("Mul", x, scale)
    if shift.any():
        x = builder.op("Add", x, shift)
    if tensor.layout == "nchw":
        x = builder.op("Transpose", x, perm=[0, 3, 1, 2])
    if len(tensor.shape) != 3:
        builder.reshape(x, -1, *tensor.shape)
    builder.nodes[-1].output[0] = TENSOR
    builder.add_to(graph, 0)
    editing.replace_all(graph.input, [declare(INPUT, [batch, *preparation.shape], np.uint8)])


def _check_passes(model: onnx.ModelProto, preparation: Preparation) -> None:
    try:
        Session(model)({INPUT: synthetic_image(0, preparation)[None]})
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise DemurError(
            f"The layers after this model's dropout cannot run as a batch ({first_line(error)}). "
            "Export the model with a free batch size, or choose another --detector."
        ) from error
