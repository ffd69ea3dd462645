"""INT8 on a network with one layer that it ruins."""

import copy
import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import demur
from demur_calibrate.classifier.precision import sparing
from demur_calibrate.classifier.precision.converting import convert
from demur_export import export
from tests.helpers import run_plainly
from tests.workstation import SEED, lowered, save_onnx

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


@FORMS
def test_no_float_layer_is_left_for_onnx_runtime_to_quantise_at_load(tmp_path, precision):
    """It would do so to one between two quantised tensors."""
    torch.manual_seed(SEED)
    layers = [layer for _ in range(5) for layer in (nn.Conv2d(3, 3, 3, padding=1), nn.ReLU())]
    for layer in layers[::2]:
        nn.init.uniform_(layer.weight, 0, 0.1)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(192, 4))
    images = np.random.default_rng(0).integers(0, 256, (32, 8, 8, 3), np.uint8)
    model = lowered(save_onnx(network, tmp_path / "m.onnx", (2, 3, 8, 8)), images[0]).model
    every = sparing._layers(model)  # noqa: SLF001

    def in_float_once_loaded(chosen):
        """By the graph, since in the logits one rounding either way can hide it or mimic it."""
        names = [name for one in chosen for name in one.names]
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
        converted = convert(model, precision, [images], names)
        onnxruntime.InferenceSession(converted.SerializeToString(), options)
        graph = onnx.load(tmp_path / "loaded.onnx").graph
        stored = {tensor.name for tensor in graph.initializer}
        return sum(node.op_type == "Conv" and node.input[1] in stored for node in graph.node)

    assert in_float_once_loaded([every[2]]) == 0
    for wanted in ([2], [1, 2], [0, 2, 4]):
        chosen = sparing._truly_float([every[at] for at in wanted], every)  # noqa: SLF001
        assert in_float_once_loaded(chosen) == len(chosen) == len(wanted) - (wanted != [1, 2])
