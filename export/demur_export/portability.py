"""Which operators run everywhere, and which of a classifier's do not."""

import onnx

from demur_calibrate.graph import queries
from demur_calibrate.graph.builder import OPSET

# At opset 17, TensorRT 8.5 and the CUDA provider of ONNX Runtime 1.16 both run these.
PORTABLE = frozenset(
    [
        "Abs",
        "Add",
        "And",
        "AveragePool",
        "Cast",
        "Clip",
        "Concat",
        "Div",
        "Equal",
        "Exp",
        "Flatten",
        "Gather",
        "GatherElements",
        "Gemm",
        "GlobalAveragePool",
        "GlobalMaxPool",
        "Greater",
        "HardSigmoid",
        "Identity",
        "Less",
        "LessOrEqual",
        "Log",
        "LogSoftmax",
        "MatMul",
        "Max",
        "Min",
        "Mul",
        "Neg",
        "Not",
        "Or",
        "ReduceLogSumExp",
        "ReduceMax",
        "ReduceMean",
        "ReduceMin",
        "ReduceSum",
        "Relu",
        "Reshape",
        "Sigmoid",
        "Slice",
        "Softmax",
        "Sqrt",
        "Sub",
        "TopK",
        "Transpose",
        "Where",
    ]
)
_NEEDS_TENSORRT = {
    "8.6": {"LayerNormalization", "IsInf"},
    "10": {"Gelu"},
}
_NEVER_IN_TENSORRT = ("QLinear", "ConvInteger", "MatMulInteger", "DynamicQuantize")


def portability_notes(model: onnx.ModelProto) -> list[str]:
    nodes = [node for graph in queries.all_graphs(model.graph) for node in graph.node]
    operators, notes = {node.op_type for node in nodes}, []
    if (opset := queries.opset_of(model)) > OPSET:
        notes.append(f"The classifier needs opset {opset}; TensorRT 8 stops at {OPSET}.")
    for version, newer in _NEEDS_TENSORRT.items():
        if found := sorted(operators & newer):
            notes.append(
                f"TensorRT before {version} lacks {', '.join(found)}; there, the tensorrt "
                "provider may not start, and `auto` then takes CUDA."
            )
    foreign = {
        node.op_type
        for node in nodes
        if node.domain not in ("", "ai.onnx") or node.op_type.startswith(_NEVER_IN_TENSORRT)
    }
    if foreign:
        notes.append(f"TensorRT lacks {', '.join(sorted(foreign))}, so use another provider.")
    return notes
