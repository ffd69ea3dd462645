"""A model that is given the wrong channel order or scaling is stopped, early."""

import re
from fractions import Fraction

import numpy as np
import pytest
import torch
from PIL import Image

import demur
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.data.torch_data import from_dataset
from demur_export import export
from tests.helpers import write_folders
from tests.workstation import QUICK, Wrapped, save_onnx

CHEAP = {"detector": "msp", "skip": ["corrupted", "ood", "adversarial", "camera-changes"]}


@pytest.fixture(scope="module")
def coloured(digits, network, tmp_path_factory):
    """The digit is in the blue channel, and in the red one of most images too."""
    folder, (images, labels) = tmp_path_factory.mktemp("coloured"), digits["data"]
    images, labels = images[:400].repeat(3, 3), labels[:400]
    images[::4, ..., 0] = images[1::4, ..., 0]
    np.savez(folder / "data.npz", images=images, labels=labels)
    blue_first = Wrapped(network, before=lambda x: x[:, :1])
    return save_onnx(blue_first, folder / "m.onnx", (2, 3, 28, 28)), folder / "data.npz", images


def test_a_bgr_model_is_found_out(quick, coloured, tmp_path):
    with pytest.raises(
        demur.DemurError, match=r"gets [67]\d% .* but 9\d% with --bgr --mean 0 --std 1,"
    ):
        quick(*coloured[:2])
    assert not (tmp_path / "cal").exists()
    calibration = quick(*coloured[:2], **CHEAP | {"skip": [*CHEAP["skip"], "input-check"]})
    assert calibration.figures["accuracy"]["value"] < 0.8


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_bgr_models_guard_takes_rgb(quick, coloured, network, tmp_path, precision):
    model, data, images = coloured
    calibration = quick(model, data, bgr=True, mean=(0, 0.5, 0.9), precision=precision)
    assert calibration.figures["kinds"]["adversarial"]["count"] > 3
    expected = network(to_unit(images[:40, ..., 2:])).argmax(1).tolist()
    for form in ("uint8", "float"):
        guard = demur.load(export(calibration, tmp_path / "g.onnx", input=form))
        assert [verdict.index for verdict in guard.predict_batch(images[:40])] == expected
        assert guard.predict(np.full((28, 28, 3), (9, 90, 200), np.uint8)).rejected


@pytest.mark.parametrize(
    ("undo", "options"),
    [(lambda x: x / 255, "--mean 0 --std 1/255"), (lambda x: (x + 1) / 2, "--mean 0.5 --std 0.5")],
)
def test_another_scaling_is_named(quick, network, tmp_path, undo, options):
    model = save_onnx(Wrapped(network, before=undo), tmp_path / "m.onnx")
    with pytest.raises(demur.DemurError, match=f"with {re.escape(options)}, so"):
        quick(model)


@pytest.mark.parametrize(("mean", "std"), [(0.5, 0.25), (0.3, 0.1), (0.8, 0.6), (0.13, 0.03)])
def test_following_the_advice_on_any_scaling_gives_the_models_accuracy(
    quick, network, digits, tmp_path, mean, std
):
    model = save_onnx(Wrapped(network, before=lambda x: x * std + mean), tmp_path / "m.onnx")
    with pytest.raises(demur.DemurError, match=r"gets \d+% .* but \d+% with") as refusal:
        quick(model)
    advice = re.search(r"--mean (\S+) --std (\S+), so", str(refusal.value)).groups()
    images, labels = digits["fresh"]
    its_mean, its_std = (float(Fraction(value)) for value in advice)
    followed = network((to_unit(images) - its_mean) / its_std * std + mean).argmax(1).numpy()
    best = network(to_unit(images)).argmax(1).numpy()
    assert (followed == labels).mean() > (best == labels).mean() - 0.04


def test_every_warning_is_in_the_card_and_the_report_without_its_path(quick, digits, tmp_path):
    images, labels = (values[:300] for values in digits["data"])
    folder = write_folders(tmp_path / "set" / "val", images, labels)
    write_folders(tmp_path / "set" / "train", images[:1], labels[:1])
    (folder / "notes.doc").touch()
    (folder / "3" / "broken.png").touch()
    with pytest.warns(UserWarning) as warned:
        made = quick(data=tmp_path / "set", report=True, **CHEAP)
    expected = "set holds the splits train, val", "Files in val that", "1 unreadable images"
    assert len(warned) == len(expected)
    for text in (made.card.to_json(), (made.path / "report.html").read_text("utf-8")):
        assert all(words in text for words in expected) and tmp_path.name not in text


def test_the_time_left_is_told_before_the_long_work(cli, files, tmp_path):
    skips = [f"--skip={name}" for name in (*QUICK["skip"], "adversarial")]
    log = cli("calibrate", files / "net.onnx", files / "small.npz", *skips, "-o", tmp_path).stderr
    assert re.search(r"(?s)Checking accuracy.*About \d+ to \d+ minutes left.*Classifying", log)


def test_data_sets_of_dicts(digits):
    images, labels = (values[:5] for values in digits["data"])

    class Rows(list):
        features = {"label": type("ClassLabel", (), {"names": list("abcdefghij")})}  # noqa: RUF012

    rows = Rows(
        {"lot": 7, "image": Image.fromarray(x[..., 0]), "label": int(y)}
        for x, y in zip(images, labels, strict=True)
    )
    data = from_dataset({"train": [], "validation": rows}, True)
    assert data.labels == ["abcdefghij"[y] for y in labels] and data.columns["lot"] == ["7"] * 5
    assert np.array_equal(data.read(2), images[2, ..., 0]) and "Only validation" in data.notes[0]
    tensors = [{"pixel_values": to_unit(images)[0], "labels": torch.tensor(3)}]
    data = from_dataset(tensors, True)
    assert data.labels == [3] and np.array_equal(data.read(0), images[0])
    for item, message in (
        ({"photo": 1, "label": 1}, "no image among photo"),
        (rows[0] | {"label": -1}, "no usable label"),
    ):
        with pytest.raises(demur.DemurError, match=message):
            from_dataset([item], True)
