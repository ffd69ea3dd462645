"""A refitted last layer, as graph nodes. detectors/second_opinion.py fits it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx
from numpy.typing import NDArray

from demur_calibrate.arrays import Features
from demur_calibrate.classifier.loading import Classifier
from demur_calibrate.classifier.lowered import Lowered
from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.builder import LOWEST, Builder, declare
from demur_calibrate.graph.running import Session
from demur_calibrate.tensor_names import DEPTHS, OWN_LOGITS, PENULTIMATE

TAPS = (PENULTIMATE, DEPTHS)


@dataclass(frozen=True)
class Layer:
    """From logits z and taps x to scale * z + x @ weights + bias.

    It knows only some classes. Where z answers with another, the logits are own_scale * z.
    """

    scale: float
    weights: NDArray[np.floating]  # taps x classes
    bias: NDArray[np.floating]
    known: NDArray[np.bool_]  # of each class
    own_scale: float

    def add_to(self, graph: Builder, x: str, logits: str) -> str:
        """The refitted logits, N x classes."""
        correction = graph.affine(x, self.weights, self.bias)
        refitted = graph.op("Add", graph.op("Mul", logits, self.scale), correction)
        if self.known.all():
            return refitted
        of_known = graph.op("Add", logits, np.where(self.known, 0, LOWEST))
        is_unknown = graph.op(
            "Less", graph.reduce("ReduceMax", of_known), graph.reduce("ReduceMax", logits)
        )
        return graph.op("Where", is_unknown, graph.op("Mul", logits, self.own_scale), refitted)

    def times(self, factor: float) -> "Layer":
        """The layer whose logits are this many times as large."""
        return Layer(
            factor * self.scale,
            factor * self.weights,
            factor * self.bias,
            self.known,
            factor * self.own_scale,
        )

    def __call__(
        self, x: NDArray[np.floating], logits: NDArray[np.floating]
    ) -> NDArray[np.floating]:
        return self._session({"x": x, "z": logits})["refitted"]

    @cached_property
    def _session(self) -> Session:
        graph = Builder("refit")
        graph.op("Identity", self.add_to(graph, "x", "z"), output="refitted")
        widths = {"x": len(self.weights), "z": len(self.known)}
        return Session(graph.model(widths, [onnx.ValueInfoProto(name="refitted")]))


def taps_of(features: Features) -> NDArray[np.floating]:
    return np.hstack([features[tap] for tap in TAPS if tap in features])


def with_refit(lowered: Lowered, layer: Layer) -> Lowered:
    """Its logits are the layer's, and the classifier's own are one more tap."""
    widths, batch = lowered.widths, 1 if lowered.one_at_a_time else "N"
    model = editing.renamed(editing.copy_of(lowered.model), {"logits": OWN_LOGITS})
    builder = Builder("refit", queries.opset_of(model))
    x = builder.concat([tap for tap in TAPS if tap in widths])
    builder.op("Identity", layer.add_to(builder, x, OWN_LOGITS), output="logits")
    builder.add_to(model.graph)
    outputs = widths | {OWN_LOGITS: widths["logits"]}
    model = editing.cut(model, [declare(name, [batch, width]) for name, width in outputs.items()])
    return replace(lowered, model=model)


def as_classifier(refitted: Lowered, classifier: Classifier) -> Classifier:
    """The classifier with the refitted layer as its output, for the attacks to aim at."""
    graph = classifier.graph.model.graph
    model = editing.cut(refitted.model, graph.output, graph.input)
    return replace(
        classifier, graph=replace(classifier.graph, model=model, ending="logits"), module=None
    )
