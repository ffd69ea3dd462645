"""Export rewrites the graph for speed; it must compute what calibration did."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from demur_calibrate.classifier.precision.converting import convert
from demur_calibrate.folder.tensor_names import DEPTHS
from demur_calibrate.graph import editing
from demur_export.speedups.tuning import tune
from tests.helpers import run_plainly
from tests.workstation import lowered, save_onnx

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 40, 24, 3), np.uint8)


@pytest.fixture(scope="module")
def tapped(tmp_path_factory):
    """Maps that are not square, above and below the size that is pooled in blocks, with signs."""
    torch.manual_seed(0)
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


def quantised_behind(stem, folder, images=IMAGES):
    torch.manual_seed(0)
    stem.reset_parameters()
    rest = nn.Conv2d(stem.out_channels, 8, 3), nn.Flatten(), nn.LazyLinear(4)
    network, shape = nn.Sequential(stem, nn.ReLU(), *rest), (2, 3, *images.shape[1:3])
    network(torch.zeros(shape))
    path = save_onnx(network, folder / "net.onnx", shape)
    # Normalising gives the input a zero point, which padding has to respect.
    return convert(lowered(path, images[0], mean=(0.4,), std=(0.2,)).model, "int8", [images])


def regrouped(model):
    tuned = editing.copy_of(model)
    tune(tuned, "int8")
    onnx.checker.check_model(tuned, full_check=True)
    return tuned if any(n.name.startswith("demur/stem/") for n in tuned.graph.node) else None


@pytest.mark.parametrize(
    "stem",
    [
        nn.Conv2d(3, 16, 7, 2, 3),
        nn.Conv2d(3, 5, 7, 2, 3, bias=False),
        nn.Conv2d(3, 16, (3, 7), (1, 2), (0, 3)),
        nn.Conv2d(3, 16, 6, 2, 2),
        nn.Conv2d(3, 16, 11, 2, 5),
    ],
    ids=str,
)
def test_a_regrouped_stem_gives_the_same_bits(stem, tmp_path):
    model = quantised_behind(stem, tmp_path)
    expected = run_plainly(model, IMAGES)["logits"]
    assert expected.std(0).all()
    np.testing.assert_array_equal(run_plainly(regrouped(model), IMAGES)["logits"], expected)


def test_a_regrouped_stem_still_runs_as_integers(tmp_path):
    tuned = regrouped(quantised_behind(nn.Conv2d(3, 16, 7, 2, 3), tmp_path))
    tuned = editing.cut(tuned, tuned.graph.output[:1])
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(tuned.SerializeToString(), options, ["CPUExecutionProvider"])
    operators = [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node]
    assert [name for name in operators if "Conv" in name] == ["QLinearConv"] * 2


@pytest.mark.parametrize(
    ("stem", "width"),
    [
        (nn.Conv2d(3, 16, 3, 2, 1), 24),
        (nn.Conv2d(3, 16, 7, 1, 3), 24),
        (nn.Conv2d(3, 16, 7, 2, 0), 24),
        (nn.Conv2d(3, 16, 7, 2, 6, dilation=2), 24),
        (nn.Conv2d(3, 15, 7, 2, 3, groups=3), 24),
        (nn.Conv2d(3, 16, 7, 2, 3), 22),
    ],
    ids=str,
)
def test_other_stems_are_left_alone(stem, width, tmp_path):
    assert regrouped(quantised_behind(stem, tmp_path, IMAGES[:, :, :width])) is None
