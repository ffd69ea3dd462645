"""Export rewrites the graph for speed; it must compute what calibration did."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from demur_calibrate.classifier.precision.converting import convert
from demur_calibrate.graph import editing
from demur_calibrate.tensor_names import DEPTHS
from demur_export.tuning import tune
from tests.helpers import run_plainly
from tests.workstation import SEED, lowered, save_onnx

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 40, 24, 3), np.uint8)


@pytest.fixture(scope="module")
def tapped(tmp_path_factory):
    """Maps that are not square, above and below the size that is pooled in blocks, with signs."""
    torch.manual_seed(SEED)
    stages = [
        nn.Sequential(nn.Conv2d(before, after, 3, stride, 1), nn.LeakyReLU(0.5))
        for before, after, stride in ((3, 16, 1), (16, 32, 2), (32, 20, 2), (20, 16, 1))
    ]
    network = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4))
    path = save_onnx(network, tmp_path_factory.mktemp("tuning") / "net.onnx", (2, 3, 40, 24))
    return lowered(path, IMAGES[0]).model


@pytest.mark.parametrize(
    ("precision", "added"),
    [("fp32", "AveragePool"), ("int8", "MatMul"), ("int8-tensorrt", None), ("fp16", None)],
)
def test_tuned_taps_keep_their_values(tapped, precision, added):
    model = tapped if precision == "fp32" else convert(tapped, precision, [IMAGES])
    tuned = editing.copy_of(model)
    tune(tuned, precision)
    onnx.checker.check_model(tuned, full_check=True)
    ours = {node.op_type for node in tuned.graph.node if node.name.startswith("demur/tuned")}
    assert added in ours if added else not ours
    before, after = run_plainly(model, IMAGES), run_plainly(tuned, IMAGES)
    assert before[DEPTHS].std(0).all()
    for name, values in before.items():
        np.testing.assert_allclose(after[name], values, rtol=1e-4, atol=1e-6)


def test_a_newer_opset_keeps_the_pooling_that_cuda_has(tapped):
    newer = onnx.version_converter.convert_version(tapped, 19)
    tune(newer, "fp32")
    assert "AveragePool" not in {node.op_type for node in newer.graph.node}
