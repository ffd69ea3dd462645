"""Both promises, and the promise for each class, from calibration to every command."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

import demur
from demur.format.card import FORMAT
from demur.promises.promise import Promise
from demur.promises.refusal import setting_for
from demur.promises.sample import Sample
from demur_calibrate import Calibration, calibrate, evaluate
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.figures.summary import summary
from demur_calibrate.folder.calibration import CLASSIFIER, DETECTOR
from demur_export import export
from tests.helpers import filmed, run_plainly, write_kept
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


def test_max_error_holds_on_fresh_images(on_errors, calibration, digits):
    """One calibration in twenty may miss, so the fresh images stand for a stream, from which many
    are drawn. The file's own threshold is one more such draw."""
    (images, labels), guard = digits["fresh"], demur.load(on_errors)
    found, rng, held_out = run_plainly(on_errors, images), np.random.default_rng(0), []
    wrong, sample = found["label"] != labels, calibration.read_scores().sample
    assert guard.threshold == setting_for(sample, guard.promise, 10).threshold
    for rows in rng.integers(len(labels), size=(200, len(sample))):
        drawn = Sample(
            found["score"][rows], found["label"][rows], np.arange(len(rows)), labels[rows]
        )
        accepted = found["score"] <= setting_for(drawn, guard.promise, 10).threshold
        held_out.append((wrong[accepted].mean(), accepted.mean()))
    errors, accepted = np.transpose(held_out)
    assert np.mean(errors > 0.03) <= 0.05 and wrong.mean() > 0.03 and accepted.mean() > 0.6
    assert (guard.max_error, guard.false_reject) == (0.03, None)
    assert demur.load(on_errors, max_error=0.06).threshold > guard.threshold
    with pytest.raises(demur.DemurError, match="it stores --max-error"):
        demur.load(on_errors, false_reject=0.05)


def test_calibrate_and_export_make_the_same_promise(quick, files, tmp_path):
    expected = export(quick(data=files / "data.npz", max_error=0.04), tmp_path / "direct.onnx")
    other = quick(data=files / "data.npz", max_error=0.1, confidence=0.5)
    later = export(other, tmp_path / "g.onnx", max_error=0.04, confidence=0.95)
    assert later.read_bytes() == expected.read_bytes()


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
    assert result.exit_code == 1 and f"{words}, with 95% confidence, is BROKEN" in result.stdout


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
    as_in_format_1 = [replace(one, accepted=None, error=None) for one in new.operating_points]
    assert as_in_format_1 == [*old.operating_points] and new.format == FORMAT
    assert {name: new.figures[name] for name in ("caught", "coverage")} == {
        name: old.figures[name] for name in ("caught", "coverage")
    }
    with pytest.raises(
        demur.DemurError, match="format 1, which did not store what that promise needs"
    ):
        export(folder / "calibration", tmp_path / "g.onnx", max_error=0.05)
    with pytest.raises(demur.DemurError, match="it stores --false-reject"):
        demur.load(folder / "guard.onnx", max_error=0.05)


def test_an_escape_rate_from_calibration_to_verification(cli, quick, files, digits, tmp_path):
    images, labels = digits["fresh"]
    np.savez(tmp_path / "ood.npz", images=255 - images[:100])
    made = quick(
        data=files / "data.npz",
        max_escape={"9": 0.005},
        confidence=0.9,
        ood=[tmp_path / "ood.npz"],
        report=True,
    )
    path = export(made, tmp_path / "g.onnx")
    words = (
        'at most 0.5% of images that are not "9" are accepted as it, and at most 5% of the other'
    )
    assert (
        str(demur.load(path).promise)
        == f"{words} right answers are rejected, each with 90% confidence"
    )
    assert words in cli("inspect", path).stdout
    assert "OOD images accepted as &#34;9&#34;" in (made.path / "report.html").read_text("utf-8")

    plain = run_plainly(export(made, tmp_path / "plain.onnx", max_escape={"9": None}), images)
    found, nines = run_plainly(path, images), plain["label"] == 9
    assert (found["reject"] >= plain["reject"])[nines].all()
    escaped = [(nines & ~one["reject"])[labels != 9].mean() for one in (found, plain)]
    assert escaped[0] < escaped[1] and escaped[0] <= 0.005
    for option, rates in (("4=0.1", {"4": 0.1, "9": 0.005}), ("9=none", {})):
        cli("export", made.path, "-o", tmp_path / "other.onnx", "--max-escape", option)
        assert demur.load(tmp_path / "other.onnx").card.max_escape == rates
    result = cli("verify", path, files / "fresh.npz", "--json")
    assert json.loads(result.stdout)["escapes"][0]["escaped"]["value"] == pytest.approx(escaped[0])
    np.savez(tmp_path / "bad.npz", images=images, labels=np.where(labels == 9, 4, labels))
    result = cli("verify", path, tmp_path / "bad.npz")
    assert result.exit_code == 1 and "Broken for: 9" in result.stdout


@pytest.mark.parametrize("command", ["export", "retune"])
def test_every_part_of_a_promise_can_be_set_later(
    cli, calibration, guard_path, files, tmp_path, command
):
    source = [calibration.path] if command == "export" else [guard_path, files / "fresh.npz"]
    options = [
        "--per-class",
        "--confidence",
        "0.5",
        "--max-escape",
        "3=0.01",
        "--false-reject",
        "0.1",
    ]
    result = cli(command, *source, *options, "-o", tmp_path / "g.onnx")
    card = demur.load(tmp_path / "g.onnx").card
    assert (card.per_class, card.confidence, card.max_escape) == (True, 0.5, {"3": 0.01})
    assert str(card.promise) in result.stdout and "50% confidence (on average)" in result.stdout


def test_a_stranger_that_is_accepted_is_a_wrong_answer(cli, guard, guard_path, digits, tmp_path):
    images, labels = digits["fresh"]
    images, labels = (
        np.r_[images[:600], images[600:, :, ::-1][:150]],
        [*labels[:600], *["ood"] * 150],
    )
    folder, verdicts = write_kept(tmp_path / "kept", images, labels), guard.predict_batch(images)
    wrong = [
        v.label != str(label) for v, label in zip(verdicts, labels, strict=True) if not v.rejected
    ]
    assert json.loads(cli("verify", guard_path, folder, "--json").stdout)["error"] == np.mean(wrong)
    figures = evaluate(guard_path, folder, skip=["corrupted", "camera-changes"], progress=False)
    assert figures["error"]["value"] == np.mean(wrong) > 0.12
    demur.retune(guard_path, folder, tmp_path / "new.onnx", max_error=0.12)
    after = zip(demur.load(tmp_path / "new.onnx").predict_batch(images), labels, strict=True)
    assert np.mean([v.label != str(label) for v, label in after if not v.rejected]) <= 0.12


def test_a_class_that_pays_several_times_the_rate_is_named(quick, digits, network, tmp_path):
    """The classifier is always right, but seldom sure of the rare class."""
    images = np.r_[digits["data"][0], digits["fresh"][0]]
    sure, answers = network(to_unit(images)).softmax(1).max(1)
    rows = ((answers != 8) & (sure > 0.97)) | ((answers == 8) & (sure < 0.97))
    np.savez(tmp_path / "d.npz", images=images[rows], labels=answers[rows])
    made = quick(data=tmp_path / "d.npz", detector="msp", skip=["corrupted", "ood", "adversarial"])
    assert [one["class"] for one in made.figures["overcharged"]] == ["8"]
    assert re.search(r'\d+% of \d+ for "8". --per-class', "".join(summary(made.card)))
