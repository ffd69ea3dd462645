"""A node costs microseconds on a CPU, and can be a kernel launch on a GPU."""

import numpy as np
import onnx
import onnxruntime
import pytest

from demur.format.guard_file import bare_classifier
from demur_export import export
from tests.helpers import tilted


def added_nodes(path):
    def count(content):
        options = onnxruntime.SessionOptions()
        # The last level only lays maps out in blocks, in a way that depends on the processor.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(path.with_suffix(".optimised"))
        onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        return len(onnx.load(options.optimized_model_filepath, "protobuf").graph.node)

    return count(path.read_bytes()) - count(bare_classifier(path.read_bytes()))


@pytest.mark.parametrize(
    ("detector", "askew", "most"), [("msp", False, 27), ("bank", False, 45), ("bank", True, 48)]
)
def test_a_guard_adds_few_nodes(quick, digits, tmp_path, detector, askew, most):
    images, labels = (values[:600] for values in digits["data"])
    np.savez(tmp_path / "data.npz", images=tilted(images) if askew else images, labels=labels)
    made = quick(data=tmp_path / "data.npz", detector=detector)
    assert bool(made.card.refit) == askew
    assert added_nodes(export(made, tmp_path / "g.onnx")) <= most
