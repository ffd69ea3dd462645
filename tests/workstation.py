"""Helpers that need torch or onnx."""

import contextlib
import json
import os
import warnings

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from demur.data.image_set import ImageSet
from demur.format.digest import sealed
from demur_calibrate import pipeline
from demur_calibrate.classifier.loading import load_classifier
from demur_calibrate.classifier.lowered import lower
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.options import InputOptions

# Of the networks that tests train or draw at random. The tests must pass with any.
SEED = int(os.environ.get("DEMUR_TEST_SEED", 0))
QUICK = {
    "attacks": ["fgsm"],
    "skip": ["blur", "weather", "digital", "occlusion", "ood"],
    "progress": False,
}


class DigitNet(nn.Module):
    def __init__(self, classes=10):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(1, 8, 5, 2), nn.ReLU())
        self.second = nn.Sequential(nn.Conv2d(8, 16, 3, 2), nn.ReLU())
        self.drop = nn.Dropout(0.25)
        self.hidden = nn.Linear(400, 32)
        self.last = nn.Linear(32, classes)

    def penultimate(self, x):
        return self.hidden(self.drop(self.second(self.first(x)).flatten(1))).relu()

    def forward(self, x):
        return self.last(nn.functional.dropout(self.penultimate(x), 0.4, self.training))


class ColourStem(nn.Sequential):
    """Grey digits in three channels, through a first layer like ResNet's."""

    def __init__(self):
        stem = nn.Conv2d(3, 16, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(2)
        super().__init__(*stem, nn.Conv2d(16, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(400, 10))


class Wrapped(nn.Module):
    def __init__(self, network, before=lambda x: x, after=lambda y: y):
        super().__init__()
        self.network, self.before, self.after = network, before, after

    def forward(self, x):
        return self.after(self.network(self.before(x)))


def train(factory, images, labels, epochs=10):
    torch.manual_seed(SEED)
    network, pixels, labels = factory(), to_unit(images), torch.tensor(labels)
    optimiser = torch.optim.Adam(network.parameters(), 4e-3)
    for _ in range(epochs):
        for rows in torch.randperm(len(pixels)).split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(pixels[rows]), labels[rows]).backward()
            optimiser.step()
    return network.eval().requires_grad_(False)


def save_onnx(network, path, shape=(2, 1, 28, 28), free_batch=True, **options):
    """With torch's older exporter, so that these files owe nothing to demur's own lowering."""
    options = {"input_names": ["input"], "opset_version": 13} | options
    if free_batch:
        options["dynamic_axes"] = {options["input_names"][0]: {0: "batch"}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network.eval(), (torch.rand(shape),), path, dynamo=False, **options)
    return path


def loaded(model, image, **input_options):
    data = ImageSet("test", ["one"], lambda _: image)
    return load_classifier(model, data, InputOptions(**input_options))


def lowered(model, image, taps=(), dropout_passes=False, **input_options):
    return lower(loaded(model, image, **input_options), taps, dropout_passes, seed=0)


def saved_as_a_guard(model, target):
    """A changed guard, with a checksum that agrees."""
    del model.metadata_props[1:]
    target.write_bytes(sealed(model.SerializeToString()))
    return target


def with_card(source, target, **changes):
    model = onnx.load(source)
    entry = model.metadata_props[0]
    entry.value = json.dumps(json.loads(entry.value) | changes)
    return saved_as_a_guard(model, target)


def behind_a_body(source, target, kind):
    """The same classifier, whose logits are doubled and halved inside an If, or an If in a Loop.
    Only the innermost body reads them, and the factor."""
    model = onnx.load(source)
    graph, helper = model.graph, onnx.helper
    logits = graph.output[0].name

    def body(name, nodes, inputs, outputs):
        declared = [
            [helper.make_tensor_value_info(*value) for value in side] for side in (inputs, outputs)
        ]
        return helper.make_graph(nodes, name, *declared)

    def branch(name):
        nodes = [
            helper.make_node("Mul", [logits, "two"], [f"{name} doubled"]),
            helper.make_node("Div", [f"{name} doubled", "two"], [name]),
        ]
        return body(name, nodes, [], [(name, 1, ["N", 10])])

    nodes = [
        helper.make_node(
            "If", ["yes"], ["chosen"], then_branch=branch("a"), else_branch=branch("b")
        )
    ]
    constants = {"two": np.float32(2), "yes": np.bool_(True)}
    if kind == "Loop":
        nodes.append(helper.make_node("Identity", ["going"], ["still going"]))
        inputs, outputs = (
            [("turn", 7, []), ("going", 9, [])],
            [("still going", 9, []), ("chosen", 1, ["N", 10])],
        )
        nodes = [
            helper.make_node(
                "Loop", ["once", "yes"], ["turns"], body=body("loop", nodes, inputs, outputs)
            ),
            helper.make_node("ReduceMax", ["turns"], ["largest"], axes=[0], keepdims=0),
        ]
        constants["once"] = np.int64(1)
    graph.node.extend(nodes)
    graph.initializer.extend(
        onnx.numpy_helper.from_array(np.array(v), n) for n, v in constants.items()
    )
    graph.output[0].name = nodes[-1].output[0]
    onnx.save(model, target)
    return target


@contextlib.contextmanager
def without_report():
    """Drawing takes most of a small calibration's time. This still differs between them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "calibration_report", lambda *values: values[5].to_json())
        yield


def flipped_copies(guard_path, folder):
    """One bit off in the threshold, in a weight, in a class's name, and in the checksum's parts."""
    content, stored = guard_path.read_bytes(), onnx.load(guard_path).graph.initializer
    [threshold] = [tensor for tensor in stored if tensor.name == "demur/threshold"]
    weights = max(stored, key=lambda tensor: len(tensor.raw_data))
    places = [
        content.index(threshold.raw_data, content.index(threshold.SerializeToString())),
        content.index(weights.raw_data) + 40,
        content.index(b'"classes":["') + 12,
        content.rindex(b"crc32"),
        len(content) - 1,
    ]
    for at in places:
        flipped = bytearray(content)
        flipped[at] ^= 1
        (folder / f"{at}.onnx").write_bytes(flipped)
    return [folder / f"{at}.onnx" for at in places]
