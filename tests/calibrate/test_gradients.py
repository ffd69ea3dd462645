import numpy as np
import onnx
import pytest
import timm
import torch
from torch import nn

from demur_calibrate.classifier.gradients import differentiable_twin
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.families.attacks.attacker import Attacker
from demur_calibrate.families.attacks.table import ATTACKS
from tests.workstation import SEED, Wrapped, loaded, save_onnx

CPU = torch.device("cpu")
IMAGES = np.random.default_rng(0).integers(64, 192, (4, 8, 8, 3), np.uint8)


def colour_twin(flatten):
    torch.manual_seed(SEED)
    features = Wrapped(nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()), after=flatten)
    network = nn.Sequential(features, nn.Linear(144, 3)).eval()
    classifier = loaded(network, IMAGES[0], mean=(0.0,) * 3, std=(1.0,) * 3)
    return network, differentiable_twin(classifier, IMAGES[:3], CPU)


@pytest.mark.parametrize(
    ("flatten", "layout"),
    [
        (lambda x: x.flatten(1), torch.channels_last),
        (lambda x: x.view(-1, 144), torch.contiguous_format),
    ],
    ids=["flatten", "view"],
)
def test_the_twin_has_the_networks_gradients_in_either_layout(flatten, layout):
    network, twin = colour_twin(flatten)
    pixels = to_unit(IMAGES).requires_grad_()
    ours, theirs = (torch.autograd.grad(n(pixels)[:, 0].sum(), pixels)[0] for n in (twin, network))
    assert twin.memory_format == layout
    assert torch.allclose(ours, theirs, atol=1e-6)


def test_every_attack_takes_channels_last_gradients():
    network, twin = colour_twin(lambda x: x.flatten(1))
    labels = network(to_unit(IMAGES)).argmax(1).numpy()
    attacker = Attacker(twin, CPU, 3, IMAGES, labels)
    for name in ATTACKS:
        made = attacker.make(name, IMAGES, labels, np.random.default_rng(0))
        assert (network(to_unit(made)).argmax(1).numpy() != labels).any(), name


FAMILIES = {
    "densenet121": {"block_config": (2, 2), "growth_rate": 8},
    "fastvit_t8": {"layers": (1, 1, 1, 1), "embed_dims": (8, 8, 16, 16)},
    "test_convnext": {},
    "test_efficientnet_gn": {},
    "test_nfnet": {},
    "test_vit": {"img_size": 32},
}


def assert_has_its_gradients(network, path):
    images = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    twin, pixels = differentiable_twin(loaded(path, images[0]), images, CPU), to_unit(images)
    pixels.requires_grad_()
    ours, theirs = (torch.autograd.grad(n(pixels)[:, 0].sum(), pixels)[0] for n in (twin, network))
    # A unit at the very edge of a ReLU may fall on either side.
    assert (ours - theirs).norm() < 0.02 * theirs.norm()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_timms_families_keep_their_gradients_through_either_exporter(family, dynamo, tmp_path):
    torch.manual_seed(SEED)
    network = timm.create_model(family, num_classes=3, **FAMILIES[family]).eval()
    for weight in network.requires_grad_(False).parameters():
        weight += 0.05 * torch.randn_like(weight)  # some blocks start switched off
    options = {"dynamo": dynamo, "opset_version": 18 if dynamo else 17, "verbose": False}
    torch.onnx.export(network, (torch.rand(1, 3, 32, 32),), tmp_path / "m.onnx", **options)
    assert_has_its_gradients(network, tmp_path / "m.onnx")


@pytest.mark.parametrize("form", ["Identity", "Constant"])
def test_weights_in_other_nodes_keep_their_gradients(form, tmp_path):
    torch.manual_seed(SEED)
    layers = nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.Tanh(), nn.BatchNorm2d(4), nn.Flatten()
    network, path = nn.Sequential(*layers, nn.Linear(900, 3)), tmp_path / "m.onnx"
    model = onnx.load(save_onnx(network, path, (2, 3, 32, 32), do_constant_folding=False))
    while form == "Constant" and model.graph.initializer:
        weight = model.graph.initializer.pop()
        model.graph.node.insert(0, onnx.helper.make_node(form, [], [weight.name], value=weight))
    assert form in [node.op_type for node in model.graph.node]
    onnx.save(model, path)
    assert_has_its_gradients(network, path)
