"""Find the layers that INT8 hurts, and leave them in float.

Harm is noise in the lead of the float network's answer over its runner-up. It needs no labels, and
it roughly adds up over layers, so each is measured by quantising it alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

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


@dataclass(frozen=True)
class Quantised:
    model: onnx.ModelProto
    layers: int
    spared: int


class _Leads:
    """Of the float network, on some images."""

    def __init__(self, model: onnx.ModelProto, images: Pixels, batch: int) -> None:
        self._images, self._batch = images, batch
        logits = self._logits(model)
        self._best_two = np.argsort(logits)[:, -2:]
        self._own = self._of(logits)

    def _logits(self, model: onnx.ModelProto) -> NDArray[np.float32]:
        session = Session(editing.cut(model, [onnx.ValueInfoProto(name="logits")]), self._batch)
        return session({INPUT: self._images})["logits"]

    def _of(self, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.diff(np.take_along_axis(logits, self._best_two, 1))[:, 0]

    def noise(self, converted: onnx.ModelProto) -> float:
        """Its variance."""
        return float(np.nan_to_num(np.mean((self._of(self._logits(converted)) - self._own) ** 2)))

    def can_bear(self, noise: float) -> bool:
        return not noise or bool(ndtr(-self._own / noise**0.5).mean() <= MOST_CHANGED)


def quantise(
    model: onnx.ModelProto, precision: Precision, images: Pixels, batch: int, progress: bool
) -> Quantised:
    def converted(pixels: Pixels, spared: Sequence[list[str]]) -> onnx.ModelProto:
        batches = (pixels[start : start + batch] for start in range(0, len(pixels), batch))
        return convert(model, precision, batches, [*chain(*spared)])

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
            result, count = converted(images, [layers[at] for at in worst_first[:spared]]), spared
            if leads.can_bear(noise := leads.noise(result)):
                break
            caution = 1.2 * noise / max(left[spared], 1e-30)  # so that the next try is not in vain
    return Quantised(result, len(layers), count)


def _layers(model: onnx.ModelProto) -> list[list[str]]:
    """The names of each node that would be quantised, and of the Relu that goes with it."""
    kept, operators = set(kept_in_float(model)), quantised_operators(model)
    data = queries.data_tensors(model.graph, [INPUT])
    layers: dict[str, list[str]] = {}
    for node in model.graph.node:
        if node.op_type in operators and node.name not in kept and node.output[0] in data:
            key = node.input[0] if node.op_type == "Relu" else node.output[0]
            layers.setdefault(key, []).append(node.name)
    return list(layers.values())
