"""A refitted last layer, as graph nodes. detectors/second_opinion.py fits it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx
from numpy.typing import NDArray

from demur_calibrate.arrays import Features
from demur_calibrate.classifier.loading import Classifier
from demur_calibrate.classifier.lowered import Lowered
from demur_calibrate.folder.tensor_names import DEPTHS, OWN_LOGITS, PENULTIMATE
from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.builder import Builder, declare
from demur_calibrate.graph.running import Session

TAPS = (PENULTIMATE, DEPTHS)
_FAR_BELOW = -1e4


@dataclass(frozen=True)
class Layer:
    """scale * logits + x @ weights + bias, among the known classes. Together, those keep the
    probability that own_scale * logits gives them, and each other class keeps its own."""

    scale: float
    weights: NDArray[np.floating]  # taps x known classes
    bias: NDArray[np.floating]
    known: NDArray[np.bool_]
    own_scale: float

    def add_to(self, graph: Builder, x: str, logits: str) -> str:
        spread = np.eye(len(self.known))[self.known]
        scales = np.where(self.known, self.scale, self.own_scale)
        correction = graph.affine(x, self.weights @ spread, self.bias @ spread)
        refitted = graph.op("Add", correction, graph.op("Mul", logits, scales))
        if self.known.all():
            return refitted
        # The log-sum-exp of the known classes, before and after, in one go.
        both = graph.concat([graph.op("Mul", logits, self.own_scale), refitted])
        rows = graph.op("Add", graph.reshape(both, -1, len(self.known)), _FAR_BELOW * ~self.known)
        totals = graph.reshape(graph.op("Add", *graph.log_sum_exp_terms(rows)), -1, 2)
        return graph.op("Add", refitted, graph.op("MatMul", totals, np.outer([1, -1], self.known)))

    def __call__(
        self, x: NDArray[np.floating], logits: NDArray[np.floating]
    ) -> NDArray[np.floating]:
        return self._session({"x": x, "z": logits})["refitted"]

    @cached_property
    def _session(self) -> Session:
        graph = Builder("refit")
        graph.op("Identity", self.add_to(graph, "x", "z"), output="refitted")
        widths = {"x": len(self.weights), "z": len(self.known)}
        return Session(graph.model(widths, [onnx.ValueInfoProto(name="refitted")]), 4096)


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
    """For the attacks, which must aim at the answer that ships."""
    graph = classifier.graph.model.graph
    model = editing.cut(refitted.model, graph.output, graph.input)
    return replace(
        classifier, graph=replace(classifier.graph, model=model, ending="logits"), module=None
    )
