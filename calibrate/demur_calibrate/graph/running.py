"""Run graphs in ONNX Runtime on the workstation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from demur.engine import providers
from demur.engine.sessions import open_session
from demur.engine.settings import SessionSettings
from demur.format.card import Precision
from demur_calibrate.arrays import Features
from demur_calibrate.graph.editing import replace_all


class Session:
    """A graph that runs on any number of rows, a batch at a time."""

    def __init__(
        self,
        model: onnx.ModelProto,
        batch: int = 256,
        provider: str = providers.CPU,
        gpu: int = 0,
        precision: Precision = "fp32",
    ) -> None:
        # Spinning workers would take the cores from torch and scikit-learn between runs.
        settings = SessionSettings(model.graph.input[0].name, (), precision, spin=False, gpu=gpu)
        self._session = open_session(model.SerializeToString(), provider, settings)
        self._inputs = [value.name for value in self._session.get_inputs()]
        self._outputs = [value.name for value in self._session.get_outputs()]
        self._batch, self.provider = batch, provider

    def __call__(self, inputs: Mapping[str, NDArray[Any]]) -> Features:
        batches = [
            self._session.run(
                None, {name: inputs[name][start : start + self._batch] for name in self._inputs}
            )
            for start in range(0, len(inputs[self._inputs[0]]), self._batch)
        ]
        columns = map(np.concatenate, zip(*batches, strict=True))
        return dict(zip(self._outputs, columns, strict=True))


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def tensor_types(model: onnx.ModelProto, example: NDArray[Any]) -> dict[str, TensorType]:
    """Every tensor's shape and type on this input. A run knows more than shape inference."""
    graph = model.graph
    declared = [onnx.ValueInfoProto.FromString(v.SerializeToString()) for v in graph.output]
    names = [name for node in graph.node for name in node.output if name]
    replace_all(graph.output, [onnx.ValueInfoProto(name=name) for name in names])
    content = model.SerializeToString()
    replace_all(graph.output, declared)
    runtime = providers.onnx_runtime()
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = runtime.InferenceSession(content, options, [providers.CPU])
    values = dict(zip(names, session.run(names, {graph.input[0].name: example}), strict=True))
    values[graph.input[0].name] = example
    types = {
        name: TensorType(value.shape, value.dtype)
        for name, value in values.items()
        if isinstance(value, np.ndarray)
    }
    for tensor in graph.initializer:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        types[tensor.name] = TensorType(tuple(tensor.dims), dtype)
    return types


def close(actual: NDArray[Any], expected: NDArray[Any], share: float) -> bool:
    """Equal to within a share of the expected values' size."""
    tolerance = share * max(float(np.abs(expected).max()), 1e-3)
    return actual.shape == expected.shape and bool(np.abs(actual - expected).max() <= tolerance)
