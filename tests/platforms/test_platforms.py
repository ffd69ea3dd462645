"""The built wheel and an exported guard, in the environments that .ci/platforms installs."""

import itertools
import json
import os
import shutil
import subprocess
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

import demur
from demur.images.preparing import Preparation, prepare
from demur_export import export
from tests.helpers import muddy, save_good_images, tilted, write_folders, write_video
from tests.workstation import ColourStem, flipped_copies, save_onnx, train, with_card

CHECKOUT = Path(__file__).parents[2]
PLATFORMS = Path(os.environ.get("DEMUR_TEST_PLATFORMS", ""))
pytestmark = pytest.mark.skipif(not PLATFORMS.name, reason="set DEMUR_TEST_PLATFORMS (.ci/run)")
without_a_gpu = pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="needs no GPU")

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


@pytest.fixture(scope="module")
def frames(digits):
    return np.concatenate([digits["fresh"][0][:20], 255 - digits["fresh"][0][:5]])


@pytest.fixture(scope="module")
def pictures(frames, tmp_path_factory):
    names = [f"{row:02}.png" for row in range(len(frames))]
    return write_folders(tmp_path_factory.mktemp("pictures"), frames, ["all"] * len(frames), names)


def build_with_cmake(source, build, *prefixes):
    libraries = PLATFORMS / "cpp" / "lib"
    options = [
        f"-DCMAKE_PREFIX_PATH={';'.join(map(str, [*prefixes, PLATFORMS / 'cpp']))}",
        "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror",
        # conda-forge's library needs its own libstdc++, which may be newer than the system's.
        f"-DCMAKE_EXE_LINKER_FLAGS=-L{libraries} -Wl,-rpath,{libraries}",
    ]
    subprocess.run(["cmake", "-S", CHECKOUT / source, "-B", build, *options], check=True)
    subprocess.run(["cmake", "--build", build], check=True)


@pytest.fixture(scope="module")
def cpp_example(once):
    """With the newest nlohmann/json. The driver has the oldest."""
    built = once("cpp", lambda folder: build_with_cmake("runtime/cpp", folder, PLATFORMS / "json"))
    return built / "demur_example"


@pytest.fixture(scope="module")
def cpp_driver(once, cpp_example):
    """Built against the installed headers, as a user's program would be."""

    def build(folder):
        installed = folder.with_name("cpp-installed")
        subprocess.run(
            ["cmake", "--install", cpp_example.parent, "--prefix", installed], check=True
        )
        build_with_cmake("tests/platforms/cpp", folder, installed)

    def ask(guard_path, requests):
        lines = "\n".join(map(json.dumps, requests)).encode()
        status, out, log = start(once("cpp-driver", build) / "driver", guard_path, stdin=lines)
        assert status == 0, log
        return [json.loads(line) for line in out.splitlines()]

    return ask


def as_frame(path, rgb, order="RGB", padding=0):
    """The request that shows C++ this image, in that order of channels."""
    stored = rgb if order == "Grey" else rgb[..., ["RGB".find(name) for name in order]]
    rows = np.pad(stored.reshape(len(rgb), -1), [(0, 0), (0, padding)])
    path.write_bytes(rows.tobytes())
    number = ["Grey", "RGB", "BGR", "RGBX", "BGRX"].index(order)
    size = {"height": rgb.shape[0], "width": rgb.shape[1], "stride": rows.shape[1]}
    return {"file": str(path), "order": number, **size}


def start(*command, stdin=b"", folder=PLATFORMS):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(command, input=stdin, capture_output=True, cwd=folder, env=environment)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def demur_in(platform, *words):
    return start(PLATFORMS / platform / "bin" / "demur", *words)


def assert_same_verdicts(lines, guard, frames, within=0.01):
    found, expected = [json.loads(line) for line in lines.splitlines()], guard.predict_batch(frames)
    assert [(r["index"], r["rejected"]) for r in found] == [(v.index, v.rejected) for v in expected]
    assert [r["score"] for r in found] == pytest.approx([v.score for v in expected], abs=within)
    return found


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


