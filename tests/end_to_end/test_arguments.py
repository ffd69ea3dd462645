"""A public function understands an argument of another type, or names it in a DemurError."""

import inspect

import numpy as np
import pytest
import torch

import demur
from demur_calibrate import Calibration, calibrate, evaluate
from demur_export import export
from tests.workstation import QUICK


def test_plain_meanings_are_understood(quick, small_calibration, guard_path, guard):
    again = demur.load(
        str(guard_path), threads="2", max_batch=np.int64(3), false_reject="0.05", spin=0
    )
    assert again.threshold == guard.threshold
    options = {
        "attacks": "fgsm",
        "skip": set(QUICK["skip"]),
        "seed": "0",
        "size": [28, 28],
        "mean": np.zeros(1),
        "std": torch.tensor(1),
        "classes": np.array(list("0123456789")),
        "false_reject": np.float64(0.05),
    }
    assert quick(**options).figures == small_calibration.figures


@pytest.mark.parametrize(
    "wrong",
    [object(), {"a": object()}, [[object()]], 1.5j],
    ids=["object", "dict", "list", "complex"],
)
def test_a_wrong_type_for_any_argument_is_a_demur_error(
    calibration, guard_path, files, tmp_path, wrong
):
    data = files / "small.npz"
    calls = {
        demur.load: {"path": guard_path},
        Calibration: {"path": calibration.path},
        export: {"calibration": calibration, "path": tmp_path / "g.onnx"},
        evaluate: {"guard": guard_path, "data": data},
        calibrate: {
            "model": files / "net.onnx",
            "data": data,
            "output": tmp_path / "cal",
            "detector": "feinman",
        },
    }
    for function, arguments in calls.items():
        for name in inspect.signature(function).parameters:
            with pytest.raises(demur.DemurError):
                function(**arguments | {name: wrong})


@pytest.mark.parametrize("wrong", [None, 5, [[0, 1], [1, 0]], b"bytes", np.array(3), {"image": 1}])
def test_what_is_no_image_is_an_image_error(guard, wrong):
    for call in (
        guard.predict,
        guard.prepare,
        guard.predict_batch,
        lambda x: guard.predict_batch([x]),
    ):
        with pytest.raises(demur.ImageError):
            call(wrong)


def test_odd_values_are_not_taken_for_true_or_for_a_path(guard, digits):
    for bgr in ("no", np.ones(3)):
        with pytest.raises(demur.DemurError, match="True or False"):
            guard.predict(digits["fresh"][0][0], bgr=bgr)
    with pytest.raises(demur.DemurError, match="null character"):
        demur.load("a\0b")
