"""From a detector's score to the guard's outputs. Everywhere, a higher score is worse."""

import json

import numpy as np
import onnx

from demur.format.card import KINDS
from demur.format.guard_file import THRESHOLD
from demur.promises.threshold import ALWAYS_REJECTED
from demur_calibrate.detectors.dead_frames import DeadFrameRule
from demur_calibrate.detectors.formulas import DetectorGraph
from demur_calibrate.graph import editing
from demur_calibrate.graph.builder import LOWEST, declare
from demur_calibrate.graph.merging import merge_linear_maps
from demur_calibrate.tensor_names import COLUMN_NAMES, OUTPUT_TYPES

_NO_REASON = -1


def decide(
    graph: DetectorGraph, score: str, reason: str | None, dead_rule: DeadFrameRule | None
) -> onnx.ModelProto:
    """The whole detector, from taps to verdict.

    `score` is N x 1. So is `reason`, an int32 index into KINDS, if the detector tells kinds apart.
    """
    no_reason = graph.constant([_NO_REASON], np.int32)
    reason = reason or no_reason
    if dead_rule:
        is_dead = dead_rule.add_to(graph)
        corrupted = graph.constant([KINDS.index("corrupted")], np.int32)
        score = graph.op("Where", is_dead, ALWAYS_REJECTED, score)
        reason = graph.op("Where", is_dead, corrupted, reason)
    graph.reshape(graph.op("Where", _all_finite(graph), score, np.nan), -1, output="score")

    # NaN is not below any threshold, so it rejects. So does this threshold, until export sets it.
    is_accepted = graph.op("LessOrEqual", "score", graph.constant(LOWEST, name=THRESHOLD))
    graph.op("Not", is_accepted, output="reject")
    graph.op("Where", is_accepted, no_reason, graph.reshape(reason, -1), output="reason")
    graph.reshape(graph.op("Sigmoid", graph.log_odds), -1, output="confidence")

    outputs = [declare(name, ["N"], dtype) for name, dtype in OUTPUT_TYPES.items()]
    model = merge_linear_maps(editing.cut(graph.model(graph.widths, outputs), outputs))
    model.metadata_props.add(key=COLUMN_NAMES, value=json.dumps(graph.column_names))
    return model


def _all_finite(graph: DetectorGraph) -> str:
    """Whether every input that the detector reads is finite, and all of `must_be_finite`; N x 1.

    One value that is not finite makes their mean so. TensorRT 8.5 has no IsInf.
    """
    values = graph.concat([*graph.inputs_read(graph.widths), *graph.must_be_finite])
    size = graph.op("Abs", graph.reduce("ReduceMean", values))
    return graph.op("Less", size, np.finfo(np.float32).max)
