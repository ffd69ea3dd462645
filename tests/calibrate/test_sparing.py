"""INT8 on a network with one layer that it ruins."""

import copy
import re

import pytest
import torch

import demur
from demur_calibrate.classifier.precision import sparing
from demur_export import export
from tests.helpers import run_plainly
from tests.workstation import save_onnx

FORMS = pytest.mark.parametrize("precision", ["int8", "int8-tensorrt"])
CHEAP = {"detector": "msp", "skip": ["corrupted", "ood", "adversarial", "camera-changes"]}


@pytest.fixture(scope="module")
def with_a_loud_channel(network, tmp_path_factory):
    """Nearly the same answers, but one step of the first map is over its other channels' range."""
    loud = copy.deepcopy(network)
    with torch.no_grad():
        loud.first[0].weight[0] *= 3000
        loud.first[0].bias[0] = 3000 * loud.first[0].bias[0].abs()
        loud.second[0].weight[:, 0] /= 3000
    return save_onnx(loud, tmp_path_factory.mktemp("loud") / "net.onnx")


@FORMS
def test_only_the_layers_that_it_hurts_stay_in_float(
    quick, with_a_loud_channel, digits, tmp_path, precision
):
    made, (images, labels) = (
        quick(with_a_loud_channel, precision=precision, **CHEAP),
        digits["fresh"],
    )
    assert "2 of 3 layers stay in float, since INT8 hurts them." in made.notes
    pixels = {"input": images.transpose(0, 3, 1, 2).astype("float32") / 255}
    [logits] = run_plainly(with_a_loud_channel, pixels).values()
    found = run_plainly(export(made, tmp_path / "g.onnx"), images)["label"]
    assert (found == labels).mean() > (logits.argmax(1) == labels).mean() - 0.01


@FORMS
def test_a_loss_that_remains_stops_the_run_and_names_int8(
    quick, with_a_loud_channel, files, monkeypatch, precision
):
    monkeypatch.setattr(sparing, "MOST_CHANGED", 1)
    with pytest.raises(demur.DemurError, match="INT8 costs this model too much") as refusal:
        quick(with_a_loud_channel, files / "data.npz", precision=precision, **CHEAP)
    after, before = map(float, re.findall(r"([\d.]+)% in", str(refusal.value)))
    assert after < 70 < before


def test_a_sound_network_is_quantised_whole_and_timed(quick, capsys):
    made = quick(precision="int8", progress=True, **CHEAP)
    assert not any("stay in float" in note for note in made.notes)
    assert re.search(r"int8 is (faster|slower): it takes [\d.]+ times", capsys.readouterr().err)
