"""Both promises, and the promise for each class, from calibration to every command."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

import demur
from demur.promises.promise import Promise
from demur_calibrate import Calibration, calibrate
from demur_calibrate.folder.calibration import CLASSIFIER, DETECTOR
from demur_export import export
from tests.helpers import filmed, run_plainly
from tests.workstation import QUICK

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def on_errors(once, calibration):
    return once("on-errors.onnx", partial(export, calibration, max_error=0.03))


@pytest.fixture(scope="module")
def by_class(once, files):
    options = QUICK | {"false_reject": 0.07, "per_class": True}
    return Calibration(
        once("by-class", partial(calibrate, files / "net.onnx", files / "data.npz", **options))
    )


def test_max_error_holds_on_fresh_images(on_errors, digits):
    (images, labels), guard = digits["fresh"], demur.load(on_errors)
    found = run_plainly(on_errors, images)
    wrong, accepted = found["label"] != labels, ~found["reject"]
    assert wrong[accepted].mean() <= 0.03 < wrong.mean() and accepted.mean() > 0.6
    assert (guard.max_error, guard.false_reject) == (0.03, None)
    assert demur.load(on_errors, max_error=0.06).threshold > guard.threshold
    with pytest.raises(demur.DemurError, match="it stores --max-error"):
        demur.load(on_errors, false_reject=0.05)


def test_calibrate_and_export_make_the_same_promise(quick, files, tmp_path):
    direct = quick(data=files / "data.npz", max_error=0.04)
    expected = export(direct, tmp_path / "direct.onnx").read_bytes()
    assert (
        export(quick(data=files / "data.npz"), tmp_path / "g.onnx", max_error=0.04).read_bytes()
        == expected
    )


def test_every_command_speaks_of_the_promise_on_errors(cli, on_errors, files, digits, tmp_path):
    words, (images, labels) = "at most 3% of accepted answers are wrong", digits["fresh"]
    assert words in cli("inspect", on_errors).stdout
    result = cli(
        "evaluate",
        on_errors,
        files / "fresh.npz",
        "--skip",
        "corrupted",
        "--report",
        tmp_path / "r.html",
    )
    assert words in result.stdout and "Wrong among the" in result.stdout
    assert words in (tmp_path / "r.html").read_text("utf-8")

    found, plain = (
        json.loads(cli("verify", on_errors, files / "fresh.npz", "--json").stdout),
        run_plainly(on_errors, images),
    )
    assert found["error"] == pytest.approx((plain["label"] != labels)[~plain["reject"]].mean())
    assert (found["promise"], found["promise_broken"]) == ("max_error", False)
    np.savez(tmp_path / "worse.npz", images=images, labels=np.where(labels == 3, 8, labels))
    result = cli("verify", on_errors, tmp_path / "worse.npz")
    assert result.exit_code == 1 and f"{words}, is BROKEN" in result.stdout


def test_verify_widens_its_interval_for_groups(cli, guard_path, digits, tmp_path):
    images, labels = filmed(digits["fresh"][0][:100], 8), digits["fresh"][1][:100].repeat(8)
    np.savez(tmp_path / "video.npz", images=images, labels=labels, track=np.arange(800) // 8)
    alone, grouped = (
        np.ptp(
            json.loads(cli("verify", guard_path, tmp_path / "video.npz", "--json", *words).stdout)[
                "accuracy_interval"
            ]
        )
        for words in (["--group", ".*"], ["--group", "track"])
    )
    assert grouped > 2 * alone


@pytest.mark.parametrize("rate", [None, 0.2])
def test_class_thresholds_are_folded_into_the_score(by_class, digits, tmp_path, rate):
    path, (images, labels) = (
        export(by_class, tmp_path / "g.onnx", false_reject=rate),
        digits["fresh"],
    )
    guard, found = demur.load(path), run_plainly(path, images)
    assert guard.promise == Promise("false_reject", rate or 0.07, per_class=True)
    assert guard.threshold == 0 and (found["reject"] == (found["score"] > 0)).all()
    taps = run_plainly(onnx.load_from_string(by_class.read(CLASSIFIER)), images)
    raw = run_plainly(onnx.load_from_string(by_class.read(DETECTOR)), taps)["score"]
    offsets = np.array(guard.card.class_offsets)
    assert found["score"] == pytest.approx(raw - offsets[found["label"]], abs=1e-3, rel=1e-5)
    pooled = np.isin(guard.classes, guard.card.pooled_classes)
    assert len(set(offsets)) == (~pooled).sum() + pooled.any() > 1
    good = found["label"] == labels
    for members in (*np.flatnonzero(~pooled), np.flatnonzero(pooled)):
        assert (
            found["reject"][good & np.isin(labels, members)].sum()
            <= 1.3 * guard.false_reject * (good & np.isin(labels, members)).sum()
        )


def test_pooled_classes_are_named_and_each_class_has_figures(cli, by_class, tmp_path):
    page, names = (
        (by_class.path / "report.html").read_text("utf-8"),
        ", ".join(by_class.card.pooled_classes),
    )
    shown = cli("inspect", export(by_class, tmp_path / "g.onnx")).stdout
    assert names and all(
        f"together: {names}." in text and "in each class" in text for text in (page, shown)
    )
    rows = by_class.figures["classes"]
    assert [row["class"] for row in rows] == list("0123456789")
    assert sum(row["good"] for row in rows) == by_class.figures["false_reject"]["count"]
    assert all(
        f"<tr><td>{row['class']}</td><td>{row['good']}</td><td>{row['rejected']}<" in page
        for row in rows
    )


def test_verify_names_a_class_whose_promise_is_broken(cli, by_class, digits, tmp_path):
    path = export(by_class, tmp_path / "g.onnx", false_reject=0.2)
    images = np.r_[digits["fresh"][0], digits["train"][0]]
    found = run_plainly(path, images)
    rows = (found["label"] != 4) | found["reject"]
    np.savez(tmp_path / "hard.npz", images=images[rows], labels=found["label"][rows])
    result = json.loads(cli("verify", path, tmp_path / "hard.npz", "--json").stdout)
    assert (
        result["broken_classes"] == ["4"]
        and result["promise_broken"]
        and result["false_reject"] < 0.2
    )


def test_a_format_1_folder_gives_its_own_thresholds_and_says_what_it_lacks(tmp_path):
    folder = FIXTURES / "format-1"
    old = demur.load(folder / "guard.onnx").card
    new = demur.load(
        export(folder / "calibration", tmp_path / "g.onnx", false_reject=old.false_reject)
    ).card
    assert new.operating_points == old.operating_points and new.format == 3
    assert {name: new.figures[name] for name in ("caught", "coverage")} == {
        name: old.figures[name] for name in ("caught", "coverage")
    }
    with pytest.raises(
        demur.DemurError, match="format 1, which did not store what --max-error needs"
    ):
        export(folder / "calibration", tmp_path / "g.onnx", max_error=0.05)
    with pytest.raises(demur.DemurError, match="it stores --false-reject"):
        demur.load(folder / "guard.onnx", max_error=0.05)
