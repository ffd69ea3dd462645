import numpy as np
import pytest
import torch
from torch import nn

from demur_calibrate.classifier.precision.converting import convert
from demur_calibrate.classifier.precision.equalising import equalised
from tests.helpers import run_plainly
from tests.workstation import lowered, save_onnx

FITTED, OTHERS = np.random.default_rng(0).integers(0, 256, (2, 16, 12, 12, 3), np.uint8)


class Shortcut(nn.Sequential):
    def forward(self, maps):
        return maps + super().forward(maps)


class Fork(nn.Sequential):
    def forward(self, maps):
        return self[0](maps) + self[1](maps)


def conv(**options):
    return nn.Conv2d(8, 8, 3, padding=1, **options)


def network(folder, *middle, stem=None):
    stem = stem or nn.Conv2d(3, 8, 3)
    layers = nn.Sequential(stem, *middle, nn.Flatten(), nn.LazyLinear(4))
    layers(torch.zeros(1, 3, 12, 12))
    return lowered(save_onnx(layers, folder / "net.onnx", (2, 3, 12, 12)), FITTED[0]).model


SHAPES = {
    "chain": (True, lambda: [nn.ReLU(), conv(bias=False), nn.ReLU(), conv()]),
    "pooled": (True, lambda: [nn.ReLU(), nn.MaxPool2d(2), conv()]),
    "linear": (True, lambda: [conv()]),
    "two readers": (True, lambda: [nn.ReLU(), Fork(conv(), conv())]),
    "inside a block": (True, lambda: [nn.ReLU(), Shortcut(conv(), nn.ReLU(), conv())]),
    "read by a shortcut": (False, lambda: [nn.ReLU(), Shortcut(conv())]),
    "grouped": (False, lambda: [nn.ReLU(), conv(groups=2)]),
    "clipped": (False, lambda: [nn.ReLU6(), conv()]),
    "shared weights": (False, lambda: [nn.ReLU(), conv()] * 2),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_logits_stay_the_same(shape, tmp_path):
    torch.manual_seed(0)
    scalable, layers = SHAPES[shape]
    model = network(tmp_path, *layers())
    even = equalised(model, np.split(FITTED, 4))
    assert (even != model) == scalable
    before, after = (run_plainly(each, OTHERS)["logits"] for each in (model, even))
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_a_layer_that_never_fires_keeps_its_logits(tmp_path):
    stem = nn.Conv2d(3, 8, 3)
    nn.init.constant_(stem.bias, -100)
    model = network(tmp_path, nn.ReLU(), conv(), stem=stem)
    before, after = (run_plainly(m, OTHERS)["logits"] for m in (model, equalised(model, [FITTED])))
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_a_loud_channel_does_not_drown_the_others_in_symmetric_int8(tmp_path):
    torch.manual_seed(0)
    stem, reader = nn.Conv2d(3, 8, 3), conv()
    with torch.no_grad():
        stem.weight[0] = stem.weight[0].abs() * 30
        reader.weight[:, 0] /= 100
    model = network(tmp_path, nn.ReLU(), reader, stem=stem)
    exact = run_plainly(model, OTHERS)["logits"]
    rounded = run_plainly(convert(model, "int8-tensorrt", [FITTED]), OTHERS)["logits"]
    assert (rounded - exact).std() < 0.3 * exact.std(0).mean()
