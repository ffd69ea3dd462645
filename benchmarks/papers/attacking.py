"""The papers' attacks, at the papers' settings. They run on demur's own attack code."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from benchmarks.support.cache import Arrays
from benchmarks.support.pixels import predict, to_images, to_pixels
from demur_calibrate.classifier.tensors import Victim
from demur_calibrate.families.attacks.carlini_wagner import (
    carlini_wagner_l0,
    carlini_wagner_l2,
    carlini_wagner_linf,
)
from demur_calibrate.families.attacks.gradient import ascend
from demur_calibrate.families.attacks.jsma import jsma

Attack = Callable[[Victim, torch.Tensor, torch.Tensor], torch.Tensor]


def _feinmans(bound: float, step: float) -> dict[str, Attack]:
    iterated = partial(ascend, bound=bound, step=step, steps=50)
    return {
        "fgsm": partial(ascend, bound=bound, step=bound, steps=1),
        "bim-a": partial(iterated, stop_when_wrong=True),
        "bim-b": iterated,
        "jsma": lambda model, x, y: jsma(model, x, (y + y.new_empty(len(y)).random_(1, 10)) % 10),
        "cw-l0": carlini_wagner_l0,
    }


def _gorbetts(large: bool) -> dict[str, Attack]:
    """Their PGD takes 100 steps and their C&W L2 10 searches of 10. ResNet-50 gets fewer."""
    return {
        "fgsm": partial(ascend, bound=3 / 255, step=3 / 255, steps=1),
        "pgd": partial(ascend, bound=0.3, step=0.1, steps=10 if large else 100),
        "cw-linf": partial(
            carlini_wagner_linf, bound=0.3, rounds=4 if large else 10, steps=3 if large else 10
        ),
        "cw-l2": partial(carlini_wagner_l2, rate=0.01, searches=1 if large else 10, steps=10),
    }


def _confident(model: Victim, pixels: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Half by each norm, winning by 8 logits: a softmax of about 99.9%."""
    half = len(pixels) // 2
    by_l2 = carlini_wagner_l2(model, pixels[:half], labels[:half], kappa=8, rate=0.05, searches=2)
    by_linf = carlini_wagner_linf(model, pixels[half:], labels[half:], kappa=8, bound=0.5, rounds=5)
    return torch.cat([by_l2, by_linf])


SETTINGS: dict[str, dict[str, Attack]] = {
    "feinman mnist": _feinmans(0.3, 0.01),
    "feinman cifar10": _feinmans(0.05, 0.005),
    "feinman svhn": _feinmans(0.13, 0.01),
    "gorbett mnist": {
        "fgsm": partial(ascend, bound=0.3, step=0.3, steps=1),
        "high confidence": _confident,
    },
    "gorbett cifar10": _gorbetts(large=False),
    "gorbett tiny-imagenet": _gorbetts(large=False),
    "gorbett imagenet": _gorbetts(large=True),
}


def attacked(
    model: nn.Module, clean: Arrays, setting: str, name: str, count: int, batch: int
) -> Arrays:
    """The first `count` correctly classified images, attacked."""
    torch.manual_seed(0)
    attack = SETTINGS[setting][name]
    tried = slice(2 * count)
    sources = np.flatnonzero(predict(model, clean["images"][tried]) == clean["labels"][tried])[
        :count
    ]
    pixels, labels = to_pixels(clean["images"][sources]), torch.tensor(clean["labels"][sources])
    pairs = zip(pixels.split(batch), labels.long().split(batch), strict=True)
    images = np.concatenate([to_images(attack(model, x, y)) for x, y in pairs])
    return {"images": images, "labels": clean["labels"][sources], "sources": sources}
