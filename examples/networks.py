"""Small classifiers, as factories for `demur calibrate examples/networks.py:NAME`."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional


def _convolutions(*channels: int, padding: int = 0) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(channels):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=padding), nn.ReLU()]
    return [*layers, nn.MaxPool2d(2)]


def _dense(*widths: int, first_rate: float = 0.5) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten(), nn.Dropout(first_rate)]
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(0.5)]
    return [*layers, nn.Linear(widths[-1], 10)]


def feinman_mnist() -> nn.Module:
    """Feinman et al.'s network for 28 x 28 grey digits, pixels in 0..1."""
    return nn.Sequential(*_convolutions(1, 64, 64), *_dense(9216, 128))


def feinman_svhn() -> nn.Module:
    """Feinman et al.'s network for 32 x 32 house numbers, pixels in 0..1."""
    return nn.Sequential(*_convolutions(3, 64, 64), *_dense(12544, 512, 128))


def feinman_cifar10() -> nn.Module:
    """Feinman et al.'s network for CIFAR-10, pixels in 0..1."""
    return nn.Sequential(
        *_convolutions(3, 32, 32, padding=1),
        *_convolutions(32, 64, 64, padding=1),
        *_convolutions(64, 128, 128, padding=1),
        *_dense(2048, 1024, 512),
    )


def gorbett_mnist() -> nn.Module:
    """The shape of Gorbett and Blanchard's MNIST network, pixels in 0..1."""
    return nn.Sequential(*_convolutions(1, 32, 64), *_dense(9216, 128, first_rate=0.25))


def tiny() -> nn.Module:
    """For 32 x 32 colour images. It stands in for every network of a benchmark's `--tiny` run."""
    return nn.Sequential(
        nn.AvgPool2d(2),
        *_convolutions(3, 8),
        *_convolutions(8, 16, padding=1),
        *_dense(144, 64, first_rate=0.1),
    )


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added_channels = outputs - inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, outputs // inputs, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        if self.added_channels:
            side = self.added_channels // 2
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, side, side))
        return functional.relu(x + residual)


class ResNet20(nn.Module):
    """He et al.'s CIFAR-10 ResNet, with the parameter names of Yerlan Idelbayev's weights."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1 = nn.Sequential(_Block(16, 16), _Block(16, 16), _Block(16, 16))
        self.layer2 = nn.Sequential(_Block(16, 32), _Block(32, 32), _Block(32, 32))
        self.layer3 = nn.Sequential(_Block(32, 64), _Block(64, 64), _Block(64, 64))
        self.linear = nn.Linear(64, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu())))
        logits: torch.Tensor = self.linear(x.mean((2, 3)))
        return logits
