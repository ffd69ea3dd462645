"""What a refused calibration leaves behind, and the labels that any calibration doubts."""

import csv
import re
import shlex

import numpy as np
import pytest

import demur
from demur_calibrate import Calibration, evaluate
from demur_calibrate.classifier.tensors import to_unit
from demur_export import export
from tests.helpers import filmed, tilted, write_folders

SKIPPED = ["corrupted", "ood", "adversarial", "input-check"]


def suspects_of(folder):
    with (folder / "suspect-labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def rows_of(suspects):
    return [int(re.search(r"\[(\d+)\]", one["path"])[1]) for one in suspects]


def flipped(labels, count, seed=0):
    rng, labels = np.random.default_rng(seed), labels.copy()
    rows = rng.choice(len(labels), count, replace=False)
    labels[rows] = (labels[rows] + rng.integers(1, 10, count)) % 10
    return labels, rows


@pytest.fixture(scope="module")
def sure(digits, network):
    """600 images that the classifier gets right, so that only wrong labels can be mistakes."""
    images, labels = digits["data"]
    rows = np.flatnonzero(network(to_unit(images)).softmax(1)[range(1500), labels] > 0.9)[:600]
    return images[rows], labels[rows]


def test_a_refusal_gives_rows_that_are_granted_and_a_report(cli, files, sure, tmp_path):
    labels, flips = flipped(sure[1], 14)
    np.savez(tmp_path / "d.npz", images=sure[0], labels=labels)
    folder, skips = tmp_path / "cal", [f"--skip={name}" for name in SKIPPED]
    command = ["calibrate", files / "net.onnx", tmp_path / "d.npz", "--detector=msp", *skips]
    refused = cli(*command, "--max-error", 0.01, "-o", folder)
    assert refused.exit_code == 1 and "\\n" not in refused.stderr
    assert re.search(r"first \d+ rows of suspect-labels.csv, it would be granted", refused.stderr)
    assert set(rows_of(suspects_of(folder))[:14]) == set(flips)
    page = (folder / "report.html").read_text("utf-8")
    assert "The promise was refused" in page and tmp_path.name not in page
    assert all(f"d.npz[{row}]" in page.partition("Labels to check")[2] for row in flips)
    with pytest.raises(demur.DemurError, match="was refused: These images cannot promise"):
        export(folder, tmp_path / "g.onnx")

    rows = re.findall(r"^  (--.*?) +(\d+%) +([\d.]+%) \(", refused.stderr, re.M)
    assert len(rows) >= 4 and rows[-1][0] == "--false-reject 0.05"
    for options, accepted, error in (rows[0], rows[-2]):
        assert cli(*command, *shlex.split(options), "-o", folder).exit_code == 0
        figures = Calibration(folder).figures
        assert (f"{figures['coverage']:.0%}", f"{figures['error']['value']:.1%}") == (
            accepted,
            error,
        )

    np.savez(tmp_path / "d.npz", images=sure[0], labels=sure[1])
    assert cli(*command, "--max-error", 0.01, "-o", folder).exit_code == 0


def test_a_refusal_leaves_an_earlier_calibration_whole(quick, tmp_path):
    folder = quick(detector="msp", skip=SKIPPED, report=True).path
    before = {file: file.read_bytes() for file in folder.iterdir() if file.is_file()}
    with pytest.raises(demur.DemurError, match=r"Report: .*refused-report\.html"):
        quick(detector="msp", skip=SKIPPED, max_error=0.0101, thumbnails=False, report=True)
    assert all(file.read_bytes() == content for file, content in before.items())
    page = (folder / "refused-report.html").read_text("utf-8")
    assert "do support" in page and "small.npz[" not in page and "image/png" not in page
    export(folder, tmp_path / "g.onnx")
    quick(detector="msp", skip=SKIPPED)
    assert not (folder / "refused-report.html").exists()


def test_labels_are_not_blamed_where_they_could_change_nothing(quick, digits, tmp_path):
    images, labels = (values[:800] for values in digits["data"])
    np.savez(tmp_path / "d.npz", images=images, labels=flipped(labels, 200)[0])
    with pytest.raises(demur.DemurError, match="cannot promise") as refusal:
        quick(data=tmp_path / "d.npz", detector="msp", skip=SKIPPED, max_error=0.01)
    assert "Wrong labels" not in str(refusal.value)


def test_labels_are_named_where_they_could_halve_the_rate(quick, digits, tmp_path):
    images, labels = (values[:500] for values in digits["data"])
    np.savez(tmp_path / "d.npz", images=images, labels=flipped(labels, 20)[0])
    with pytest.raises(demur.DemurError, match="Wrong labels may be the cause") as refusal:
        quick(data=tmp_path / "d.npz", detector="msp", skip=SKIPPED, max_error=0.0081)
    rate = float(re.search(r"would support --max-error ([\d.]*\d)", str(refusal.value))[1])
    assert 0.0081 < rate <= refusal.value.offers[0].promise.rate / 2


def test_too_few_images_still_get_their_list_and_a_rate_that_is_granted(quick, tmp_path):
    with pytest.raises(demur.DemurError, match="too few") as refusal:
        quick(false_reject=0.001)
    assert suspects_of(tmp_path / "cal")
    rate = float(re.search(r"raise the rate to (\S+)", str(refusal.value))[1])
    assert quick(false_reject=rate, detector="msp", skip=SKIPPED).false_reject == rate < 0.02


@pytest.mark.parametrize("camera", [np.asarray, tilted])
def test_flipped_labels_lead_the_list_on_any_camera(quick, sure, tmp_path, camera):
    """Of a tilted camera's images, the classifier itself gets hundreds wrong."""
    found = []
    for seed in range(3):
        labels, flips = flipped(sure[1], 12, seed)
        np.savez(tmp_path / "d.npz", images=camera(sure[0]), labels=labels)
        suspects = suspects_of(quick(data=tmp_path / "d.npz", detector="msp", skip=SKIPPED).path)
        found += np.isin(flips, rows_of(suspects)[:24]).tolist()
        chances = [float(one["probability"]) for one in suspects]
        assert chances == sorted(chances) and chances[-1] <= 0.5
        assert [one["label"] for one in suspects] == [*map(str, labels[rows_of(suspects)])]
    assert np.mean(found) >= 0.8


def test_flipped_usps_labels_lead_the_list(quick, public_data, tmp_path):
    data = np.load(public_data / "small/usps-train.npz")
    labels, flips = flipped(data["labels"][:600], 12)
    np.savez(tmp_path / "d.npz", images=data["images"][:600], labels=labels)
    model = public_data / "models/mnist-8.onnx"
    made = quick(model, tmp_path / "d.npz", std=1 / 255, detector="msp", skip=SKIPPED)
    assert np.isin(flips, rows_of(suspects_of(made.path))[:24]).mean() >= 0.8


def test_a_mislabelled_track_cannot_vouch_for_itself_or_fill_the_report(quick, sure, tmp_path):
    labels, flips = flipped(sure[1][:300], 3)
    images, tracks = filmed(sure[0][:300], 10), np.arange(3000) // 10
    np.savez(tmp_path / "d.npz", images=images, labels=labels[tracks], track=tracks)
    options = {"group": "track", "detector": "msp", "skip": SKIPPED, "report": True}
    folder = quick(data=tmp_path / "d.npz", **options).path
    assert set(tracks[rows_of(suspects_of(folder))[:30]]) == set(flips)
    gallery = (
        (folder / "report.html").read_text("utf-8").split("Labels to check")[1].split("<h2>")[0]
    )
    shown = tracks[[*map(int, re.findall(r'alt="d.npz\[(\d+)\]"', gallery))]]
    assert set(flips) <= set(shown) and len(set(shown)) == len(shown)


def test_one_picture_under_two_labels_is_named_and_is_no_mistake(quick, guard_path, sure, tmp_path):
    images, labels = (values[:400] for values in sure)
    other = (labels[:3] + 1) % 10
    data = write_folders(tmp_path / "data", images, labels)
    write_folders(data, images[:3], other, ["a.png", "b.png", "c.png"])
    pair = rf"({labels[0]}/0|{other[0]}/a)\.png and \S+ are one picture under two labels"
    with pytest.warns(UserWarning) as warned:
        made = quick(data=data, detector="msp", skip=SKIPPED)
    assert any(re.match(pair, str(one.message)) for one in warned)
    copies = {one["path"]: one["same_picture_as"] for one in suspects_of(made.path)[:6]}
    assert copies[f"{other[0]}/a.png"] == f"{labels[0]}/0.png" and all(copies.values())
    assert "6 images are the same picture as one with another label" in " ".join(made.notes)
    assert ".png" not in made.card.to_json()

    verified = demur.verify(guard_path, data)
    with pytest.warns(UserWarning):
        figures = evaluate(guard_path, data, skip=["corrupted", "camera-changes"], progress=False)
    assert made.figures["accuracy"]["value"] == verified.accuracy == 1
    assert (figures["accuracy"]["value"], figures["accuracy"]["count"]) == (1, 397)
    for warnings in (verified.warnings, figures["warnings"]):
        assert any(re.match(pair, warning) for warning in warnings)


def test_names_stay_text_in_the_list_and_the_report(quick, sure, tmp_path):
    names = ["=1+1", "<b>é", *"23456789"]
    images, labels = (values[:300] for values in sure)
    labels = np.where(np.arange(300) == np.argmax(labels == 1), 0, labels)
    data = write_folders(tmp_path / "data", images, np.array(names)[labels])
    folder = quick(data=data, classes=names, detector="msp", skip=SKIPPED, report=True).path
    first = suspects_of(folder)[0]
    assert (first["path"][:6], first["label"], first["likeliest"]) == ("'=1+1/", "'=1+1", "<b>é")
    assert "<b>é" not in (folder / "report.html").read_text("utf-8")