@pytest.fixture(scope="module")
def colour_stem(digits, tmp_path_factory):
    images, labels = digits["train"]
    network = train(ColourStem, images.repeat(3, 3), labels, epochs=4)
    return save_onnx(network, tmp_path_factory.mktemp("stem") / "net.onnx", (2, 3, 28, 28))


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


def test_cpp_gives_pythons_verdicts(cpp_example, guard, guard_path, calibration, frames, tmp_path):
    floats = export(calibration, tmp_path / "float.onnx", input="float")
    for path, inputs in ((guard_path, frames), (floats, frames / np.float32(255))):
        status, out, log = start(cpp_example, path, stdin=inputs.tobytes())
        assert (status, log) == (0, f"Provider: cpu\nPromise: {guard.promise}\n")
        named = [(r["label"], r["reason"]) for r in assert_same_verdicts(out, guard, frames)]
        assert named == [(v.label, v.reason or "") for v in guard.predict_batch(frames)]


@pytest.mark.parametrize(("staged", "direct"), [(True, True), (True, False), (False, False)])
def test_cpp_prepares_photographs_as_python_does(cpp_driver, guard_path, tmp_path, staged, direct):
    photo, rng = np.tile(load_sample_image("china.jpg"), (4, 3, 1)), np.random.default_rng(0)
    methods = ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming")
    requests, expected = [], []
    for at, (method, resize, order) in enumerate(
        itertools.product(methods, ("crop", "stretch", "pad"), ("Grey", "RGB", "BGR", "BGRX"))
    ):
        height, width = rng.integers(5, 1600 if at % 5 < 2 else 300, 2) if at % 9 else (24, 31)
        if direct and at % 5:
            height, width = rng.integers(680, 1600, 2)
        image = photo[100 : 100 + height, 50 : 50 + width, 0 if order == "Grey" else slice(3)]
        cover = [None, (29, 36), (21, 26)][rng.integers(3)]
        roundings = rng.choice(["round", "floor"], 2).tolist()
        preparation = Preparation(
            24, 31, int(rng.choice([1, 3])), resize, method, cover, *roundings, staged, direct
        )
        frame = as_frame(tmp_path / f"{at}.raw", image, order, padding=at % 5)
        requests.append(frame | {"preparation": asdict(preparation)})
        expected.append(prepare(image, preparation).ravel())
    for request, found, own in zip(
        requests, cpp_driver(guard_path, requests), expected, strict=True
    ):
        # Unless staged, Pillow 13 resizes a tall image down its columns first, and clips otherwise.
        errors, is_tall = np.abs(np.array(found) - own), request["height"] > request["width"]
        assert errors.max() <= (8 if is_tall and not staged else 1) and errors.mean() < 0.5, request


@pytest.mark.parametrize("form", ["uint8", "float"])
def test_cpp_gives_pythons_verdicts_on_photographs(cpp_driver, quick, colour_stem, tmp_path, form):
    guard_path = export(quick(colour_stem), tmp_path / "colour.onnx", input=form)
    guard = demur.load(guard_path, "cpu")
    requests, expected = [], []
    for name, size in itertools.product(("china", "flower"), ((1920, 1080), (541, 961))):
        frame = np.asarray(Image.fromarray(load_sample_image(f"{name}.jpg")).resize(size))
        boxes = [[0, 0, *size], [100, 50, 180, 900], [30.4, 300, 500, 410.6], [7, 7, 35, 35]]
        boxes += [[40 * at, 60 * at, 50 * at + 90, 70 * at + 70] for at in range(7)]  # two batches
        path = tmp_path / f"{len(requests)}.raw"
        requests.append(as_frame(path, frame, "BGR", 64) | {"boxes": boxes})
        expected += guard.predict_regions(frame, boxes)
    found = [one["verdict"] for one in itertools.chain(*cpp_driver(guard_path, requests))]
    assert found == [
        {"index": v.index, "rejected": v.rejected, "score": pytest.approx(v.score, 1e-4, 0.01)}
        for v in expected
    ]


