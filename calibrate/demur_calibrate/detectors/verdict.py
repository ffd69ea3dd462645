"""The part of the graph that every detector shares: the classifier's answer, and the decision."""

from collections.abc import Mapping

import numpy as np
import onnx

from demur.guard_file import THRESHOLD
from demur_calibrate.graphs.builder import Builder, declare

LOWEST = float(np.finfo(np.float32).min)
OUTPUT_TYPES = {
    "label": np.int32,
    "confidence": np.float32,
    "score": np.float32,
    "reject": np.bool_,
    "reason": np.int32,
}


class DetectorGraph(Builder):
    """Starts from `logits`; a detector adds its signals and head, then calls `finish`.

    Everywhere, a higher score is worse.
    """

    def __init__(self, widths: Mapping[str, int], top: int = 2) -> None:
        super().__init__("detector")
        self.widths = widths
        self.top_count = min(top, widths["logits"])
        # TopK's index, because older CUDA providers have no ArgMax.
        self.top_logits, indices = self.top("logits", self.top_count)
        self.predicted = self.op("Gather", indices, self.constant(0, np.int64), axis=1)
        self.first, second = (self.columns(self.top_logits, at, at + 1) for at in (0, 1))
        # log(p / (1 - p)) of the top class, which does not saturate as p does. Clipping at the
        # runner-up makes the top class's own term exactly 1, so it can be taken out again.
        terms = self.op("Exp", self.op("Sub", self.op("Min", "logits", second), second))
        rest = self.op("Log", self.op("Sub", self.reduce("ReduceSum", terms), 1))
        self.log_odds = self.op("Sub", self.op("Sub", self.first, second), rest)

    def signals_model(self, **tensors: str) -> onnx.ModelProto:
        """A model of the signals so far. Fitting reads them from the formulas that ship."""
        for name, tensor in tensors.items():
            self.op("Identity", tensor, output=name)
        model = self.model(self.widths, [onnx.ValueInfoProto(name=name) for name in tensors])
        del self.nodes[-len(tensors) :]
        return model

    def finish(
        self, score: str, witness: str, witness_width: int, reason: str | None = None
    ) -> onnx.ModelProto:
        """`score` is [N, 1]. Max, Min, TopK and Relu can swallow a NaN, so a trace of the sum of
        `witness` is added: if any of it is not finite, neither is the score."""
        trace = self.op("MatMul", witness, np.full((witness_width, 1), 1e-20))
        self.reshape(self.op("Add", score, trace), -1, output="score")
        # The lowest threshold rejects everything: export sets the real one.
        low_enough = self.op("LessOrEqual", "score", self.constant(LOWEST, name=THRESHOLD))
        accept = self.op("And", low_enough, self.op("Greater", "score", LOWEST))
        self.op("Not", accept, output="reject")
        none = self.constant([-1], np.int32)
        self.op("Where", accept, none, reason or none, output="reason")
        self.op("Cast", self.predicted, to=onnx.TensorProto.INT32, output="label")
        self.reshape(self.op("Sigmoid", self.log_odds), -1, output="confidence")
        return self.model(
            self.widths, [declare(n, ["N"], kind) for n, kind in OUTPUT_TYPES.items()]
        )
