import copy
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.torch import save_file
from scipy.stats import binom

import demur
import demur_calibrate
import demur_export
from demur.format.card import KINDS
from demur.promises.figures import Figures
from demur_calibrate import Calibration
from demur_calibrate.classifier.tensors import to_unit
from demur_export import export
from tests import helpers, workstation
from tests.helpers import run_plainly


def test_labels_and_confidence_are_the_torch_models(guard, network, digits):
    images, _ = digits["fresh"]
    confidence, index = network(to_unit(images)).softmax(1).max(1)
    verdicts = guard.predict_batch(images)
    assert [verdict.index for verdict in verdicts] == index.tolist()
    assert [verdict.confidence for verdict in verdicts] == pytest.approx(confidence, abs=1e-4)


def test_a_bare_session_gives_the_same_verdicts(guard, guard_path, digits):
    images = np.concatenate([digits["fresh"][0][:200], 255 - digits["fresh"][0][:50]])
    plain, verdicts = run_plainly(guard_path, images), guard.predict_batch(images)
    assert 50 < plain["reject"].sum() < 100
    assert [v.rejected for v in verdicts] == plain["reject"].tolist()
    assert [v.reason for v in verdicts] == [KINDS[r] if r >= 0 else None for r in plain["reason"]]
    assert [v.score for v in verdicts] == pytest.approx(plain["score"], abs=1e-3)
    assert (plain["reject"] == (plain["score"] > guard.threshold)).all()
    assert (plain["reject"] == (plain["reason"] >= 0)).all()


def test_the_promise_holds_with_its_confidence(guard_path, digits, tmp_path):
    """Each retuning draws 100 images from a population whose true rate is then known. A threshold
    that kept the promise only on average would break it about 20 times in 40; 2 are due."""
    images, labels = digits["fresh"]
    found = run_plainly(guard_path, images)
    scores, rates = found["score"][found["label"] == labels], []
    for deal in range(40):
        rows = np.random.default_rng(deal).permutation(len(labels))[:100]
        np.savez(tmp_path / "given.npz", images=images[rows], labels=labels[rows])
        options = {"false_reject": 0.1, "group": ".*", "allow_looser": True}
        card = demur.retune(guard_path, tmp_path / "given.npz", tmp_path / "g.onnx", **options)
        rates.append((scores > card.threshold).mean())
    assert np.sum(np.array(rates) > 0.1) <= 6 and np.mean(rates) > 0.03


def test_a_calibrations_threshold_has_the_binomial_margin(calibration, guard_path, digits):
    clean = calibration.read_scores().test.only("good")
    rejected = (clean.score > calibration.threshold).sum()
    assert binom.cdf(rejected, len(clean), 0.05) <= 0.05 < binom.cdf(rejected + 1, len(clean), 0.05)
    images, labels = digits["fresh"]
    found = run_plainly(guard_path, images)
    fresh = found["reject"][found["label"] == labels]
    assert 0.01 * len(fresh) < fresh.sum() <= binom.ppf(0.95, len(fresh), 0.05)


def test_bank_beats_msp_on_held_out_errors(calibration):
    kinds = calibration.figures["kinds"]
    leads = {name: kind["auroc"]["value"] - kind["msp"]["auroc"] for name, kind in kinds.items()}
    assert leads["adversarial"] > 0.05 and leads["corrupted"] > 0 and leads["synthetic-ood"] > 0
    # On images like the training set's it claims no lead on mistakes, which test_own_labels.py
    # demands for another camera. Here softmax must lie within its interval.
    assert kinds["misclassified"]["auroc"]["high"] > kinds["misclassified"]["msp"]["auroc"]


def test_a_cards_figures_are_frozen_but_still_plain_json(calibration):
    figures = calibration.figures
    with pytest.raises(TypeError, match="cannot be changed"):
        figures["kinds"]["corrupted"]["caught"]["value"] = 1
    with pytest.raises(TypeError, match="cannot be changed"):
        figures["classes"].clear()
    own = copy.deepcopy(figures)
    assert json.loads(json.dumps(figures)) == figures == own
    own["classes"].clear()
    assert figures["classes"] and set(figures) <= set(Figures.__annotations__)


