import copy
import types
from functools import partial

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn

import demur
from demur import DemurError
from demur_calibrate.classifier.sources.from_timm import from_timm
from demur_calibrate.classifier.sources.from_torchvision import from_torchvision
from demur_calibrate.classifier.sources.table import load_model
from demur_calibrate.classifier.sources.weights import Checkpoint
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.tensor_names import DEPTHS, PENULTIMATE
from demur_export import export
from tests.helpers import run_plainly, scores
from tests.workstation import DigitNet, Wrapped, lowered, save_onnx, train


@pytest.fixture
def images(digits):
    return digits["fresh"][0][:6]


def assert_reads_the_digit_network(model, network, images, tolerance=1e-4):
    graph = lowered(model, images[0])
    outputs, pixels = run_plainly(graph.model, images), to_unit(images)
    assert not graph.one_at_a_time
    assert outputs["logits"] == pytest.approx(network(pixels).numpy(), abs=tolerance)
    assert outputs[PENULTIMATE] == pytest.approx(network.penultimate(pixels).numpy(), abs=tolerance)


FORMS = {
    "opset 7": ({}, {"opset_version": 7}),
    "opset 20": ({}, {"opset_version": 20}),
    "batch of 1": ({}, {"free_batch": False, "shape": (1, 1, 28, 28)}),
    "batch of 1 in a Reshape": (
        {"before": lambda x: x.view(1, 1, 28, -1)},
        {"shape": (1, 1, 28, 28)},
    ),
    "batch of 4 in a Reshape": (
        {"after": lambda y: y.view(4, 10)},
        {"free_batch": False, "shape": (4, 1, 28, 28)},
    ),
    "channels last": ({"before": lambda x: x.permute(0, 3, 1, 2)}, {"shape": (2, 28, 28, 1)}),
    "no channel axis": ({"before": lambda x: x[:, None]}, {"shape": (2, 28, 28)}),
    "flattened": ({"before": lambda x: x.view(-1, 1, 28, 28)}, {"shape": (2, 784)}),
    "Softmax": ({"after": lambda y: y.softmax(1)}, {}),
    "LogSoftmax": ({"after": lambda y: y.log_softmax(1)}, {}),
    "Log of Softmax": ({"after": lambda y: y.softmax(1).log()}, {}),
    "with its label": ({"after": lambda y: (y.argmax(1), y)}, {}),
    "colons": ({}, {"input_names": ["input:0"], "output_names": ["out:0"]}),
    "our own names": ({}, {"input_names": ["image"], "output_names": ["score"]}),
}


@pytest.mark.parametrize("form", FORMS)
def test_onnx_models_in_every_form(network, images, tmp_path, form):
    wrapping, options = FORMS[form]
    path = save_onnx(Wrapped(network, **wrapping), tmp_path / "m.onnx", **options)
    assert_reads_the_digit_network(path, network, images)


@pytest.mark.parametrize(
    "normalise",
    [
        torchvision.transforms.Normalize([0.1], [0.3]),
        lambda x: torchvision.transforms.functional.normalize(x, 0.1, 0.3),
        partial(torchvision.transforms.functional.normalize, mean=0.1, std=0.3),
    ],
    ids=["module", "function", "imported by name"],
)
def test_a_model_that_normalises_its_own_input(network, images, normalise):
    graph = lowered(Wrapped(network, before=normalise), images[0])
    expected = network((to_unit(images) - 0.1) / 0.3).numpy()
    assert run_plainly(graph.model, images)["logits"] == pytest.approx(expected, abs=1e-4)


def test_only_torchvisions_check_is_answered_for_the_model(network, images):
    def normalize(x):
        return x * 2 if (x > 0.5).any() else x

    with pytest.raises(DemurError, match="data-dependent control flow"):
        lowered(Wrapped(network, before=normalize), images[0])
    with pytest.raises(DemurError, match="std evaluated to zero"):
        lowered(Wrapped(network, before=torchvision.transforms.Normalize([0.1], [0.0])), images[0])


