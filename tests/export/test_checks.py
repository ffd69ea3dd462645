"""Each damage here passes every check but one, and without that one the guard would be written."""

import types
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import demur
from demur_calibrate.arrays import npz_arrays
from demur_calibrate.folder.calibration import (
    CHECKS,
    CLASSIFIER,
    DETECTOR,
    claimed,
    write_calibration,
)
from demur_export import export


@pytest.fixture
def parts(calibration):
    return types.SimpleNamespace(
        card=calibration.card,
        classifier=onnx.load_from_string(calibration.read(CLASSIFIER)),
        detector=onnx.load_from_string(calibration.read(DETECTOR)),
        checks=npz_arrays(calibration.read(CHECKS)),
    )


@pytest.fixture
def exported(calibration, parts, tmp_path):
    def run():
        folder, scores = tmp_path / "cal", calibration.read_scores()
        with claimed(folder):
            write_calibration(
                folder, parts.card, parts.classifier, parts.detector, scores, parts.checks, ""
            )
        return export(folder, tmp_path / "g.onnx")

    return run


def node_of(model, op_type):
    return next(node for node in model.graph.node if node.op_type == op_type)


def reason_of(detector):
    return next(node for node in detector.graph.node if node.output == ["reason"])


def change_constant(model, name, change):
    [tensor] = [tensor for tensor in model.graph.initializer if tensor.name == name]
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), name))


def an_operator_that_is_not_portable(parts):
    relu = node_of(parts.detector, "Relu")
    relu.op_type = "LeakyRelu"
    relu.attribute.append(onnx.helper.make_attribute("alpha", 0.0))


def fewer_classes_than_logits(parts):
    baseline = replace(parts.card.baseline, class_levels=parts.card.baseline.class_levels[1:])
    parts.card = replace(parts.card, classes=parts.card.classes[1:], baseline=baseline)


def another_score(parts):
    parts.checks["score"] *= 1.01


def another_label(parts):
    parts.checks["label"][0] += 1


def the_opposite_decision(parts):
    node_of(parts.detector, "Not").op_type = "Identity"
    reason = reason_of(parts.detector)
    reason.input[2] = reason.input[1]


def a_reason_for_an_accepted_image(parts):
    change_constant(parts.detector, reason_of(parts.detector).input[1], np.zeros_like)


def another_classifier(parts):
    change_constant(parts.classifier, node_of(parts.classifier, "Conv").input[1], lambda w: w * 1.2)


def test_the_undamaged_parts_give_the_guard(exported, guard_path):
    assert exported().read_bytes() == guard_path.read_bytes()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (an_operator_that_is_not_portable, "uses LeakyRelu, which TensorRT"),
        (fewer_classes_than_logits, "not valid ONNX"),
        (another_score, "does not repeat the calibration's verdicts"),
        (another_label, "does not repeat the calibration's verdicts"),
        (the_opposite_decision, "does not repeat the calibration's verdicts"),
        (a_reason_for_an_accepted_image, "does not repeat the calibration's verdicts"),
        (another_classifier, "scores a test image"),
    ],
)
def test_a_damaged_guard_is_not_written(parts, exported, tmp_path, damage, message):
    damage(parts)
    with pytest.raises(demur.DemurError, match=message):
        exported()
    assert not (tmp_path / "g.onnx").exists()
