import getpass
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import demur
from demur_calibrate.classifier.tensors import to_unit
from demur_export import export
from demur_export.portability import PORTABLE
from tests.helpers import run_plainly, scores


def test_the_file_keeps_its_contract(guard_path):
    model = onnx.load(guard_path)
    assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (
        8,
        [("", 17)],
    )
    described = [
        onnx.helper.printable_value_info(v) for v in (*model.graph.input, *model.graph.output)
    ]
    assert described == [
        "%image[UINT8, Nx28x28x1]",
        "%label[INT32, N]",
        "%confidence[FLOAT, N]",
        "%score[FLOAT, N]",
        "%reject[BOOL, N]",
        "%reason[INT32, N]",
        "%logits[FLOAT, Nx10]",
    ]
    assert {n.op_type for n in model.graph.node if n.name.startswith("demur/")} <= PORTABLE
    taps = {n.op_type for n in model.graph.node if n.name.startswith("demur/taps/")}
    assert taps and "Softmax" not in taps, "unused taps must be dropped"
    for local in (Path(__file__).parents[1], Path(torch.__file__).parent, f"/{getpass.getuser()}/"):
        assert str(local).encode() not in guard_path.read_bytes()


def test_export_at_another_rate(calibration, guard, tmp_path):
    loose = demur.load(export(calibration, tmp_path / "loose.onnx", false_reject=0.15))
    assert loose.false_reject == 0.15 and loose.threshold < guard.threshold
    assert 0.06 < loose.card.figures["false_reject"]["value"] < 0.2
    with pytest.raises(demur.DemurError, match="needs 2,995 right answers"):
        export(calibration, tmp_path / "strict.onnx", false_reject=0.001)
    assert not (tmp_path / "strict.onnx").exists()


def test_float_input_takes_the_classifiers_own_tensor(calibration, guard, digits, tmp_path):
    images = digits["fresh"][0][:20]
    path = export(calibration, tmp_path / "float.onnx", input="float")
    tensors, expected = to_unit(images).numpy(), pytest.approx(scores(guard, images), abs=1e-3)
    assert run_plainly(path, tensors)["score"] == expected
    assert scores(demur.load(path), tensors) == expected
    assert scores(demur.load(path), images) == expected


def test_an_earlier_releases_threshold_is_set_again(small_calibration, tmp_path):
    """Its statistics may have been mended since, so its own threshold is not copied."""
    folder = shutil.copytree(small_calibration.path, tmp_path / "cal")
    manifest = json.loads((folder / "calibration.json").read_text("utf-8"))
    manifest["card"] |= {"demur_version": "0.3.0", "threshold": -5.0}
    del manifest["sha256"]["fitted.npz"]
    (folder / "calibration.json").write_text(json.dumps(manifest), "utf-8")
    assert demur.load(export(folder, tmp_path / "g.onnx")).threshold == small_calibration.threshold


def test_export_knows_the_long_groups_of_the_fit_part(quick, digits, tmp_path):
    images, labels = (values[:1300] for values in digits["data"])
    sides = set()
    np.savez(tmp_path / "d.npz", images=images, labels=labels, lot=np.arange(1300).clip(5))
    for seed in range(4):
        made = quick(data=tmp_path / "d.npz", group="lot", detector="msp", seed=seed)
        sample = made.read_scores().sample
        sides.add(0 in sample.group)
        assert sample.claim(made.card.promise, 0.05).longest == 6
    assert sides == {False, True}
