"""NVIDIA's own parser and builder make an engine of each guard. No GPU is needed; none is run."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch

from benchmarks.support.engines import engine_layers
from demur.engine.providers import CPU, TENSORRT
from demur.engine.sessions import session_options
from demur.engine.settings import SessionSettings
from demur.format.packing import with_one_output
from demur_calibrate.classifier.tensors import to_unit
from demur_export import export
from tests.workstation import SEED, save_onnx

PYTHON = Path(os.environ.get("DEMUR_TEST_PLATFORMS", "")) / "engines" / "bin" / "python"
pytestmark = [
    pytest.mark.skipif(not PYTHON.exists(), reason="run `make platforms`"),
    pytest.mark.filterwarnings("ignore:TensorRT before"),
    pytest.mark.parametrize("precision", ["fp32", "fp16", "int8-tensorrt"]),
]
ARCHITECTURES = {
    "test_resnet": {},
    "mobilenetv3_small_050": {},
    "test_convnext": {},
    "test_vit": {"img_size": 32, "depth": 2},
}
FEW = {"attacks": [], "skip": ["corrupted", "ood", "adversarial", "camera-changes", "input-check"]}


def assert_builds(guard, folder):
    options = session_options(TENSORRT, SessionSettings("image", ()))
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "handed-over.onnx")
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "0")
    onnxruntime.InferenceSession(with_one_output(guard.read_bytes()), options, [CPU])
    for path in (guard, options.optimized_model_filepath):
        assert engine_layers(PYTHON, Path(path).read_bytes(), max_batch=8) > 0


@pytest.mark.parametrize("detector", ["bank", "gorbett", "feinman", "msp"])
def test_each_detector_builds(quick, tmp_path, detector, precision):
    calibration = quick(detector=detector, precision=precision)
    assert_builds(export(calibration, tmp_path / "g.onnx"), tmp_path)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_architecture_builds_with_two_looks(quick, digits, tmp_path, name, precision):
    torch.manual_seed(SEED)
    network = timm.create_model(name, num_classes=2, **ARCHITECTURES[name]).eval()
    images = np.pad(digits["data"][0][:200], [(0, 0), (2, 2), (2, 2), (0, 0)]).repeat(3, 3)
    with torch.no_grad():
        network.get_classifier().bias[0] += 3  # untrained, but sure of one class
        np.savez(tmp_path / "data.npz", images=images, labels=network(to_unit(images)).argmax(1))
    model = save_onnx(network, tmp_path / "m.onnx", (2, 3, 32, 32), opset_version=17)
    calibration = quick(model, tmp_path / "data.npz", precision=precision, looks=2, **FEW)
    assert_builds(export(calibration, tmp_path / "g.onnx"), tmp_path)
