import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError, asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import demur
from demur.self_test import run_self_test, synthetic_image
from tests.helpers import scores


def test_threads_share_one_guard(guard, digits):
    images = digits["fresh"][0][:200]
    alone = [guard.predict(image) for image in images]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(guard.predict, images)) == alone
    with pytest.raises(FrozenInstanceError):
        alone[0].rejected = False


def test_a_score_does_not_depend_on_the_batch(guard, digits):
    images = digits["fresh"][0][:19]
    singly = [guard.predict(image).score for image in images]
    assert scores(guard, images) == pytest.approx(singly, abs=1e-3)
    assert guard.predict_batch([]) == []


def test_another_rate_needs_no_export(guard, guard_path, digits):
    loose = demur.load(guard_path, false_reject=0.2)
    verdicts = loose.predict_batch(digits["fresh"][0])
    assert loose.threshold < guard.threshold
    assert [v.rejected for v in verdicts] == [v.score > loose.threshold for v in verdicts]
    assert [v.rejected for v in verdicts] == [v.reason is not None for v in verdicts]
    assert demur.load(guard_path, false_reject=0.07).false_reject == 0.05
    with pytest.raises(demur.DemurError, match=r"cannot promise .* 0\.001"):
        demur.load(guard_path, false_reject=0.001)


@pytest.mark.workstation
def test_the_self_test_refuses_other_numbers(guard_path, tmp_path):
    import onnx

    from tests.workstation import saved_as_a_guard

    model = onnx.load(guard_path)
    own = [tensor for tensor in model.graph.initializer if not tensor.name.startswith("demur/taps")]
    weights = max(own, key=lambda tensor: np.prod(tensor.dims))
    changed = onnx.numpy_helper.to_array(weights) * 1.2
    weights.CopyFrom(onnx.numpy_helper.from_array(changed, weights.name))
    saved_as_a_guard(model, tmp_path / "drifted.onnx")
    with pytest.raises(demur.DemurError, match="self-test failed on the cpu provider"):
        demur.load(tmp_path / "drifted.onnx", "cpu")
    assert demur.load(tmp_path / "drifted.onnx", "cpu", self_test=False).provider == "cpu"


def _first_again(verdicts):
    return [verdicts[0]] * len(verdicts)


def _with(**fields):
    return lambda verdicts: [replace(verdict, **fields) for verdict in verdicts]


def _last_with(**fields):
    return lambda verdicts: [*verdicts[:-1], replace(verdicts[-1], **fields)]


@pytest.mark.parametrize("in_a_batch", [False, True])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (_first_again, "where calibration gave"),  # a stale buffer
        (_with(rejected=False), "it accepted a score"),
        (_last_with(score=65504.0), "dead frame"),  # the largest float16
        (_last_with(reason="ood"), "dead frame"),
    ],
)
def test_the_self_test_notices_each_fault(guard, spoil, message, in_a_batch):
    images = [
        synthetic_image(vector.seed, guard.card.preparation) for vector in guard.card.self_test
    ]
    right = guard.predict_batch([*images, np.full_like(images[0], guard.card.dead_level)])
    singly, together = (
        iter(right if in_a_batch else spoil(right)),
        spoil(right) if in_a_batch else right,
    )
    faulty = SimpleNamespace(
        card=guard.card,
        provider="cuda",
        threshold=guard.threshold,
        predict=lambda _: next(singly),
        predict_batch=lambda _: together,
    )
    with pytest.raises(demur.DemurError, match=message) as refusal:
        run_self_test(faulty)
    assert ("in a batch" in str(refusal.value)) == in_a_batch


@pytest.mark.parametrize("shape", [(28, 28, 1), (28, 28, 3), (40, 30, 4)])
def test_one_frame_is_not_taken_for_a_batch_of_its_rows(guard, shape):
    with pytest.raises(demur.ImageError, match="several images"):
        guard.predict_batch(np.zeros(shape, np.uint8))


def test_a_stack_of_grey_images_is_a_batch(guard, digits):
    images = digits["fresh"][0][:3]
    assert guard.predict_batch(images[..., 0]) == guard.predict_batch(images)


@pytest.mark.workstation
def test_a_frame_of_the_right_size_is_still_checked_and_turned(
    quick_guard, network, digits, tmp_path
):
    from tests.workstation import Wrapped, save_onnx

    images, labels = (part[:400] for part in digits["data"])
    red = np.pad(images, [(0, 0), (0, 0), (0, 0), (0, 2)])
    np.savez(tmp_path / "red.npz", images=red, labels=labels)
    reads_red = Wrapped(network, before=lambda x: x[:, :1])
    path = save_onnx(reads_red, tmp_path / "red.onnx", (2, 3, 28, 28))
    guard = quick_guard(path, tmp_path / "red.npz", detector="msp")
    [expected], blue = guard.predict_batch(red[:1]), red[0, ..., ::-1].copy()
    assert guard.predict(red[0]) == guard.predict(np.asfortranarray(red[0])) == expected
    assert guard.predict(blue, bgr=True) == expected != guard.predict(blue)
    with pytest.raises(demur.ImageError, match="not uint8"):
        guard.predict(red[0].astype(np.float32))


def test_nothing_that_a_guard_shows_can_be_set(guard):
    for name in (
        "threshold",
        "false_reject",
        "max_error",
        "promise",
        "classes",
        "provider",
        "card",
    ):
        with pytest.raises(AttributeError):
            setattr(guard, name, getattr(guard, name))
    with pytest.raises(FrozenInstanceError):
        guard.card.threshold = 0


@pytest.mark.workstation
def test_a_verdict_has_the_classifiers_logits(guard, network, digits):
    from demur_calibrate.classifier.tensors import to_unit

    images = digits["fresh"][0][:3]
    verdicts = [guard.predict(images[0]), *guard.predict_batch(images[1:])]
    assert np.stack([v.logits for v in verdicts]) == pytest.approx(
        network(to_unit(images)).numpy(), abs=1e-4
    )
    assert json.loads(json.dumps(asdict(verdicts[0])))["label"] == verdicts[0].label
    assert (pickle.loads(pickle.dumps(verdicts[0])).logits == verdicts[0].logits).all()
    assert not any(verdict.logits.flags.writeable for verdict in verdicts)


@pytest.mark.parametrize(
    "empty", [np.zeros((28, 0, 3), np.uint8), np.zeros((0, 5), np.uint8), Image.new("L", (0, 4))]
)
def test_an_empty_crop_is_rejected_and_the_others_answered(guard, digits, empty):
    images = list(digits["fresh"][0][:2])
    nothing = guard.predict(empty)
    assert nothing.rejected and (nothing.label, nothing.index) == ("", -1)
    first, second = guard.predict_batch(images)
    assert guard.predict_batch([images[0], empty, images[1], *[empty] * 14]) == [
        first,
        nothing,
        second,
        *[nothing] * 14,
    ]


FORKING = """
import os, signal, sys
import demur, numpy
guard = demur.load(sys.argv[1], "cpu", threads=4, false_reject=0.2)
frames = numpy.load(sys.argv[2])["images"][:64]
expected = guard.predict_batch(frames)
for uses_it in (True, False):
    if not (child := os.fork()):
        signal.alarm(20)
        sys.exit(uses_it and guard.predict_batch(frames) != expected)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gives_the_same_verdicts_and_ends(guard_path, files):
    command = [sys.executable, "-c", FORKING, guard_path, files / "fresh.npz"]
    assert subprocess.check_output(command, text=True).split() == ["0", "0"]
