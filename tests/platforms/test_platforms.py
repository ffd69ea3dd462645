"""The built wheel and an exported guard, in the environments that .ci/platforms installs."""

import json

import numpy as np
import pytest

import demur
from demur_export import export
from tests.helpers import muddy, save_good_images, tilted, write_folders, write_video
from tests.platforms.support import (
    CHECKOUT,
    PLATFORMS,
    assert_same_verdicts,
    demur_in,
    needs_platforms,
    start,
    without_a_gpu,
)

pytestmark = needs_platforms

IN_NODE = """
const ort = require("onnxruntime-web"), fs = require("fs");
(async () => {
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(fs.readFileSync(process.argv[1]));
  const bytes = new Uint8Array(fs.readFileSync(0));
  const image = new ort.Tensor("uint8", bytes, [bytes.length / 784, 28, 28, 1]);
  const out = await session.run({ image });
  out.label.data.forEach((index, at) => console.log(
    JSON.stringify({ index, score: out.score.data[at], rejected: !!out.reject.data[at] })));
})();
"""


@pytest.mark.parametrize(
    ("platform", "provider"), [("cpu", "cpu"), ("old", "cpu"), ("openvino", "openvino")]
)
def test_a_device_gives_the_same_verdicts(guard, guard_path, frames, pictures, platform, provider):
    status, out, log = demur_in(
        platform, "run", guard_path, pictures, "--json", "--provider", provider
    )
    assert status == 0 and f"Provider: {provider}" in log, log
    assert_same_verdicts(out, guard, frames)


@pytest.mark.parametrize("platform", ["old", "jetpack", "cpu"])
def test_the_runtimes_own_tests_pass_on_a_device(guard_path, files, photo, tmp_path, platform):
    """Against the installed wheel, with the guard and the images that these fixtures wrote."""
    status, out, log = start(
        *("env", "-u", "PYTEST_XDIST_WORKER", f"DEMUR_TEST_FILES={guard_path.parent}"),
        *(PLATFORMS / platform / "bin" / "python", "-m", "pytest", "-q", "-m", "not workstation"),
        *(
            "--tb=line",
            "-p",
            "no:cacheprovider",
            "--basetemp",
            tmp_path,
            CHECKOUT / "tests" / "runtime",
        ),
    )
    assert status == 0, out[-6000:] + log


@pytest.mark.parametrize("precision", ["int8", "int8-tensorrt", "fp16"])
def test_reduced_precision_runs_on_other_runtimes(
    quick, colour_stem, frames, pictures, tmp_path, precision
):
    path = export(quick(colour_stem, precision=precision), tmp_path / "reduced.onnx")
    expected = demur.load(path, "cpu").predict_batch(frames)
    for platform, provider in (("old", "cpu"), ("openvino", "openvino")):
        # Loading runs the self-test, which holds the scores to this precision's tolerance.
        status, out, log = demur_in(
            platform, "run", path, pictures, "--json", "--provider", provider
        )
        assert status == 0, log
        found = [json.loads(line) for line in out.splitlines()]
        assert [row["index"] for row in found[:20]] == [v.index for v in expected[:20]]


@pytest.mark.skipif(not (PLATFORMS / "arm").exists(), reason="run `make platforms`")
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8", "int8-tensorrt"])
def test_arm_gives_the_same_verdicts(quick, colour_stem, digits, tmp_path, precision):
    path = export(quick(colour_stem, precision=precision), tmp_path / "guard.onnx")
    images = np.concatenate([digits["fresh"][0][:100], muddy(digits["fresh"][0][100:128])])
    images = images.repeat(4, 1).repeat(5, 2)  # so that Arm's Pillow has work too
    names = [f"{row:03}.png" for row in range(len(images))]
    folder = write_folders(tmp_path / "images", images, ["all"] * len(images), names)
    root = PLATFORMS / "arm"
    status, out, log = start(
        PLATFORMS / "qemu" / "bin" / "qemu-execve-aarch64",
        *("-cpu", "cortex-a76", "-L", root / "aarch64-conda-linux-gnu" / "sysroot"),
        *("-E", f"LD_LIBRARY_PATH={root / 'lib'}", root / "bin" / "python"),
        *("-m", "demur", "run", path, folder, "--json", "--threads", "1"),
    )
    assert status == 0, log
    # Arm computes float16 as such, and x86 in float32.
    within = 0.05 if precision == "fp16" else 0.01
    found = assert_same_verdicts(out, demur.load(path, "cpu"), images, within)
    assert {row["rejected"] for row in found} == {True, False}


