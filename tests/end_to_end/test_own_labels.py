"""A camera unlike the training set's: the second opinion, --refit, kept frames and the summary."""

import re
from functools import partial

import numpy as np
import pytest

from demur.format.card_text import refit_note
from demur_calibrate import Calibration, calibrate
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.figures.confusion import confusion
from demur_calibrate.figures.scored import Scored
from demur_calibrate.figures.summary import summary
from demur_export import export
from tests.helpers import run_plainly, tilted, write_kept
from tests.workstation import QUICK

CHEAP = {"skip": ["corrupted", "ood", "adversarial", "input-check"]}


@pytest.fixture(scope="module")
def data(once, digits):
    images, labels = digits["data"]
    return once("tilted.npz", lambda path: np.savez(path, images=tilted(images), labels=labels))


@pytest.fixture(scope="module")
def by_default(once, files, data):
    make = partial(calibrate, files / "net.onnx", data, **QUICK | CHEAP)
    return Calibration(once("tilted-cal", make))


def caught(scores, wrong):
    return np.mean(scores[wrong] > np.quantile(scores[~wrong], 0.95))


@pytest.mark.parametrize(
    "options", [{}, {"looks": 2}, {"precision": "int8"}, {"precision": "fp16"}]
)
def test_the_default_catches_far_more_than_softmax(
    quick, by_default, data, fresh, network, tmp_path, options
):
    made = quick(data=data, **CHEAP, **options) if options else by_default
    found = run_plainly(export(made, tmp_path / "g.onnx"), fresh[0])
    wrong = found["label"] != fresh[1]
    assert made.card.refit == "confidence"
    assert caught(found["score"], wrong) > caught(-found["confidence"], wrong) + 0.25
    if "precision" not in options:
        assert found["logits"] == pytest.approx(network(to_unit(fresh[0])).numpy(), abs=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"looks": 2}, {"precision": "int8-tensorrt"}, {"detector": "msp"}]
)
def test_refit_gives_the_better_answer_and_keeps_the_promise(
    cli, quick, data, fresh, network, tmp_path, options
):
    made = quick(data=data, refit=True, skip=["corrupted", "ood", "input-check"], **options)
    path = export(made, tmp_path / "g.onnx")
    found, own = run_plainly(path, fresh[0]), network(to_unit(fresh[0])).argmax(1).numpy()
    right = found["label"] == fresh[1]
    assert right.mean() > (own == fresh[1]).mean() + 0.1
    assert np.array_equal(found["label"], found["logits"].argmax(1))
    assert found["reject"][right].mean() <= 0.06  # 5%, and the doubt that 900 images leave
    assert made.figures["accuracy"]["value"] == made.card.refit_gain.refitted
    assert made.figures["accuracy"]["value"] == pytest.approx(right.mean(), abs=0.04)
    assert made.figures["kinds"]["adversarial"]["count"] > 10
    assert "not the classifier's own" in cli("inspect", path).stdout


@pytest.mark.parametrize("seed", range(3))
def test_classes_that_real_data_lacks_are_mostly_accepted(quick, public_data, tmp_path, seed):
    stored = np.load(public_data / "small" / "optdigits.npz")
    images, labels = stored["images"], stored["labels"]
    is_absent, is_fresh = np.isin(labels, (5, 6, 7)), np.arange(len(labels)) >= 900
    given = ~is_absent & ~is_fresh
    np.savez(tmp_path / "d.npz", images=images[given], labels=labels[given])
    model = public_data / "models" / "mnist-8.onnx"
    made = quick(model, tmp_path / "d.npz", std=1 / 255, skip=["adversarial"], seed=seed)
    found = run_plainly(export(made, tmp_path / "g.onnx"), images[is_absent])
    assert found["reject"][found["label"] == labels[is_absent]].mean() < 0.15


def test_refit_with_nothing_to_gain_says_so(quick, digits, network, tmp_path):
    """The classifier is so sure of these that it also gets their changed copies right."""
    sure, answers = network(to_unit(digits["data"][0])).softmax(1).max(1)
    rows = np.flatnonzero(sure > 0.99)[:400]
    np.savez(tmp_path / "d.npz", images=digits["data"][0][rows], labels=answers[rows])
    made = quick(data=tmp_path / "d.npz", refit=True, **CHEAP)
    assert made.card.refit is None and any("classifier's own" in note for note in made.notes)
    assert b"refit/" not in export(made, tmp_path / "g.onnx").read_bytes()


def test_the_summary_leads_with_the_users_images(by_default):
    card, figures = by_default.card, by_default.figures
    text = "\n".join(summary(card))
    rows = re.findall(r"^(?:your network[a-z ]*?|demur) +(\d+) +(\d+) +(\d+)$", text, re.M)
    bare, softmax, own = np.array(rows, int)
    assert text.startswith("In every 1,000 of your images") and "good" not in text
    assert bare.tolist() == [0, 0, round(1000 * (1 - figures["accuracy"]["value"]))]
    assert own[0] == softmax[0] and own[2] < softmax[2] < bare[2]
    assert own[0] == round(1000 * (1 - figures["coverage"]))
    assert re.search(
        r"(?s)misclassified.*generated.*corrupted +skipped\n +adversarial +skipped", text
    )
    assert re.match(r"--refit would take .* from [\d.]+% to .* Try --finetune", refit_note(card))


def test_kept_frames_teach_the_refit_and_set_no_promise(quick, digits, fresh, tmp_path):
    """DATA is upright, so only the kept frames show the tilt."""
    images, labels = (values[400:1200] for values in digits["data"])
    folder = write_kept(
        tmp_path / "kept", [*tilted(images), *(255 - images[:30])], [*labels, *["ood"] * 30], "near"
    )
    plain, taught = (
        quick(output=tmp_path / str(len(errors)), errors=errors, **CHEAP)
        for errors in ({}, {"misclassified": folder})
    )
    note = "Of 830 kept frames and given mistakes, 800 with a class taught the refitted last layer"
    assert f"{note}, and 30 were learnt as ood. None has a say in the promise." in taught.notes
    assert taught.figures["accuracy"] == plain.figures["accuracy"]
    before, after = (
        run_plainly(export(one, tmp_path / "g.onnx"), fresh[0]) for one in (plain, taught)
    )
    wrong = before["label"] != fresh[1]
    assert caught(after["score"], wrong) > 1.5 * caught(before["score"], wrong)


@pytest.mark.parametrize("classes", [3, 1000])
def test_the_confusion_matrix_counts_accepted_answers_and_stays_small(classes):
    rng, zeros = np.random.default_rng(0), np.zeros(3000, int)
    truth, scores = rng.integers(-1, classes, 3000), rng.random(3000)
    answer = np.where(
        (rng.random(3000) < 0.1) | (truth < 0), rng.integers(classes, size=3000), truth
    )
    scored = Scored(
        zeros, zeros, zeros, truth, answer, zeros, scores, zeros, scores, zeros, zeros, zeros + 0.8
    )
    table, accepted = confusion(scored, [*map(str, range(classes))]), scores <= 0.8
    assert len(table.answers) <= 17 and bool(table.pairs) == (classes > 16)
    assert sum(sum(counts) for _, counts in table.rows) == accepted.sum()
    for name, counts in table.rows[:3]:
        shown = map(int, table.answers[:3])
        assert counts[:3] == [
            (accepted & (truth == int(name)) & (answer == at)).sum() for at in shown
        ]
