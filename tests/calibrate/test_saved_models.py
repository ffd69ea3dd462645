"""Checkpoints, TorchScript, and ONNX as other tools leave it."""

import argparse
import collections
import copy
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
import transformers
from onnx.helper import make_node
from onnxruntime.transformers.float16 import convert_float_to_float16
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.jit._script import script
from torch.jit._trace import trace

from demur import DemurError
from demur_calibrate.classifier.gradients import differentiable_twin
from demur_calibrate.classifier.lowered import lower
from demur_calibrate.classifier.sources.from_torchvision import from_torchvision
from demur_calibrate.classifier.sources.table import load_model
from demur_calibrate.classifier.sources.weights import Checkpoint
from demur_calibrate.classifier.tensors import to_unit
from tests.helpers import run_plainly
from tests.workstation import Wrapped, loaded, save_onnx

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:.*converge")


@pytest.fixture
def images(digits):
    return digits["fresh"][0][:20]


def assert_gives(model, images, probabilities, tolerance=1e-3):
    """Through the graph that ships, and through the twin that attacks use."""
    classifier = loaded(model, images[0])
    graph = lower(classifier, (), False, 0).model
    assert not {node.domain for node in graph.graph.node} - {""}
    found = torch.tensor(run_plainly(graph, images)["logits"]).softmax(1)
    assert found.numpy() == pytest.approx(np.asarray(probabilities), abs=tolerance)
    differentiable_twin(classifier, images[:3], torch.device("cpu"))
    return classifier


@pytest.mark.parametrize("how", [trace, script])
def test_torchscript(network, images, tmp_path, how):
    plain = nn.Sequential(
        network.first, network.second, nn.Flatten(), network.hidden, nn.ReLU(), network.last
    )
    example = [to_unit(images[:1])] if how is trace else []
    how(plain, *example).save(tmp_path / "m.pt")
    assert_gives(tmp_path / "m.pt", images, network(to_unit(images)).softmax(1))
    torch.save(network.state_dict(), tmp_path / "w.pt")
    with pytest.raises(DemurError, match="goes after --weights"):
        load_model(tmp_path / "w.pt", None)


@pytest.mark.parametrize("opset", [13, 17])
def test_the_float16_converters_files_are_read_and_attacked(network, images, tmp_path, opset):
    model = onnx.load(save_onnx(network, tmp_path / "m.onnx", opset_version=opset))
    for blocked in ([], ["Conv", "Gemm"]):
        half = convert_float_to_float16(
            copy.deepcopy(model),
            keep_io_types=True,
            op_block_list=blocked,
            force_fp16_initializers=True,
        )
        onnx.save(half, tmp_path / "half.onnx")
        assert_gives(tmp_path / "half.onnx", images, network(to_unit(images)).softmax(1), 0.02)


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("names", [[0, 1, 2], [7, 3], ["one", "two", "nought"]], ids=str)
@pytest.mark.parametrize("kind", ["logistic", "network"])
def test_scikit_learns_endings(digits, images, tmp_path, zipmap, names, kind):
    def rows(some):
        return some.reshape(len(some), -1).astype(np.float32) / 255

    x, y = (values[:200] for values in digits["train"])
    estimator = {
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(C=0.002)),
        "network": MLPClassifier((8,), max_iter=20, random_state=0),
    }[kind].fit(rows(x), np.array(names)[y % len(names)])
    onnx.save(to_onnx(estimator, rows(x[:1]), options={"zipmap": zipmap}), tmp_path / "m.onnx")
    classifier = assert_gives(tmp_path / "m.onnx", images, estimator.predict_proba(rows(images)))
    assert classifier.classes == [str(name) for name in sorted(names)]


@pytest.mark.parametrize(
    "ending",
    [lambda y: y.exp() / y.exp().sum(1, True), lambda y: (y.softmax(1) + (y / 2).softmax(1)) / 2],
)
def test_probabilities_are_never_taken_for_logits(network, images, tmp_path, ending):
    model = Wrapped(network, after=ending)
    assert_gives(save_onnx(model, tmp_path / "m.onnx"), images, model(to_unit(images)))


