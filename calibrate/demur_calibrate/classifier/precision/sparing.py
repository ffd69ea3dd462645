"""Find the layers that INT8 hurts, and leave them in float.

Harm is noise in the lead of the float network's answer over its runner-up. It needs no labels, and
it roughly adds up over layers, so each is measured by quantising it alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray
from scipy.special import ndtr

from demur.format.card import Precision
from demur.format.guard_file import INPUT
from demur.images.preparing import Pixels
from demur_calibrate.classifier.precision.converting import (
    convert,
    kept_in_float,
    quantised_operators,
)
from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.running import Session
from demur_calibrate.progress import progress_bar

# The share of answers that the noise may change. Accuracy falls by a third to a half of that.
MOST_CHANGED = 0.03
_TO_RANK = 24  # images that set one layer's ranges, and as many others that judge it
_RUINED = 1e6  # the error of a lead that is no longer a number


@dataclass(frozen=True)
class Quantised:
    model: onnx.ModelProto
    layers: int
    spared: int


@dataclass(eq=False)
class _Layer:
    names: list[str]  # of its node, and of the Relu that goes with it
    reads: list[str]
    makes: list[str]  # before and after any Relu or Clip
    has_weights: bool


class _Leads:
    """Of the float network, on some images."""

    def __init__(self, model: onnx.ModelProto, images: Pixels, batch: int) -> None:
        self._images, self._batch = images, batch
        logits = self._logits(model)
        finite = np.isfinite(logits).all(1)
        self._images, logits = images[finite], logits[finite]
        self._best_two = np.argsort(logits)[:, -2:]
        self._own = self._of(logits)

    def _logits(self, model: onnx.ModelProto) -> NDArray[np.float32]:
        session = Session(editing.cut(model, [onnx.ValueInfoProto(name="logits")]), self._batch)
        return session({INPUT: self._images})["logits"]

    def _of(self, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.diff(np.take_along_axis(logits, self._best_two, 1))[:, 0]

    def noise(self, converted: onnx.ModelProto) -> float:
        """Its variance."""
        errors = self._of(self._logits(converted)) - self._own
        return float(np.mean(np.nan_to_num(errors, nan=_RUINED).clip(-_RUINED, _RUINED) ** 2))

    def can_bear(self, noise: float) -> bool:
        return not noise or bool(ndtr(-self._own / noise**0.5).mean() <= MOST_CHANGED)


def quantise(
    model: onnx.ModelProto, precision: Precision, images: Pixels, batch: int, progress: bool
) -> Quantised:
    def converted(pixels: Pixels, spared: Sequence[_Layer]) -> onnx.ModelProto:
        batches = (pixels[start : start + batch] for start in range(0, len(pixels), batch))
        return convert(
            model, precision, batches, [name for layer in spared for name in layer.names]
        )

    layers, leads = _layers(model), _Leads(model, images, batch)
    with progress_bar("Converting precision", 1, progress) as bar:
        result, count = converted(images, []), 0
        bar.update()
    if leads.can_bear(leads.noise(result)):
        return Quantised(result, len(layers), 0)

    few, harms = _Leads(model, images[-_TO_RANK:], batch), []
    with progress_bar("Trying each layer", len(layers), progress) as bar:
        for layer in layers:
            others = [other for other in layers if other is not layer]
            harms.append(few.noise(converted(images[:_TO_RANK], others)))
            bar.update()
    worst_first = np.argsort(harms, kind="stable")[::-1]
    left = np.cumsum(np.array(harms)[worst_first][::-1])[::-1]  # with so many spared
    caution = 1.0
    for spared in range(1, len(layers)):
        if leads.can_bear(caution * left[spared]) or spared == len(layers) - 1:
            chosen = _truly_float([layers[at] for at in worst_first[:spared]], layers)
            result, count = converted(images, chosen), len(chosen)
            if leads.can_bear(noise := leads.noise(result)):
                break
            caution = 1.2 * noise / max(left[spared], 1e-30)  # so that the next try is not in vain
    return Quantised(result, len(layers), count)


def _truly_float(spared: list[_Layer], layers: list[_Layer]) -> list[_Layer]:
    """Without those between two quantised tensors. Newer ONNX Runtimes would quantise their weights
    at load, and coarsely, while older ones would not."""
    quantised = {name for one in layers if one not in spared for name in (*one.reads, *one.makes)}
    return [
        one
        for one in spared
        if not (one.has_weights and one.reads[0] in quantised and quantised.intersection(one.makes))
    ]


def _layers(model: onnx.ModelProto) -> list[_Layer]:
    """All that would be quantised."""
    kept, operators = set(kept_in_float(model)), quantised_operators(model)
    data, layers = queries.data_tensors(model.graph, [INPUT]), dict[str, _Layer]()
    for node in model.graph.node:
        if node.name in kept or node.output[0] not in data:
            continue
        if node.op_type in ("Relu", "Clip") and (before := layers.get(node.input[0])):
            before.names.append(node.name)
            before.makes.append(node.output[0])
        elif node.op_type in operators:
            reads = [name for name in node.input if name in data]
            weighted = node.op_type in ("Conv", "Gemm", "MatMul")
            layers[node.output[0]] = _Layer([node.name], reads, [node.output[0]], weighted)
    return list(layers.values())