def test_the_three_endings_give_the_same_scores(
    quick_guard, small_calibration, network, images, tmp_path
):
    plain = demur.load(export(small_calibration, tmp_path / "plain.onnx"))
    expected = pytest.approx(scores(plain, images), abs=1e-4)
    for ending in (nn.Softmax(1), nn.LogSoftmax(1)):
        path = save_onnx(Wrapped(network, after=ending), tmp_path / "m.onnx")
        assert scores(quick_guard(path), images) == expected


def test_a_float16_model(quick_guard, files, network, images, tmp_path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(files / "net.onnx")), tmp_path / "m.onnx")
    assert_reads_the_digit_network(tmp_path / "m.onnx", network, images, 0.05)
    assert quick_guard(tmp_path / "m.onnx").card.precision == "fp16"


def test_a_dynamically_quantised_model_runs_one_image_at_a_time(quick, files, images, tmp_path):
    quantize_dynamic(files / "net.onnx", tmp_path / "m.onnx", weight_type=QuantType.QUInt8)
    with pytest.warns(UserWarning, match="TensorRT lacks"):
        guard = demur.load(export(quick(tmp_path / "m.onnx"), tmp_path / "g.onnx"))
    batch = [images[0] // 4, images[1]]
    assert guard.predict_batch(batch) == [guard.predict(image) for image in batch]


def test_without_gradients_there_are_no_attacks_and_everyone_is_told(quick, network, tmp_path):
    stepped = Wrapped(network, before=lambda x: (x * 50).floor() / 50)
    calibration = quick(save_onnx(stepped, tmp_path / "m.onnx"), report=True)
    assert "adversarial" not in calibration.figures["kinds"]
    assert "No attacks were made" in calibration.notes[0]
    assert "No attacks were made" in (calibration.path / "report.html").read_text()
    assert b"No attacks were made" in export(calibration, tmp_path / "g.onnx").read_bytes()


def test_nodes_out_of_order(files, network, images, tmp_path):
    model = onnx.version_converter.convert_version(onnx.load(files / "net.onnx"), 17)
    model.graph.node.reverse()
    onnx.save(model, tmp_path / "m.onnx")
    assert_reads_the_digit_network(tmp_path / "m.onnx", network, images)


def test_weights_that_an_edit_would_lose_are_refused(files, images, tmp_path):
    twice, sparse = onnx.load(files / "net.onnx"), onnx.load(files / "net.onnx")
    twice.graph.initializer.append(twice.graph.initializer[0])
    sparse.graph.sparse_initializer.add(values=sparse.graph.initializer[0])
    for model, message in ((twice, "2 weights called"), (sparse, "sparse weights")):
        onnx.save(model, tmp_path / "m.onnx")
        with pytest.raises(DemurError, match=message):
            lowered(tmp_path / "m.onnx", images[0])


def test_external_weights(files, network, images, tmp_path):
    onnx.save(
        onnx.load(files / "net.onnx"),
        tmp_path / "m.onnx",
        save_as_external_data=True,
        location="w.bin",
    )
    assert_reads_the_digit_network(tmp_path / "m.onnx", network, images)
    (tmp_path / "w.bin").unlink()
    with pytest.raises(DemurError, match=r"w\.bin, which is missing"):
        load_model(tmp_path / "m.onnx", None)


@pytest.mark.parametrize("as_onnx", [True, False])
def test_one_sigmoid_output_is_two_classes(quick_guard, digits, tmp_path, as_onnx):
    (x, y), (images, labels) = digits["train"], digits["data"]
    two = train(lambda: DigitNet(2), x, y % 2, 3)
    one = copy.deepcopy(two)
    one.last = nn.Linear(32, 1)
    one.last.load_state_dict(
        {key: value[1:] - value[:1] for key, value in two.last.state_dict().items()}
    )
    model = Wrapped(one, after=lambda z: z.sigmoid().squeeze(1))
    np.savez(tmp_path / "parity.npz", images=images[:500], labels=labels[:500] % 2)
    model = save_onnx(model, tmp_path / "m.onnx") if as_onnx else model
    guard = quick_guard(model, tmp_path / "parity.npz", classes=["even", "odd"])
    confidence, index = two(to_unit(images[:50])).softmax(1).max(1)
    verdicts = guard.predict_batch(images[:50])
    assert [v.label for v in verdicts] == [["even", "odd"][i] for i in index]
    assert [v.confidence for v in verdicts] == pytest.approx(confidence, abs=1e-4)
    assert "adversarial" in guard.card.figures["kinds"], guard.card.notes


def test_other_sorts_of_model_are_refused(files, network, images, tmp_path):
    segmenter = save_onnx(nn.Conv2d(1, 5, 1), tmp_path / "segmenter.onnx")
    boxes = Wrapped(network, after=lambda y: (y, y[:, :4] * 2))
    detector = save_onnx(boxes, tmp_path / "detector.onnx", output_names=["logits", "boxes"])
    model = onnx.load(files / "net.onnx")
    model.graph.input.append(onnx.helper.make_tensor_value_info("speed", 1, [1]))
    onnx.save(model, tmp_path / "two.onnx")
    (tmp_path / "cut.onnx").write_bytes((files / "net.onnx").read_bytes()[:999])
    for model, message in (
        (segmenter, "detector or a segmenter"),
        (detector, "detector or a segmenter"),
        (tmp_path / "two.onnx", r"2 inputs \(input, speed\)"),
        (tmp_path / "cut.onnx", "truncated"),
        (Wrapped(network, after=lambda y: [{"boxes": y, "scores": y}]), "object detector"),
        (nn.Linear(5, 3), "fails on images of shape"),
        ("model.ckpt", "goes after --weights"),
        ("timm:no_such_net", "Cannot load"),
        ("torchvision:fcn_resnet50", "no image classifier"),
        ("tests.workstation:nothing", "defines no nothing"),
    ):
        with pytest.raises(DemurError, match=message):
            lowered(model, images[0])


@pytest.mark.parametrize(
    "after",
    [
        lambda y: (y, y.sum()),
        lambda y: {"aux": -y, "logits": y},
        lambda y: types.SimpleNamespace(logits=y),
        nn.Softmax(1),
    ],
)
def test_torch_models_in_training_mode_with_any_output(network, images, after):
    model = Wrapped(copy.deepcopy(network), after=after).train().requires_grad_()
    assert_reads_the_digit_network(model, network, images)
    assert all(module.training for module in model.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize("batch", [1, None])
def test_pt2_files(quick, network, images, tmp_path, batch):
    free = None if batch else ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(
        network, (torch.rand(batch or 2, 1, 28, 28),), dynamic_shapes=free
    )
    torch.export.save(program, tmp_path / "m.pt2")
    assert_reads_the_digit_network(tmp_path / "m.pt2", network, images)
    assert lowered(tmp_path / "m.pt2", images[0]).own_dropout
    assert "adversarial" in quick(tmp_path / "m.pt2").figures["kinds"]


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module."])
@pytest.mark.parametrize("nested", [False, True])
def test_weights_files(network, tmp_path, prefix, nested):
    state = {prefix + key: value for key, value in network.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state} if nested else state, tmp_path / "w.pt")
    loaded = load_model("tests.workstation:DigitNet", tmp_path / "w.pt").network
    assert torch.equal(loaded.last.weight, network.last.weight)


def test_weights_load_strictly_and_without_pickle(network, tmp_path):
    torch.save(
        {k: v for k, v in network.state_dict().items() if k != "last.bias"}, tmp_path / "part.pt"
    )
    torch.save(network, tmp_path / "whole.pt")
    for name, message in (
        ("part.pt", r"Missing key.*last\.bias"),
        ("whole.pt", "unpickles nothing else"),
    ):
        with pytest.raises(DemurError, match=message):
            load_model("tests.workstation:DigitNet", tmp_path / name)


def test_hub_models_know_wordnet_ids_unless_fine_tuned():
    source = from_timm("resnet18", Checkpoint(timm.create_model("resnet18").state_dict(), {}))
    assert source.classes[source.aliases["n01443537"]] == "goldfish"
    tuned = from_torchvision(
        "resnet18", Checkpoint(torchvision.models.resnet18(num_classes=3).state_dict(), {})
    )
    assert tuned.classes is None and tuned.network.fc.out_features == 3


def test_taps_of_a_residual_network_are_its_channel_means():
    network = timm.create_model("resnet18", num_classes=5).eval()
    image = np.random.default_rng(0).integers(0, 256, (1, 40, 56, 3), np.uint8)
    graph = lowered(network, image[0])
    assert len(graph.taps) == 4
    names, seen = [name for depth in graph.taps for name in depth.split(" + ")], {}
    for name in names:
        record = lambda _m, _i, output, name=name: seen.update({name: output.mean((2, 3))})  # noqa: E731
        network.get_submodule(name).register_forward_hook(record)
    with torch.no_grad():
        network(to_unit(image))
    expected = torch.cat([seen[name] for name in names], 1).numpy()
    assert run_plainly(graph.model, image)[DEPTHS] == pytest.approx(expected, abs=1e-4)


def test_a_hugging_face_transformer_is_tapped_by_token_means(tmp_path):
    sizes = {
        "hidden_size": 24,
        "intermediate_size": 32,
        "num_attention_heads": 2,
        "num_hidden_layers": 4,
    }
    config = transformers.ViTConfig(image_size=32, patch_size=8, num_labels=3, **sizes)
    network = transformers.ViTForImageClassification(config).eval()
    network.save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    images = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    graph = lowered(f"hf:{tmp_path}", images[0])
    assert list(graph.taps.values()) == [24] * 4
    graph = lowered(f"hf:{tmp_path}", images[0], taps=("vit.layers.1",))
    with torch.no_grad():
        expected = network(2 * to_unit(images) - 1, output_hidden_states=True)
    outputs = run_plainly(graph.model, images)
    assert outputs["logits"] == pytest.approx(expected.logits.numpy(), abs=1e-4)
    assert outputs[DEPTHS] == pytest.approx(expected.hidden_states[2].mean(1).numpy(), abs=1e-4)


def test_a_wrong_tap_lists_the_valid_ones(network, images):
    with pytest.raises(DemurError, match=r"'third'\. Valid names: .*first.*second"):
        lowered(network, images[0], taps=("third",))


MNIST = {"mean": 0.1307, "std": 0.3081}
PUBLIC_MODELS = {
    "mnist-8": (0.99, {"std": 1 / 255}),
    "mnist-12-fp16": (0.99, {"std": 1 / 255}),
    "mnist-12-int8": (0.99, {"std": 1 / 255}),
    "mnist-mlp-pytorch": (0.93, MNIST),
    "mnist-cnn-quant": (0.98, MNIST),
    "cifar10-resnet-4b": (
        0.79,
        {"mean": (0.4914, 0.4822, 0.4465), "std": (0.2471, 0.2435, 0.2616)},
    ),
    "cifar10-marabou-large": (0.76, {}),
}


@pytest.mark.filterwarnings("ignore:TensorRT lacks")
@pytest.mark.parametrize("name", PUBLIC_MODELS)
def test_public_onnx_models(quick_guard, public_data, tmp_path, name):
    accuracy, options = PUBLIC_MODELS[name]
    stored = np.load(public_data / "small" / f"{name.split('-')[0]}-test.npz")
    images, labels = stored["images"], stored["labels"]
    np.savez(tmp_path / "data.npz", images=images[:500], labels=labels[:500])
    guard = quick_guard(public_data / "models" / f"{name}.onnx", tmp_path / "data.npz", **options)
    right = [verdict.index for verdict in guard.predict_batch(images[500:3500])] == labels[500:3500]
    assert right.mean() == pytest.approx(accuracy, abs=0.02)
    # The note and not the figures: a robust model may be fooled by none of the held-out attacks.
    has_gradients = not any(note.startswith("No attacks were made") for note in guard.card.notes)
    assert has_gradients == (name != "mnist-12-int8")


def test_opset_1_is_refused(quick, public_data):
    with pytest.raises(DemurError, match="opset 1, older"):
        quick(public_data / "models" / "mnist-1.onnx")
