from functools import partial

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import demur
from demur.format.guard_file import bare_classifier
from demur_calibrate import Calibration, calibrate
from demur_calibrate.classifier.lowered import lower
from demur_calibrate.classifier.second_look import with_second_look
from demur_calibrate.classifier.views import VIEWS
from demur_calibrate.tensor_names import DEPTHS, PENULTIMATE, second
from demur_export import export
from demur_export.portability import PORTABLE
from tests.helpers import run_plainly
from tests.workstation import QUICK, SEED, Wrapped, behind_a_body, loaded, save_onnx


@pytest.fixture(scope="module")
def two_looks(once, files, network):
    make = partial(calibrate, network, files / "data.npz", looks=2, **QUICK | {"attacks": ["pgd"]})
    return Calibration(once("two-looks", make))


def both_graphs(model, image, view):
    classifier = loaded(model, image)
    one = lower(classifier, (), False, seed=0)
    return one, with_second_look(one, view, classifier.preparation, classifier.tensor)


def assert_looks_twice(one, two, view, images):
    for image in images:
        found = run_plainly(two.model, image[None])
        first, viewed = (run_plainly(one.model, x[None]) for x in (image, VIEWS[view].of(image)))
        for tap in {"logits", PENULTIMATE, DEPTHS} & set(first):
            assert found[tap] == pytest.approx(first[tap], abs=1e-4)
            assert found[second(tap)] == pytest.approx(viewed[tap], abs=1e-3)


@pytest.fixture(scope="module")
def exact(digits):
    """Every view of these is in whole levels."""
    return digits["fresh"][0][:3] // 4 * 4


def test_views_are_what_their_names_say():
    image = np.random.default_rng(0).integers(0, 64, (64, 32, 3), np.uint8) * 4
    assert (VIEWS["mirror"].of(image) == image[:, ::-1]).all()
    assert (VIEWS["shift right"].of(image)[:, 1:] == image[:, :-1]).all()
    assert (VIEWS["shift down"].of(image)[2:] == image[:-2]).all()
    assert (VIEWS["blur"].of(image)[1, 1] == image[:2, :2].mean((0, 1))).all()
    framed = np.pad(np.zeros((62, 62, 1), np.uint8), [(1, 1), (1, 1), (0, 0)], constant_values=255)
    assert not VIEWS["zoom"].of(framed).any()


@pytest.mark.parametrize("view", VIEWS)
def test_the_graph_looks_at_the_view_with_the_same_weights(files, exact, view):
    one, two = both_graphs(files / "net.onnx", exact[0], view)
    assert_looks_twice(one, two, view, exact)
    together = run_plainly(two.model, exact)[second("logits")]
    assert together[1] == pytest.approx(
        run_plainly(two.model, exact[1:2])[second("logits")][0], abs=1e-4
    )
    assert sum(node.op_type == "Conv" for node in two.model.graph.node) == 2
    assert {n.op_type for n in two.model.graph.node if "/view/" in n.name} <= PORTABLE


@pytest.mark.parametrize("form", ["fixed batch", "channels last", "flat", "no batch", "body"])
def test_any_form_of_model_can_look_twice(network, files, exact, tmp_path, form):
    path = tmp_path / "m.onnx"
    if form == "fixed batch":
        save_onnx(network, path, (4, 1, 28, 28), free_batch=False)
    elif form == "channels last":
        save_onnx(Wrapped(network, lambda x: x.permute(0, 3, 1, 2)), path, (2, 28, 28, 1))
    elif form == "flat":
        torch.manual_seed(SEED)
        save_onnx(nn.Sequential(nn.Linear(784, 16), nn.ReLU(), nn.Linear(16, 10)), path, (2, 784))
    else:
        save_onnx(Wrapped(network, lambda x: x[0][None]), path, (1, 1, 28, 28), free_batch=False)
        path = behind_a_body(path, tmp_path / "body.onnx", "If") if form == "body" else path
    one, two = both_graphs(path, exact[0], "shift right")
    assert one.one_at_a_time == (form in ("no batch", "body"))
    assert_looks_twice(one, two, "shift right", exact)
    onnx.checker.check_model(two.model, full_check=True)
    assert two.model.ByteSize() < one.model.ByteSize() + 10_000


def test_the_answer_is_still_the_unchanged_images(two_looks, guard, digits, tmp_path):
    path, images = export(two_looks, tmp_path / "g.onnx"), digits["fresh"][0][:50]
    found, expected = demur.load(path).predict_batch(images), guard.predict_batch(images)
    assert [v.index for v in found] == [v.index for v in expected]
    assert [v.confidence for v in found] == pytest.approx(
        [v.confidence for v in expected], abs=1e-5
    )
    logits = np.array([v.logits for v in expected])
    assert np.array([v.logits for v in found]) == pytest.approx(logits, abs=1e-4)

    bare = onnx.load_from_string(bare_classifier(path.read_bytes()))
    assert not any("/view/" in node.name and node.op_type != "Identity" for node in bare.graph.node)
    assert run_plainly(bare, images)["logits"] == pytest.approx(logits, abs=1e-4)


def test_digits_are_not_mirrored_and_the_view_is_named(two_looks, cli, tmp_path):
    view = two_looks.card.view
    assert view in set(VIEWS) - {"mirror"}
    assert f"<td>{view}</td>" in (two_looks.path / "report.html").read_text("utf-8")
    assert view in cli("inspect", export(two_looks, tmp_path / "g.onnx")).stdout


def test_a_second_look_catches_more_attacks(two_looks, quick, network, files):
    """One split holds too few missed attacks to show it, so this takes the mean of three."""

    def missed(looks, seed):
        options = {"attacks": ["pgd"], "looks": looks, "seed": seed}
        made = (
            two_looks if (looks, seed) == (2, 0) else quick(network, files / "data.npz", **options)
        )
        return 1 - made.figures["kinds"]["adversarial"]["auroc"]["value"]

    before, after = (np.mean([missed(looks, seed) for seed in range(3)]) for looks in (1, 2))
    assert after < 0.7 * before


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8", "int8-tensorrt"])
def test_two_looks_at_every_precision_and_input(quick, guard, digits, tmp_path, precision):
    made, images = quick(looks=2, precision=precision), digits["fresh"][0][:100]
    pixels, floats = (
        demur.load(export(made, tmp_path / f"{form}.onnx", input=form)).predict_batch(images)
        for form in ("uint8", "float")
    )
    assert (
        np.mean(np.equal(*([v.index for v in x] for x in (pixels, guard.predict_batch(images)))))
        > 0.96
    )
    assert [v.score for v in floats] == pytest.approx([v.score for v in pixels], abs=0.05)


def test_a_one_look_report_says_what_a_second_would_add(calibration, small_calibration):
    assert "With a second look" in (calibration.path / "report.html").read_text("utf-8")
    # Here it would have cost over a tenth of the run.
    assert "second look" not in (small_calibration.path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"looks": 3}, "Give 1 or 2"), ({"looks": 2, "detector": "msp"}, "no use for --looks")],
)
def test_looks_that_cannot_be_had_are_refused(quick, options, message):
    with pytest.raises(demur.DemurError, match=message):
        quick(**options)