def test_ultralytics_metadata(tmp_path):
    network = nn.Sequential(
        nn.Conv2d(3, 2, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 2)
    )
    free = {"input": {0: "batch", 2: "height", 3: "width"}}
    path = save_onnx(network, tmp_path / "m.onnx", (1, 3, 9, 9), False, dynamic_axes=free)
    image = np.zeros((50, 70, 3), np.uint8)

    def with_metadata(**changes):
        model, metadata = (
            onnx.load(path),
            {"task": "classify", "imgsz": "[32, 24]", "names": "{1: 'b', 0: 'a'}"},
        )
        onnx.helper.set_model_props(model, metadata | changes)
        onnx.save(model, path)
        return loaded(path, image)

    classifier = with_metadata()
    assert (classifier.preparation.shape, classifier.classes) == ((32, 24, 3), ["a", "b"])
    assert classifier.preparation.resize == "stretch"
    assert with_metadata(imgsz="[32, 32]").preparation.resize == "crop"
    for changes, message in (({"task": "detect"}, "task 'detect'"), ({"names": "f()"}, "damaged")):
        with pytest.raises(DemurError, match=message):
            with_metadata(**changes)


class AttributeDict(dict):
    pass


def touch(path):
    path.touch()


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return touch, (self.path,)


def test_training_checkpoints_load_and_run_no_code(network, tmp_path):
    state = network.state_dict()
    extras = {
        "args": argparse.Namespace(lr=0.1, out=Path("runs")),
        "best": np.float64(0.9),
        "history": [np.arange(3), collections.deque([1, 2]), collections.defaultdict(list, a=[1])],
        "hyper_parameters": AttributeDict(lr=0.1),
        "optimizer": torch.optim.Adam(network.parameters()).state_dict(),
        "callback": Toucher(tmp_path / "touched"),
    }
    wrapped = {f"model.{key}": state[key] for key in state} | {"loss.weight": torch.ones(10)}
    for checkpoint in ({"state_dict": wrapped}, {"model_state_dict": state}, {"mine": state}):
        torch.save(checkpoint | extras, tmp_path / "last.ckpt")
        found = load_model("tests.workstation:DigitNet", tmp_path / "last.ckpt").network
        assert torch.equal(found.last.weight, network.last.weight)
    assert not (tmp_path / "touched").exists()
    torch.save(wrapped | {"head.weight": torch.ones(2, 10)}, tmp_path / "last.ckpt")
    with pytest.raises(DemurError, match=r"such as head\.weight"):
        load_model("tests.workstation:DigitNet", tmp_path / "last.ckpt")
    twice = {f"{name}.{key}": state[key] for name in ("student", "teacher") for key in state}
    for checkpoint in ({"state_dict": twice}, {"student": state, "teacher": state}):
        torch.save(checkpoint, tmp_path / "last.ckpt")
        with pytest.raises(DemurError, match=r"several.*student.*teacher"):
            load_model("tests.workstation:DigitNet", tmp_path / "last.ckpt")


@pytest.mark.parametrize(
    ("name", "head", "width"),
    [("shufflenet_v2_x0_5", "fc", 1024), ("mobilenet_v3_small", "classifier", 576)],
)
def test_a_head_replaced_by_dropout_and_linear(name, head, width):
    tuned, x = torchvision.models.get_model(name), torch.rand(2, 3, 32, 32)
    tuned.set_submodule(head, nn.Sequential(nn.Dropout(), nn.Linear(width, 3)))
    assert torch.equal(
        from_torchvision(name, Checkpoint(tuned.state_dict(), {})).network.eval()(x),
        tuned.eval()(x),
    )
    tuned.set_submodule(head, nn.Sequential(nn.Linear(width, 9), nn.Tanh(), nn.Linear(9, 3)))
    with pytest.raises(DemurError, match=r"do not fit.*file\.py:factory"):
        from_torchvision(name, Checkpoint(tuned.state_dict(), {}))


