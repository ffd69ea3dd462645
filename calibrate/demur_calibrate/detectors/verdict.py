"""The part of the graph that every detector shares: the classifier's answer, and the decision."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx

from demur.format.card import KINDS
from demur.format.guard_file import THRESHOLD
from demur.promises.threshold import ALWAYS_REJECTED
from demur_calibrate.detectors.heads import Linear, Matrix
from demur_calibrate.folder.tensor_names import FRAME, OUTPUT_TYPES
from demur_calibrate.graph import editing
from demur_calibrate.graph.builder import Builder, declare

LOWEST = float(np.finfo(np.float32).min)
_TRACE = 1e-20  # not zero, which an optimiser could fold away
_STEEP = 1e6  # makes a step of a HardSigmoid, which ONNX Runtime fuses into its Gemm
_DECISIVE = 1e12  # beside the margin of any reason
_CORRUPTED, _NO_REASON = KINDS.index("corrupted"), -1


class DetectorGraph(Builder):
    """Starts from `logits`; a detector adds its signals and head, then calls a `finish` method.

    Everywhere, a higher score is worse. A node costs more to start than to compute, so slices and
    sums are written as matrix products wherever that merges two nodes.
    """

    def __init__(self, widths: Mapping[str, int], top: int = 2) -> None:
        super().__init__("detector")
        self.widths, self.classes = widths, widths["logits"]
        self.top_count = min(top, self.classes)
        # TopK's index, because older CUDA providers have no ArgMax.
        self.top_logits, indices = self.top("logits", self.top_count)
        self.predicted = self.op("Gather", indices, self.constant(0, np.int64), axis=1)

    def rank(self, at: int) -> Matrix:
        """The weights that pick one of `top_logits`."""
        return np.eye(self.top_count, 1, -at)

    def against_runner_up(self, scale: float) -> tuple[str, str]:
        """`scale` times each logit's lead over the second, and the exponential of that up to 1.

        The top class's own term is then exactly 1, so it can be taken out of their sum again.
        """
        second = -scale * self.rank(1).repeat(self.classes, 1)
        leads = self.op("Gemm", self.top_logits, second, "logits", beta=scale)
        return leads, self.op("Exp", self.op("Min", leads, 0))

    @cached_property
    def log_odds(self) -> str:
        """log(p / (1 - p)) of the top class, which does not saturate as p does."""
        terms = self.against_runner_up(1.0)[1]
        rest = self.op("Log", self.affine(terms, np.ones((self.classes, 1)), [-1]))
        return self.product_minus(self.top_logits, self.rank(0) - self.rank(1), rest)

    @cached_property
    def others(self) -> str:
        """1 for each class but the answer."""
        return self.op("Gather", 1 - np.eye(self.classes), self.predicted)

    def minus_own_row(self, x: str, table: Matrix) -> str:
        """x less the answer's row of the table. Where `others` is there, one node does it."""
        if "others" not in vars(self):
            return self.op("Sub", x, self.op("Gather", table, self.predicted))
        return self.op("Gemm", self.others, table - table.sum(0) / (self.classes - 1), x)

    def signals_model(self, **tensors: str) -> onnx.ModelProto:
        """A model of the signals so far. Fitting reads them from the formulas that ship."""
        for name, tensor in tensors.items():
            self.op("Identity", tensor, output=name)
        outputs = [onnx.ValueInfoProto(name=name) for name in tensors]
        model = self.model(self.widths, outputs)
        del self.nodes[-len(tensors) :]
        return editing.cut(model, outputs)

    def dead(self, rule: Sequence[Linear], padding: int = 0) -> tuple[str, int]:
        """After so many zeros, a column for each clause of the rule: 1 where it holds."""
        x, count = FRAME, len(rule[-1].bias)
        for layer in (*rule[:-1], rule[-1].padded(padding, 0)):
            # The step lies just above 0. OpenVINO would ignore a `beta` of 0, which does the same.
            margins = self.affine(x, layer.weights, layer.bias - 1 / _STEEP)
            x = self.op("HardSigmoid", margins, alpha=_STEEP)
        return x, padding + count

    def watched(
        self, x: str, weights: Matrix, witnesses: Mapping[str, int], dead: tuple[str, int] | None
    ) -> tuple[str, Matrix]:
        """A wider x and weights with the same product, but that a dead frame adds a million.

        Max, Min, TopK and Relu can swallow a NaN. So a trace of `witnesses` (tensors, with their
        widths) is also added and taken away again, which leaves NaN if any of them is not finite.
        """
        traces = np.repeat([_TRACE, -_TRACE], sum(witnesses.values()))
        more = np.r_[traces, [ALWAYS_REJECTED] * (dead[1] if dead else 0)]
        wider = self.concat([x, *witnesses, *witnesses, *(dead or ())[:1]])
        return wider, np.vstack([weights, more[:, None].repeat(weights.shape[1], 1)])

    def reason(
        self, x: str, margins: Matrix, kinds: Sequence[int], dead: tuple[str, int] | None
    ) -> tuple[str, str]:
        """The largest margin, and its kind. The last column of x must be 1, and `dead` must have
        a zero for each margin: its clauses are further ones, which outweigh the rest."""
        if dead:
            clauses = dead[1] - len(kinds)
            margins = np.pad(margins, [(0, 0), (0, clauses)])
            margins[-1, len(kinds) :], kinds = -_DECISIVE, [*kinds, *[_CORRUPTED] * clauses]
            found = self.op("Gemm", x, margins, dead[0], beta=2 * _DECISIVE)
        else:
            found = self.op("MatMul", x, margins)
        lead, place = self.top(found, 1)
        return lead, self.op("Gather", self.constant(kinds, np.int32), self.reshape(place, -1))

    def finish(self, x: str, sign: float, dead_rule: Sequence[Linear]) -> onnx.ModelProto:
        """For a detector whose score is one column, and which tells no kinds apart."""
        dead, reason = self.dead(dead_rule) if dead_rule else None, None
        witnesses = {x: 1, "logits": self.classes}
        wider, weights = self.watched(x, np.array([[sign]]), witnesses, dead)
        self.op("MatMul", wider, weights[:, 0], output="score")
        if dead:
            is_dead = self.op("Greater", self.op("MatMul", dead[0], np.ones(dead[1])), 0)
            choices = (self.constant([kind], np.int32) for kind in (_CORRUPTED, _NO_REASON))
            reason = self.op("Where", is_dead, *choices)
        return self.decided(self.op("MatMul", self.log_odds, [1.0]), reason)

    def decided(self, log_odds: str, reason: str | None) -> onnx.ModelProto:
        """The whole detector, once `score` is there. Both tensors have one value an image."""
        # The lowest threshold rejects everything: export sets the real one.
        accept = self.op("LessOrEqual", "score", self.constant(LOWEST, name=THRESHOLD))
        self.op("Not", accept, output="reject")
        none = self.constant([_NO_REASON], np.int32)
        self.op("Where", accept, none, reason or none, output="reason")
        self.op("Cast", self.predicted, to=onnx.TensorProto.INT32, output="label")
        self.op("Sigmoid", log_odds, output="confidence")
        outputs = [declare(name, ["N"], kind) for name, kind in OUTPUT_TYPES.items()]
        return self.model(self.widths, outputs)
