"""`--finetune`, on digits that a tilted camera took."""

import shutil
from functools import partial

import numpy as np
import onnx
import pytest

from demur import DemurError
from demur.format.card_text import refit_note
from demur_calibrate import Calibration, calibrate
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.explaining import named_values
from demur_calibrate.finetuning import training
from demur_calibrate.folder.calibration import CLASSIFIER, DETECTOR
from demur_export import export
from tests.helpers import run_plainly, tilted, write_kept
from tests.workstation import QUICK

CHEAP = {"skip": ["blur", "weather", "digital", "occlusion", "ood", "adversarial", "input-check"]}
COUNT = 500


@pytest.fixture(scope="module")
def data(once, digits):
    images, labels = (values[:COUNT] for values in digits["data"])
    return once("few-tilted.npz", lambda path: np.savez(path, images=tilted(images), labels=labels))


@pytest.fixture(scope="module")
def tuned(once, files, data):
    make = partial(calibrate, files / "net.onnx", data, finetune=True, **QUICK | CHEAP)
    return Calibration(once("tuned-cal", make))


def test_it_answers_better_keeps_the_promise_and_says_so(cli, tuned, fresh, network, tmp_path):
    path = export(tuned, tmp_path / "g.onnx")
    found, own = run_plainly(path, fresh[0]), network(to_unit(fresh[0])).argmax(1).numpy()
    right, gain = found["label"] == fresh[1], tuned.card.refit_gain
    assert tuned.card.finetuned and right.mean() > (own == fresh[1]).mean() + 0.15
    assert found["reject"][right].mean() <= 0.06  # 5%, and the doubt that 900 images leave
    assert gain.refitted == tuned.figures["accuracy"]["value"]
    assert gain.own == pytest.approx((own == fresh[1]).mean(), abs=0.08)
    note = refit_note(tuned.card)
    assert f"from {gain.own:.1%} to {gain.refitted:.1%}" in note and "suits the camera" in note
    assert (
        note in cli("inspect", path).stdout and "fine-tuned network" in cli("inspect", path).stdout
    )
    assert "fine-tuned network" in (tuned.path / "report.html").read_text("utf-8")


def test_the_detector_does_not_take_trained_images_for_usual(tuned, fresh, tmp_path):
    """A fifth of fresh right answers have a p-value under 0.2, if it learnt what those are like."""
    classifier, detector = (
        onnx.load_from_string(tuned.read(name)) for name in (CLASSIFIER, DETECTOR)
    )
    taps = run_plainly(classifier, fresh[0])
    terms = named_values(detector, taps)["member: confidence"][taps["logits"].argmax(1) == fresh[1]]
    assert np.mean(terms > np.log(0.96 / 0.2)) < 0.27


def test_a_stopped_run_resumes_to_the_same_files(quick, tuned, data, tmp_path):
    shutil.copytree(tuned.path / "demur-work", tmp_path / "cal" / "demur-work")
    runs = [file for file in tmp_path.rglob("*.npz") if "logits" not in np.load(file)]
    assert len(runs) == 6
    runs[0].unlink()
    runs[1].write_bytes(runs[1].read_bytes()[:100])
    untouched = [file.stat().st_mtime_ns for file in runs[2:]]
    again = quick(data=data, finetune=True, **CHEAP)
    assert all(again.read(name) == tuned.read(name) for name in (CLASSIFIER, DETECTOR))
    assert [file.stat().st_mtime_ns for file in runs[2:]] == untouched


def test_no_held_out_pixel_reaches_the_tuned_network(quick, tuned, data, tmp_path):
    stored = dict(np.load(data))
    stored["images"][tuned.read_scores().test.clean.position] ^= 1
    np.savez(tmp_path / "retouched.npz", **stored)
    again = quick(data=tmp_path / "retouched.npz", finetune=True, **CHEAP)
    assert all(again.read(name) == tuned.read(name) for name in (CLASSIFIER, DETECTOR))


@pytest.mark.parametrize(
    "options", [{"looks": 2, "precision": "fp16"}, {"precision": "int8"}, {"detector": "feinman"}]
)
def test_it_works_with_other_options(quick, short_runs, data, fresh, network, tmp_path, options):
    np.savez(tmp_path / "ood.npz", images=255 - fresh[0][:60])
    skip = [name for name in CHEAP["skip"] if name != "adversarial"]
    made = quick(network, data, finetune=True, skip=skip, ood=tmp_path / "ood.npz", **options)
    found = run_plainly(export(made, tmp_path / "g.onnx"), fresh[0])
    assert made.card.finetuned and made.card.precision == options.get("precision", "fp32")
    assert np.mean(found["label"] == fresh[1]) > made.card.refit_gain.own + 0.1
    assert made.figures["kinds"]["adversarial"]["count"] > 5


def test_it_saves_a_network_with_too_few_right_answers_for_a_promise(quick, digits, tmp_path):
    images, labels = (values[:200] for values in digits["data"])
    np.savez(tmp_path / "d.npz", images=tilted(tilted(images)), labels=labels)
    with pytest.raises(DemurError, match=r"too few.*gets \d\d% right. With --finetune"):
        quick(data=tmp_path / "d.npz", **CHEAP)
    card = quick(data=tmp_path / "d.npz", finetune=True, **CHEAP).card
    assert card.refit_gain.refitted > card.refit_gain.own + 0.1


def test_swapped_class_names_are_still_told(quick, short_runs, digits, tmp_path):
    images, labels = (values[:COUNT] for values in digits["data"])
    np.savez(tmp_path / "d.npz", images=images, labels=np.where(labels < 2, 1 - labels, labels))
    made = quick(data=tmp_path / "d.npz", finetune=True, **CHEAP)
    assert any("misnamed" in note for note in made.notes)


def test_kept_frames_teach_it(quick, short_runs, digits, fresh, network, tmp_path):
    """DATA is upright, so only the kept frames show the tilt."""
    images, labels = (values[400:800] for values in digits["data"])
    folder = write_kept(tmp_path / "kept", tilted(images), labels, "near")
    made = quick(errors={"misclassified": folder}, finetune=True, **CHEAP)
    assert any("400 with a class taught the fine-tuned network" in note for note in made.notes)
    answers = run_plainly(export(made, tmp_path / "g.onnx"), fresh[0])["label"]
    own = network(to_unit(fresh[0])).argmax(1).numpy()
    assert np.mean(answers == fresh[1]) > np.mean(own == fresh[1]) + 0.1


def test_a_network_that_training_spoils_is_not_shipped(quick, short_runs, data, monkeypatch):
    monkeypatch.setattr(training, "HEAD_FACTOR", 1e30)
    made = quick(data=data, finetune=True, **CHEAP)
    assert not made.card.finetuned and made.card.refit == "answer"
    assert any("fell back to --refit, because the tuned" in note for note in made.notes)


def test_with_no_gradients_it_falls_back_to_refit(quick, public_data, tmp_path):
    stored = np.load(public_data / "small" / "optdigits.npz")
    np.savez(tmp_path / "d.npz", images=stored["images"][:800], labels=stored["labels"][:800])
    model = public_data / "models" / "mnist-12-int8.onnx"
    made = quick(model, tmp_path / "d.npz", finetune=True, std=1 / 255, **CHEAP)
    assert "--finetune fell back to --refit, because the model is quantised." in made.notes
    assert made.card.refit == "answer"
