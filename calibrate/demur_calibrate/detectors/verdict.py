"""The part of the graph that every detector shares: the classifier's answer, and the decision."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from demur.format.guard_file import THRESHOLD
from demur_calibrate.detectors.heads import Matrix
from demur_calibrate.folder.tensor_names import OUTPUT_TYPES
from demur_calibrate.graph import editing
from demur_calibrate.graph.builder import Builder, declare

LOWEST = float(np.finfo(np.float32).min)
_TRACE = 1e-20  # not zero, which an optimiser could fold away


class DetectorGraph(Builder):
    """Starts from `logits`; a detector adds its signals and head, then calls `finish`.

    Everywhere, a higher score is worse. A node costs more to start than to compute, so slices and
    sums are written as matrix products wherever that merges two nodes.
    """

    def __init__(self, widths: Mapping[str, int], top: int = 2) -> None:
        super().__init__("detector")
        self.widths = widths
        self.top_count = min(top, widths["logits"])
        # TopK's index, because older CUDA providers have no ArgMax.
        self.top_logits, indices = self.top("logits", self.top_count)
        self.predicted = self.op("Gather", indices, self.constant(0, np.int64), axis=1)
        second = self.affine(self.top_logits, self.rank(1), [0])
        # log(p / (1 - p)) of the top class, which does not saturate as p does. Clipping at the
        # runner-up makes the top class's own term exactly 1, so it can be taken out again.
        terms = self.op("Exp", self.op("Sub", self.op("Min", "logits", second), second))
        rest = self.op("Log", self.affine(terms, np.ones((widths["logits"], 1)), [-1]))
        self.log_odds = self.product_minus(self.top_logits, self.rank(0) - self.rank(1), rest)

    def rank(self, at: int) -> Matrix:
        """The weights that pick one of `top_logits`."""
        return np.eye(self.top_count, 1, -at)

    def signals_model(self, **tensors: str) -> onnx.ModelProto:
        """A model of the signals so far. Fitting reads them from the formulas that ship."""
        for name, tensor in tensors.items():
            self.op("Identity", tensor, output=name)
        outputs = [onnx.ValueInfoProto(name=name) for name in tensors]
        model = self.model(self.widths, outputs)
        del self.nodes[-len(tensors) :]
        return editing.cut(model, outputs)

    def finish(
        self,
        terms: Sequence[str],
        witnesses: Mapping[str, int] | None = None,
        reason: str | None = None,
    ) -> onnx.ModelProto:
        """The score is the sum of `terms`, each [N, 1].

        Max, Min, TopK and Relu can swallow a NaN. So a trace of every term and of `witnesses`
        (tensors, with their widths) is added and taken away again, which leaves NaN if any of them
        is not finite.
        """
        watched = dict.fromkeys(terms, 1) | dict(witnesses or {"logits": self.widths["logits"]})
        weights = np.repeat([_TRACE, -_TRACE], sum(watched.values()))
        weights[: len(terms)] = 1
        self.op("MatMul", self.concat([*watched, *watched]), weights, output="score")
        # The lowest threshold rejects everything: export sets the real one.
        accept = self.op("LessOrEqual", "score", self.constant(LOWEST, name=THRESHOLD))
        self.op("Not", accept, output="reject")
        none = self.constant([-1], np.int32)
        self.op("Where", accept, none, reason or none, output="reason")
        self.op("Cast", self.predicted, to=onnx.TensorProto.INT32, output="label")
        self.reshape(self.op("Sigmoid", self.log_odds), -1, output="confidence")
        return self.model(
            self.widths, [declare(n, ["N"], kind) for n, kind in OUTPUT_TYPES.items()]
        )
