"""A real GPU provider, the WebGPU plugin, on a Vulkan driver that computes in software."""

import json
import sys

import numpy as np
import pytest

import demur
from demur_export import export
from tests.helpers import muddy
from tests.platforms.support import (
    CHECKOUT,
    PLATFORMS,
    assert_same_verdicts,
    demur_in,
    needs_platforms,
    start,
)

pytestmark = needs_platforms
IN_SOFTWARE = {
    "VK_DRIVER_FILES": PLATFORMS / "vulkan/share/vulkan/icd.d/lvp_icd.x86_64.json",
    "LD_LIBRARY_PATH": PLATFORMS / "vulkan" / "lib",
    "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": 1,
}
JUDGING = """
import dataclasses, json, sys, numpy, demur
from concurrent.futures import ThreadPoolExecutor
guard, images = demur.load(sys.argv[1], "webgpu"), numpy.load(sys.argv[2])
print(json.dumps([guard.provider, guard.cpu_nodes]))
with ThreadPoolExecutor(3) as pool:
    verdicts = [*pool.map(guard.predict, images[:10]), *guard.predict_batch(images[10:])]
for verdict in verdicts:
    print(json.dumps(dataclasses.asdict(verdict)))
"""


@pytest.mark.parametrize(
    "options",
    [
        {"per_class": True, "false_reject": 0.3},
        {"looks": 2, "refit": True, "precision": "fp16"},
        {"detector": "gorbett"},
        {"detector": "feinman"},
        {"detector": "msp"},
    ],
    ids=str,
)
def test_it_gives_the_cpus_verdicts_and_leaves_it_no_node(quick, frames, tmp_path, options):
    path = export(quick(**options), tmp_path / "g.onnx")
    images = np.r_[frames, muddy(frames[:5]), np.zeros_like(frames[:1])]
    np.save(tmp_path / "images.npy", images)
    python = PLATFORMS / "plugins" / "bin" / "python"
    status, out, log = start(python, "-c", JUDGING, path, tmp_path / "images.npy", **IN_SOFTWARE)
    assert status == 0, log
    placement, verdicts = out.split("\n", 1)
    assert json.loads(placement) == ["webgpu", []]
    # It computes float16 as such, and x86 in float32. Far from the threshold, that shows most.
    guard, tolerances = demur.load(path, "cpu"), (0.05, 0.02) if "precision" in options else [1e-3]
    found = assert_same_verdicts(verdicts, guard, images, *tolerances)
    assert [row["reason"] for row in found] == [v.reason for v in guard.predict_batch(images)]
    assert {row["rejected"] for row in found} == {True, False}


def test_auto_passes_it_over_and_its_absence_is_explained(guard_path, pictures):
    assert "Provider: cpu" in demur_in("plugins", "run", guard_path, pictures, **IN_SOFTWARE)[2]
    words = "inspect", guard_path, "--provider", "webgpu"
    assert "`webgpu` extra" in demur_in("cpu", *words)[2]
    assert "finds 1 device" in demur_in("plugins", *words, "--gpu", "3", **IN_SOFTWARE)[2]


def test_the_gpu_check_runs_it_and_says_what_it_skipped(tmp_path):
    [plugin] = (PLATFORMS / "plugins").glob("lib/*/site-packages/onnxruntime_ep_webgpu")
    (tmp_path / plugin.name).symlink_to(plugin)
    script = CHECKOUT / "examples" / "gpu_check.py"
    status, out, log = start(
        sys.executable,
        script,
        "--seconds=0",
        PYTHONPATH=tmp_path,
        CUDA_VISIBLE_DEVICES="",
        **IN_SOFTWARE,
    )
    assert status == 0, out + log
    assert out.count("| webgpu | passed |") == out.count("| cpu | passed |") == 5
    assert "--finetune` was skipped: torch finds no" in out and "- cuda was skipped" in out
