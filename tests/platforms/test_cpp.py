"""The C++ headers, beside Python."""

import itertools
import json
import subprocess
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

import demur
from demur.format.card import FORMAT
from demur.images.preparing import Preparation, prepare
from demur_export import export
from tests.helpers import muddy
from tests.platforms.support import (
    CHECKOUT,
    assert_same_verdicts,
    build_with_cmake,
    needs_platforms,
    start,
)
from tests.workstation import flipped_copies, with_card

pytestmark = needs_platforms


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
    methods = ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming", "linear")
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
        (with_card(guard_path, tmp_path / "newer.onnx", format=FORMAT + 1),): "newer format",
        (with_card(guard_path, tmp_path / "off.onnx", self_test=vectors),): "self-test failed",
        **{(path,): "checksum" for path in flipped_copies(guard_path, tmp_path)},
        (with_card(guard_path, tmp_path / "alive.onnx", threshold=2e6),): "self-test failed",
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
