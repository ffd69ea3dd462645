"""Calibrating on videos, and judging an update."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import demur
from demur_calibrate import evaluate
from demur_calibrate.figures.paired import Side, compare
from demur_calibrate.figures.scored import Scored
from demur_export import export
from tests.helpers import filmed, run_plainly, write_video
from tests.workstation import Wrapped, save_onnx

QUIET = {"skip": ["corrupted", "camera-changes"], "progress": False}


def test_videos_in_class_folders_are_groups(quick, digits, tmp_path):
    images, labels = (values[:110] for values in digits["fresh"])
    frames = filmed(images, 5)
    for at, label in enumerate(labels):
        last = write_video(
            tmp_path / "videos" / str(label) / f"{at}.mkv", frames[5 * at : 5 * at + 5]
        )
    (last.parent / "cut.mkv").write_bytes(last.read_bytes()[:40])
    with pytest.warns(UserWarning, match=r"Skipped .*cut\.mkv#0"):
        calibration = quick(data=tmp_path / "videos", false_reject=0.2, report=True)
    figures = calibration.figures
    assert 5 * figures["tracks"]["count"] == figures["accuracy"]["count"]
    assert "Whole tracks" in (calibration.path / "report.html").read_text()

    path = export(calibration, tmp_path / "g.onnx")
    with pytest.warns(UserWarning):
        tracks = evaluate(path, tmp_path / "videos", **QUIET)["tracks"]
    guard = demur.load(path)
    whole = [
        [*map(guard.track().update, guard.predict_batch(one))][-1] for one in np.split(frames, 110)
    ]
    assert tracks["whole"]["accepted"]["value"] == pytest.approx(
        np.mean([not v.rejected for v in whole]), abs=0.01
    )
    last_frames = run_plainly(path, frames[4::5])["reject"]
    assert tracks["last_frame"]["accepted"]["value"] == pytest.approx(
        np.mean(~last_frames), abs=0.01
    )


def test_stills_have_no_track_figures(small_calibration):
    assert small_calibration.figures["tracks"] is None


def test_an_update_is_compared_image_by_image(
    cli, calibration, guard_path, files, digits, tmp_path
):
    images, labels = digits["fresh"]
    new = export(calibration, tmp_path / "new.onnx", false_reject=0.2)
    skips = [
        f"--skip={name}" for name in ("blur", "weather", "digital", "occlusion", "camera-changes")
    ]
    words = ["evaluate", new, files / "fresh.npz", "--against", guard_path, *skips]
    against = json.loads(cli(*words, "--json").stdout)["against"]
    after, before = (run_plainly(path, images) for path in (new, guard_path))
    right, moved = after["label"] == labels, after["reject"] != before["reject"]
    good = against["overall"]["good images rejected"]
    assert good["value"] == pytest.approx(moved[right].mean()) and good["change"] == "worse"
    paired = stats.ttest_1samp(moved[right] * 1.0, 0).confidence_interval()
    assert (good["low"], good["high"]) == pytest.approx(paired, abs=1e-3)
    assert against["overall"]["corrupted caught"]["value"] > 0
    assert against["overall"]["accuracy"]["change"] == "unclear"
    threes = against["classes"]["3"]["good images rejected"]
    assert threes["value"] == pytest.approx(moved[right & (labels == 3)].mean())
    assert {one["image"]: one["change"] for one in against["changed"]} == {
        f"fresh.npz[{row}]": "worse" if right[row] else "better" for row in np.flatnonzero(moved)
    }
    first = against["changed"][0]["image"]
    assert first in (tmp_path / "new-evaluation.html").read_text()
    text = cli(*words, "--no-thumbnails").stdout
    assert "Clearly worse than guard.onnx: right answers rejected" in text and first in text
    assert first not in (tmp_path / "new-evaluation.html").read_text()


def test_guards_with_other_sizes_and_class_orders_are_compared_by_name(
    quick, network, guard_path, digits, tmp_path
):
    other = Wrapped(network, before=lambda x: x[..., ::2, ::2], after=lambda y: y.flip(1))
    model = save_onnx(other, tmp_path / "m.onnx", (2, 1, 56, 56))
    for name in ("data", "fresh"):
        images, labels = (values[:400] for values in digits[name])
        np.savez(tmp_path / f"{name}.npz", images=images, labels=labels.astype(str))
    old = export(
        quick(model, tmp_path / "data.npz", classes=list("9876543210")), tmp_path / "old.onnx"
    )
    against = evaluate(guard_path, tmp_path / "fresh.npz", against=old, **QUIET)["against"]
    assert against["overall"]["accuracy"]["old"] > 0.85 and len(against["changed"]) < 60


def test_paired_intervals_cover_the_truth_on_tracks():
    rng, covered = np.random.default_rng(0), []
    zeros, groups = np.zeros(600, int), np.arange(60).repeat(10)
    for _ in range(200):
        score = (rng.random(60).repeat(10) + rng.random(600) / 20) % 1
        columns = zeros, zeros, zeros, groups, score, zeros, score, zeros, np.arange(600)
        old = Scored(np.full(600, "good"), np.full(600, "clean"), *columns, np.full(600, 0.9))
        new = replace(old, limit=np.full(600, 0.8))
        found = compare(Side(new, ["a"]), Side(old, ["a"]), 0, None)["overall"][
            "good images rejected"
        ]
        covered.append(found["low"] <= 0.1 <= found["high"])
    assert 0.93 <= np.mean(covered) < 1


@pytest.mark.parametrize("names", [list("0123456789"), list("abcdefghij")])
def test_numbers_as_labels_are_one_truth_for_both_guards(quick, network, digits, tmp_path, names):
    images, labels = (values[:400] for values in digits["data"])
    np.savez(tmp_path / "d.npz", images=images, labels=labels, class_names=names)
    backwards = save_onnx(Wrapped(network, after=lambda y: y.flip(1)), tmp_path / "m.onnx")
    options = {
        "data": tmp_path / "d.npz",
        "detector": "msp",
        "skip": ["corrupted", "ood", "adversarial"],
    }
    new = export(quick(**options), tmp_path / "new.onnx")
    old = export(quick(backwards, classes=names[::-1], **options), tmp_path / "old.onnx")
    np.savez(tmp_path / "e.npz", images=digits["fresh"][0][:200], labels=digits["fresh"][1][:200])
    figures = evaluate(new, tmp_path / "e.npz", against=old, skip=["corrupted", "camera-changes"])
    assert figures["against"]["overall"]["accuracy"]["value"] == 0