def test_the_same_seed_gives_the_same_file(quick, tmp_path):
    def guard_bytes(name, seed):
        made = quick(output=tmp_path / name, seed=seed, attacks=["pgd"])
        return export(made, tmp_path / f"{name}.onnx").read_bytes()

    assert guard_bytes("a", 1) == guard_bytes("b", 1) != guard_bytes("c", 2)


def test_the_three_commands(cli, network, digits, tmp_path):
    images, labels = (values[:400] for values in digits["data"])
    names = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    data = helpers.write_folders(tmp_path / "données", images, [names[label] for label in labels])
    (data / "one" / "broken.png").write_bytes(b"not a picture")
    (tmp_path / "classes.txt").write_text("\n".join(names))
    save_file(network.state_dict(), tmp_path / "w.safetensors")
    options = ["--weights", tmp_path / "w.safetensors", "--classes", tmp_path / "classes.txt"]
    options += ["--skip", "adversarial", "--skip", "ood", "-o", tmp_path / "cal"]
    result = cli("calibrate", f"{workstation.__file__}:DigitNet", data, *options)
    assert result.exit_code == 0
    assert "one/broken.png" in result.stderr and "left" in result.stderr
    assert "1 unreadable" in result.stdout and "by softmax" in result.stdout
    assert cli("export", tmp_path / "cal", "-o", tmp_path / "g.onnx").exit_code == 0

    result = cli("run", tmp_path / "g.onnx", data / "one", "--json")
    *judged, failed = map(json.loads, result.stdout.splitlines())
    assert result.exit_code == 1 and "Provider: cpu" in result.stderr
    assert list(failed) == ["path", "error"]
    assert list(judged[0]) == [
        "path",
        "label",
        "index",
        "confidence",
        "score",
        "rejected",
        "reason",
    ]
    assert np.mean([record["label"] == "one" for record in judged]) > 0.9


@pytest.mark.parametrize("precision", ["fp16", "int8", "int8-tensorrt"])
def test_reduced_precision_keeps_accuracy_and_a_float_head(
    quick, guard, digits, tmp_path, precision
):
    calibration = quick(precision=precision)
    assert any(f"in {precision} and" in note for note in calibration.notes)
    path = export(calibration, tmp_path / "g.onnx")
    images, stored = digits["fresh"][0], onnx.load(path).graph.initializer
    assert (
        np.mean(
            run_plainly(path, images)["label"] == [v.index for v in guard.predict_batch(images)]
        )
        > 0.98
    )
    narrow = {"fp16": {10}, "int8": {2, 3}, "int8-tensorrt": {3}}[precision]
    assert {tensor.data_type for tensor in stored} & {2, 3, 10} == narrow
    assert not {t.data_type for t in stored if t.name.startswith("demur/detector")} & narrow
    zero_points = [onnx.numpy_helper.to_array(t) for t in stored if t.name.endswith("zero_point")]
    assert precision != "int8-tensorrt" or not any(point.any() for point in zero_points)
    # Larger weights saturate on x86 without VNNI, so the file would score differently there.
    weights = [onnx.numpy_helper.to_array(t) for t in stored if t.data_type == 3]
    assert all(2 * 255 * np.abs(values.astype(int)).max() < 2**15 for values in weights)


def test_the_public_surface_is_pinned():
    assert demur.__all__ == [
        "Alarm",
        "DemurError",
        "Guard",
        "ImageError",
        "Verdict",
        "__version__",
        "load",
        "read_video",
        "retune",
        "verify",
    ]
    assert demur_calibrate.__all__ == ["Calibration", "calibrate", "evaluate"]
    assert demur_export.__all__ == ["export"]


@pytest.mark.parametrize("number", [1, 2, 3, 4, 5])
def test_files_of_every_format_still_open(tmp_path, number):
    """These files were written by the release that brought their format. Never regenerate them."""
    folder = Path(__file__).parents[1] / "fixtures" / f"format-{number}"
    stored = np.load(folder / "expected.npz")
    promise = Calibration(folder / "calibration").card.promise
    exported = export(folder / "calibration", tmp_path / "again.onnx", **promise.as_fields)
    for path in (folder / "guard.onnx", exported):
        verdicts = demur.load(path).predict_batch(stored["images"])
        assert [v.label for v in verdicts] == stored["labels"].tolist()
        assert [v.rejected for v in verdicts] == stored["rejected"].tolist()
        assert [v.score for v in verdicts] == pytest.approx(stored["scores"], rel=1e-3, abs=1e-3)