@pytest.mark.parametrize("platform", ["cpu", "old"])
def test_the_device_commands_need_no_workstation(
    guard_path, digits, files, pictures, tmp_path, platform
):
    installed = start(PLATFORMS / platform / "bin" / "python", "-m", "pip", "list", "--format=json")
    names = {package["name"] for package in json.loads(installed[1])}
    assert not names & {"torch", "onnx", "scikit-learn", "scipy"}
    good = save_good_images(guard_path, digits["fresh"][0], 3, tmp_path / "good.npz")
    video = write_video(tmp_path / "clip.mkv", digits["fresh"][0][:20])
    for words in (
        ["verify", guard_path, good],
        ["bench", guard_path, "--seconds", "0"],
        ["retune", guard_path, files / "fresh.npz", "--per-class", "-o", tmp_path / "new.onnx"],
        ["run", tmp_path / "new.onnx", pictures, "--keep", tmp_path / "kept"],
        ["monitor", guard_path, video],
        ["inspect", guard_path, "--false-reject", "0.1"],
    ):
        status, _, log = demur_in(platform, *words)
        assert status == 0, log
    status, _, log = demur_in(platform, "calibrate", "net.onnx", "data", "-o", "cal")
    assert status == 1 and "`workstation` extra" in log and "Traceback" not in log


@without_a_gpu
@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_the_gpu_wheel_never_falls_back_silently(guard_path, pictures, provider):
    status, out, log = demur_in("gpu", "run", guard_path, pictures, "--provider", provider)
    assert (status, out) == (1, "")
    assert log.startswith(f"Error: The {provider} provider did not start: ")
    assert "shared object" in log or "CUDA failure" in log


@without_a_gpu
def test_auto_warns_and_takes_the_cpu(guard, guard_path, frames, pictures):
    _, out, log = demur_in("gpu", "run", guard_path, pictures, "--json")
    assert "Warning: The cuda provider did not start" in log and "Provider: cpu" in log
    assert_same_verdicts(out, guard, frames)


@without_a_gpu
def test_a_survey_has_a_row_for_each_provider(guard_path, pictures):
    status, out, _ = demur_in("gpu", "survey", guard_path, pictures, "--seconds", "0")
    assert status == 1 and "| cpu | passed | 25 of 25 |" in out
    for provider in ("cuda", "tensorrt"):
        assert f"| {provider} | failed |" in out and f"The {provider} provider did not start" in out
    status, out, log = demur_in("openvino", "survey", guard_path, pictures, "--seconds", "0")
    assert status == 0 and "| openvino | passed | 25 of 25 | 25 of 25 |" in out, out + log


def test_both_wheels_together_are_named(guard_path, pictures):
    status, _, log = demur_in("both", "run", guard_path, pictures, "--provider", "cuda")
    assert status == 1 and "Both onnxruntime and onnxruntime-gpu are installed" in log
    assert "Both onnxruntime" in demur_in("both", "run", guard_path, pictures)[2]


def test_two_looks_run_everywhere(quick, cpp_example, frames, pictures, tmp_path):
    assert_runs_everywhere(
        export(quick(looks=2), tmp_path / "two.onnx"), cpp_example, frames, pictures
    )


def assert_runs_everywhere(path, cpp_example, frames, pictures):
    runs = [
        start(cpp_example, path, stdin=frames.tobytes()),
        start("node", "-e", IN_NODE, path, stdin=frames.tobytes(), folder=PLATFORMS / "web"),
        demur_in("old", "run", path, pictures, "--json"),
        demur_in("openvino", "run", path, pictures, "--json", "--provider", "openvino"),
    ]
    assert f"Promise: {demur.load(path).promise}\n" in runs[0][2]
    for status, out, log in runs:
        assert status == 0, log
        assert_same_verdicts(out, demur.load(path), frames)


def test_the_file_runs_in_onnxruntime_web(guard, guard_path, frames):
    status, out, log = start(
        "node", "-e", IN_NODE, guard_path, stdin=frames.tobytes(), folder=PLATFORMS / "web"
    )
    assert status == 0, log
    assert_same_verdicts(out, guard, frames)


@pytest.mark.parametrize("refit", [False, True])
def test_a_refitted_layer_and_an_escape_rate_run_everywhere(
    quick, cpp_example, digits, frames, pictures, tmp_path, refit
):
    images, labels = digits["data"]
    rows = labels > 0  # a class that DATA lacks brings more nodes
    np.savez(tmp_path / "d.npz", images=tilted(images[rows]), labels=labels[rows])
    options = {"refit": refit, "max_escape": {"9": 0.02}, "confidence": 0.5}
    made = quick(
        data=tmp_path / "d.npz", skip=["corrupted", "ood", "adversarial", "input-check"], **options
    )
    assert made.card.refit
    assert_runs_everywhere(export(made, tmp_path / "g.onnx"), cpp_example, frames, pictures)
