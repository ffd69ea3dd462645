"""Training a private copy of the classifier, and putting its weights back in the graph."""

import copy

import numpy as np
import onnx
import pytest
import torch
from sklearn.metrics import log_loss
from torch import nn
from torch.jit._freeze import freeze
from torch.jit._trace import trace

from demur.format.guard_file import TENSOR
from demur_calibrate.classifier.lowered import lower
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.finetuning.trainable import Trainable
from demur_calibrate.finetuning.training import Lesson, train
from demur_calibrate.finetuning.tuning import FACTORS, log_losses, tune
from tests.helpers import run_plainly, tilted
from tests.workstation import SEED, loaded, save_onnx

CPU = torch.device("cpu")


def with_batch_norm():
    torch.manual_seed(SEED)
    layers = [nn.Conv2d(1, 4, 5, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout()]
    network = nn.Sequential(
        *layers, nn.Linear(576, 16), nn.ReLU(), nn.Linear(16, 16), nn.Linear(16, 10)
    )
    network(torch.rand(8, 1, 28, 28))  # so that its statistics are not the defaults
    return network.eval()


def saved(form, network, folder):
    example = torch.zeros(2, 1, 28, 28)
    if form == "onnx":
        return save_onnx(network, folder / "m.onnx")
    if form == "pt2":
        shapes = ({0: torch.export.Dim.AUTO},)
        torch.export.save(
            torch.export.export(network, (example,), dynamic_shapes=shapes), folder / "m.pt2"
        )
        return folder / "m.pt2"
    script = trace(network, example)
    (freeze(script) if form == "frozen script" else script).save(folder / "m.pt")
    return folder / "m.pt"


@pytest.mark.filterwarnings("ignore:`torch.jit")
@pytest.mark.parametrize("form", ["module", "onnx", "pt2", "script", "frozen script"])
def test_any_weights_go_back_into_a_graph_of_the_same_shape(form, digits, tmp_path):
    images, network = digits["data"][0][:6], with_batch_norm()
    before = copy.deepcopy(network.state_dict())
    classifier = loaded(network if form == "module" else saved(form, network, tmp_path), images[0])
    graph = classifier.graph.model.SerializeToString()
    trainable = Trainable(classifier, images[:3], CPU)
    assert sum(t.ndim > 1 for t in trainable.parameters.values()) == 4

    weights = {name: t + torch.randn_like(t) / 10 for name, t in trainable.original.items()}
    tuned = trainable.as_classifier(weights).graph
    old, new = (
        run_plainly(model, {TENSOR: to_unit(images).numpy()})["logits"]
        for model in (classifier.graph.model, tuned.model)
    )
    assert new == pytest.approx(trainable.logits(weights, images), abs=1e-3)
    assert np.abs(new - old).max() > 0.1
    assert layers_of(tuned) == layers_of(classifier.graph)
    assert classifier.graph.model.SerializeToString() == graph
    assert all(torch.equal(t, before[name]) for name, t in network.state_dict().items())


class Awkward(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.conv, self.ending = nn.Conv2d(1, 12, 3), ending
        self.head = nn.Linear(12, 1 if ending == "sigmoid" else 10)

    def forward(self, x):
        logits = self.head(self.conv(x).relu().mean((2, 3)))
        if self.ending == "sigmoid":
            return logits.sigmoid()
        assert torch.compiler.is_exporting() or len(x) < 16
        return logits


@pytest.mark.parametrize("ending", ["sigmoid", "small batches"])
def test_awkward_modules_are_trained_through_their_graphs(ending, digits):
    images = digits["data"][0][:65]
    torch.manual_seed(SEED)
    trainable = Trainable(loaded(Awkward(ending).eval(), images[0]), images[:3], CPU)
    assert trainable.logits(trainable.original, images).shape == (65, trainable.classes)
    assert sorted(t.numel() for t in trainable.parameters.values() if t.ndim > 1) in (
        [12, 108],
        [108, 120],
    )


def test_an_onnx_model_keeps_its_dropout_and_tapped_tensors(digits, tmp_path):
    images, model = (
        digits["data"][0][:3],
        onnx.load(save_onnx(with_batch_norm(), tmp_path / "m.onnx")),
    )
    at, relu = next((at, n) for at, n in enumerate(model.graph.node) if n.op_type == "Relu")
    added = [
        onnx.helper.make_node("Identity", ["before"], ["tapped"]),
        onnx.helper.make_node("Dropout", ["tapped"], [relu.output[0]]),
    ]
    relu.output[0] = "before"
    for node in reversed(added):
        model.graph.node.insert(at + 1, node)
    onnx.save(model, tmp_path / "m.onnx")
    classifier = loaded(tmp_path / "m.onnx", images[0])
    trainable = Trainable(classifier, images, CPU, ["tapped"])
    graph = lower(trainable.as_classifier(trainable.original), ["tapped"], True, 0)
    assert graph.own_dropout and list(graph.taps) == ["tapped"]


def layers_of(graph):
    layers = [node for node in graph.model.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    return [graph.types[node.input[1]].shape for node in layers]


@pytest.mark.parametrize(
    "name", ["mnist-8", "mnist-12-fp16", "mnist-mlp-pytorch", "cifar10-marabou-large"]
)
def test_public_onnx_models_take_their_weights_back(public_data, name):
    images = np.load(public_data / "small" / f"{name.split('-')[0]}-test.npz")["images"][:3]
    trainable = Trainable(loaded(public_data / "models" / f"{name}.onnx", images[0]), images, CPU)
    tuned = trainable.as_classifier({n: t.flip(0) for n, t in trainable.original.items()})
    onnx.checker.check_model(tuned.graph.model)
    assert sum(t.squeeze().ndim > 1 for t in trainable.parameters.values()) >= 2


@pytest.mark.parametrize("few", [0, 1, 5])
def test_rare_and_absent_classes_are_kept_where_plain_training_loses_them(network, digits, few):
    (images, labels), (fresh, truth) = digits["data"], digits["fresh"]
    rows = np.concatenate([np.flatnonzero(labels == k)[: 50 if k < 6 else few] for k in range(10)])
    images, labels = tilted(images[rows]), labels[rows]
    trainable = Trainable(loaded(network, images[0]), images[:3], CPU)
    lesson = Lesson.of(images, labels, rows, trainable.logits(trainable.original, images))
    plain = Lesson(images, labels, np.ones(10, bool), lesson.logit_scale, lesson.error_rate)

    def accuracies(weights):
        shown = trainable.logits(weights, tilted(fresh[truth < 6])).argmax(1) == truth[truth < 6]
        absent = trainable.logits(weights, fresh[truth >= 6]).argmax(1) == truth[truth >= 6]
        return shown.mean(), absent.mean()

    before = accuracies(trainable.original)
    ours, by_hand = (
        accuracies(train(trainable, one, 0.01, np.random.default_rng(0), lambda: None))
        for one in (lesson, plain)
    )
    assert ours[0] > before[0] + 0.05
    assert ours[1] > before[1] - 0.1 and by_hand[1] < before[1] - 0.15


@pytest.mark.parametrize("best", FACTORS)
def test_the_factor_is_chosen_on_unseen_images_and_each_fold_is_left_out_once(best):
    """The stand-in network is right more often the nearer its factor is to the best."""
    labels, runs = np.arange(400) % 2, []

    class StandIn:
        def logits(self, weights, images):
            assert (images % 4 == 0).all()
            wrong = images < 40 + 60 * abs(np.log(weights["factor"] / best))
            return np.eye(2)[labels[images] ^ wrong]

    def run(fold, factor):
        runs.append((fold, factor))
        return {"factor": factor, "fold": fold}

    lesson = Lesson(np.arange(400), labels, np.ones(2, bool), 1, 0)
    tuned = tune(StandIn(), lesson, np.arange(400) % 4, run)
    assert tuned.unaware == [{"factor": best, "fold": fold} for fold in range(4)]
    assert len(runs) == len(set(runs)) == 6


@pytest.mark.parametrize("gain", [0.01, 1, 1000])
def test_the_log_loss_is_scikit_learns_at_the_best_temperature(gain):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(5000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    expected = log_loss(labels, torch.tensor(logits).softmax(1))
    assert log_losses(gain * logits, labels).mean() == pytest.approx(expected, abs=1e-3)
    assert np.isinf(log_losses(logits * np.nan, labels)).all()