def test_cpp_gives_pythons_regions_tracks_and_alarms(
    cpp_driver, guard, guard_path, digits, tmp_path
):
    images = digits["fresh"][0]
    strange = np.r_[255 - images, muddy(images)]
    strange = strange[[verdict.rejected for verdict in guard.predict_batch(strange)]]
    shown = [*images[:60], *np.random.default_rng(0).permutation(strange)[:200], *[images[0]] * 15]
    boxes = [[-3.2, 0.4, 60.5, 56], [4, 2, 52, 54], [9, 9, 9, 20]]
    monitor, track, requests, expected = guard.monitor(), guard.track(), [], []
    for at, image in enumerate(shown):
        frame = image.repeat(2, 0).repeat(2, 1).repeat(3, 2)
        requests.append(as_frame(tmp_path / f"{at}.raw", frame, "BGR", 3) | {"boxes": boxes})
        for verdict in guard.predict_regions(frame, boxes):
            expected.append((verdict, track.update(verdict), monitor.update(verdict)))
    found = itertools.chain(*cpp_driver(guard_path, requests))
    for one, (*verdicts, alarm) in zip(found, expected, strict=True):
        for theirs, ours in zip((one["verdict"], one["track"]), verdicts, strict=True):
            assert (theirs["index"], theirs["rejected"]) == (ours.index, ours.rejected)
            assert (theirs["score"] or np.inf) == pytest.approx(ours.score, abs=0.01)
        assert one["alarm"] == (alarm and pytest.approx(asdict(alarm)))
    assert {alarm.cause for *_, alarm in expected if alarm} == {"drift", "frozen"}


@pytest.mark.parametrize("boxes", [[], [[1, 1, 5, 5]], [[0, 0, 30, 30]]])
@pytest.mark.parametrize("fault", [{"null": True}, {"stride": 30}, {"stride": -30}])
def test_cpp_checks_a_frame_before_it_cuts_regions(cpp_driver, guard_path, tmp_path, fault, boxes):
    frame = as_frame(tmp_path / "a.raw", np.zeros((30, 30, 3), np.uint8))
    [answer] = cpp_driver(guard_path, [frame | fault | {"boxes": boxes}])
    assert "stride in bytes" in answer["error"]


def test_cpp_refuses_what_python_refuses(cpp_example, guard, guard_path, files, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(guard_path.read_bytes()[:-500])
    vectors = json.loads(guard.card.to_json())["self_test"]
    vectors[1]["score"] += 100
    expected = {
        (tmp_path / "cut.onnx",): "truncated",
        (files / "net.onnx",): "plain ONNX model",
        (with_card(guard_path, tmp_path / "newer.onnx", format=5),): "newer format",
        (with_card(guard_path, tmp_path / "off.onnx", self_test=vectors),): "self-test failed",
        **{(path,): "checksum" for path in flipped_copies(guard_path, tmp_path)},
        (guard_path, "cuda"): "has no cuda provider",
    }
    for arguments, message in expected.items():
        status, _, log = start(cpp_example, *arguments)
        assert status == 1 and message in log


def test_cpp_names_either_promise_and_opens_every_format(
    cpp_example, calibration, frames, tmp_path
):
    on_errors = export(calibration, tmp_path / "errors.onnx", max_error=0.03)
    inputs = {on_errors: frames}
    for folder in CHECKOUT.glob("tests/fixtures/format-*"):
        inputs[folder / "guard.onnx"] = np.load(folder / "expected.npz")["images"]
    for path, images in inputs.items():
        guard = demur.load(path)
        images = np.stack([guard.prepare(image) for image in images])
        status, out, log = start(cpp_example, path, stdin=images.tobytes())
        assert status == 0 and f"Promise: {guard.promise}\n" in log
        assert_same_verdicts(out, guard, images)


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
