import numpy as np
import pytest
import torch
from torch import nn

from demur_calibrate.classifier.gradients import differentiable_twin
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.families.attacks.attacker import Attacker
from demur_calibrate.families.attacks.table import ATTACKS
from tests.workstation import SEED, Wrapped, loaded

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
