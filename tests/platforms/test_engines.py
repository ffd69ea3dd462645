"""NVIDIA's own parser and builder make an engine of each guard. No GPU is needed; none is run."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch

from demur.engine.providers import CPU, TENSORRT
from demur.engine.sessions import session_options
from demur.engine.settings import SessionSettings
from demur_calibrate.classifier.tensors import to_unit
from demur_export import export
from tests.workstation import save_onnx

PYTHON = Path(os.environ.get("DEMUR_TEST_PLATFORMS", "")) / "engines" / "bin" / "python"
pytestmark = [
    pytest.mark.skipif(not PYTHON.exists(), reason="run `make platforms`"),
    pytest.mark.filterwarnings("ignore:TensorRT before"),
    pytest.mark.parametrize("precision", ["fp32", "fp16", "int8-tensorrt"]),
]
BUILDING = """
import sys, tensorrt_rtx as trt
logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network = builder.create_network(0)
parser = trt.OnnxParser(network, logger)
assert parser.parse_from_file(sys.argv[1]), parser.get_error(0)
config, profile = builder.create_builder_config(), builder.create_optimization_profile()
config.num_compute_capabilities = 1
config.set_compute_capability(trt.ComputeCapability.SM86, 0)
batch, *shape = network.get_input(0).shape
profile.set_shape("image", (1, *shape), (1, *shape), (8 if batch < 0 else 1, *shape))
config.add_optimization_profile(profile)
assert builder.build_serialized_network(network, config)
"""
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
    onnxruntime.InferenceSession(guard, options, [CPU])
    for path in (guard, options.optimized_model_filepath):
        done = subprocess.run([PYTHON, "-c", BUILDING, path], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]


@pytest.mark.parametrize("detector", ["bank", "gorbett", "feinman", "msp"])
def test_each_detector_builds(quick, tmp_path, detector, precision):
    calibration = quick(detector=detector, precision=precision)
    assert_builds(export(calibration, tmp_path / "g.onnx"), tmp_path)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_architecture_builds_with_two_looks(quick, digits, tmp_path, name, precision):
    torch.manual_seed(0)
    network = timm.create_model(name, num_classes=2, **ARCHITECTURES[name]).eval()
    images = np.pad(digits["data"][0][:200], [(0, 0), (2, 2), (2, 2), (0, 0)]).repeat(3, 3)
    with torch.no_grad():
        network.get_classifier().bias[0] += 3  # untrained, but sure of one class
        np.savez(tmp_path / "data.npz", images=images, labels=network(to_unit(images)).argmax(1))
    model = save_onnx(network, tmp_path / "m.onnx", (2, 3, 32, 32), opset_version=17)
    calibration = quick(model, tmp_path / "data.npz", precision=precision, looks=2, **FEW)
    assert_builds(export(calibration, tmp_path / "g.onnx"), tmp_path)