@pytest.mark.parametrize("auxiliary", [True, False])
def test_a_tuned_googlenet_still_transforms_its_input(auxiliary):
    options = {"transform_input": True, "init_weights": False, "aux_logits": auxiliary}
    tuned, x = (
        torchvision.models.googlenet(num_classes=3, **options).eval(),
        torch.rand(1, 3, 32, 32),
    )
    assert torch.equal(
        from_torchvision("googlenet", Checkpoint(tuned.state_dict(), {})).network.eval()(x),
        tuned(x),
    )


@pytest.mark.parametrize(
    ("names", "classes"),
    [({1: "dog", 0: "cat"}, ["cat", "dog"]), ({1: "dog"}, ["0", "dog"]), (["a", "b"], ["a", "b"])],
)
def test_timms_label_names(tmp_path, names, classes):
    network = timm.create_model("test_resnet", num_classes=2)
    timm.models._hub.save_for_hf(network, tmp_path, {"label_names": names}, safe_serialization=True)  # noqa: SLF001
    assert load_model(f"timm:local-dir:{tmp_path}", None).classes == classes


@pytest.mark.parametrize("task", ["multi_label_classification", "regression"])
def test_a_head_that_chooses_no_one_class_is_refused(tmp_path, task):
    sizes = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "num_labels": 3}
    config = transformers.ResNetConfig(problem_type=task, **sizes)
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path)
    with pytest.raises(DemurError, match=f"{task.replace('_', ' ')}.*single-label"):
        load_model(f"hf:{tmp_path}", None)


ENDINGS = {
    "float": [make_node("Identity", ["z"], ["y"])],
    "logits": [make_node("QuantizeLinear", ["z", "coarse", "middle"], ["y"])],
    "softmax": [
        make_node("Softmax", ["z"], ["p"]),
        make_node("QuantizeLinear", ["p", "step", "zero"], ["q"]),
        make_node("Flatten", ["q"], ["y"]),
    ],
    "integer softmax": [
        make_node("QuantizeLinear", ["z", "coarse", "middle"], ["q"]),
        make_node(
            "QLinearSoftmax",
            ["q", "coarse", "middle", "step", "zero"],
            ["y"],
            domain="com.microsoft",
            opset=13,
        ),
    ],
}


def with_integer_ends(source, target, kind, ending):
    """As a converted TFLite model has them."""
    model, lowest = onnx.load(source), np.iinfo(kind).min
    graph, element = model.graph, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    graph.node.insert(0, make_node("DequantizeLinear", ["x", "step", "zero"], ["input"]))
    graph.node.extend([make_node("Identity", [graph.output[0].name], ["z"]), *ending])
    numbers = {"step": np.float32(1 / 255), "coarse": np.float32(0.25)}
    numbers |= {"zero": kind(lowest), "middle": kind(lowest + 128)}
    graph.initializer.extend(
        onnx.numpy_helper.from_array(np.array(v), n) for n, v in numbers.items()
    )
    graph.input[0].name, graph.input[0].type.tensor_type.elem_type = "x", element
    graph.output[0].name = "y"
    if ending is not ENDINGS["float"]:
        graph.output[0].type.tensor_type.elem_type = element
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, target)
    return target


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("kind", [np.int8, np.uint8])
def test_integer_inputs_and_outputs(files, network, images, tmp_path, kind, ending):
    path = with_integer_ends(files / "net.onnx", tmp_path / "m.onnx", kind, ENDINGS[ending])
    classifier = loaded(path, images[0], mean=(-np.iinfo(kind).min / 255,), std=(1 / 255,))
    found = run_plainly(lower(classifier, (), False, 0).model, images)["logits"]
    within = 1e-4 if ending in ("float", "softmax") else 0.126  # half of the logits' own step
    assert found == pytest.approx(network(to_unit(images)).numpy().clip(-32, 31.75), abs=within)


def test_integers_with_no_scale_are_refused(files, images, tmp_path):
    ending = [make_node("Cast", ["z"], ["y"], to=onnx.TensorProto.INT8)]
    with pytest.raises(DemurError, match="what scores they stand for"):
        loaded(
            with_integer_ends(files / "net.onnx", tmp_path / "m.onnx", np.int8, ending), images[0]
        )
