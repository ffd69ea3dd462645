"""Inputs and programs that the tests of several platforms share."""

import numpy as np
import pytest

from tests.helpers import write_folders
from tests.platforms.support import PLATFORMS, build_with_cmake
from tests.workstation import ColourStem, save_onnx, train


@pytest.fixture(scope="module")
def frames(digits):
    return np.concatenate([digits["fresh"][0][:20], 255 - digits["fresh"][0][:5]])


@pytest.fixture(scope="module")
def pictures(frames, tmp_path_factory):
    names = [f"{row:02}.png" for row in range(len(frames))]
    return write_folders(tmp_path_factory.mktemp("pictures"), frames, ["all"] * len(frames), names)


@pytest.fixture(scope="module")
def cpp_example(once):
    """With the newest nlohmann/json. The driver has the oldest."""
    built = once("cpp", lambda folder: build_with_cmake("runtime/cpp", folder, PLATFORMS / "json"))
    return built / "demur_example"


@pytest.fixture(scope="module")
def colour_stem(digits, tmp_path_factory):
    images, labels = digits["train"]
    network = train(ColourStem, images.repeat(3, 3), labels, epochs=4)
    return save_onnx(network, tmp_path_factory.mktemp("stem") / "net.onnx", (2, 3, 28, 28))
