"""Corruptions and attacks by other people's code (imagecorruptions, ART), not demur's."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from art.attacks import evasion
from art.estimators.classification import PyTorchClassifier
from imagecorruptions import corrupt
from torch import nn

from benchmarks.support.cache import Arrays
from benchmarks.support.pixels import InBfloat16, predict, to_images, to_pixels

OWN_GENERATOR = ("impulse_noise", "glass_blur")  # corruptions that the global seed does not reach


def corrupted_copies(clean: Arrays, count: int, names: Sequence[str]) -> Arrays:
    np.random.seed(0)  # noqa: NPY002 - imagecorruptions draws from the global generator
    rows = np.arange(count)
    sources, severities = rows % len(clean["images"]), rows // len(names) % 5 + 1
    chosen = np.array(names)[rows % len(names)]
    images = []
    for row, name in enumerate(chosen):
        seed = {"seed": row} if name in OWN_GENERATOR else {}
        images.append(corrupt(clean["images"][sources[row]], int(severities[row]), name, **seed))
    return {"images": np.stack(images), "labels": clean["labels"][sources], "names": chosen}


def attacked_copies(
    model: nn.Module, clean: Arrays, attack: str, count: int, rough_gradients: bool, strength: int
) -> Arrays:
    np.random.seed(0)  # noqa: NPY002 - so does ART
    level = strength / 255
    images, labels = clean["images"][: count * 3 // 2], clean["labels"][: count * 3 // 2]
    chosen = np.flatnonzero(predict(model, images) == labels)[:count]
    pixels, labels = to_pixels(images[chosen]).numpy(), labels[chosen].astype(np.int64)
    victim = PyTorchClassifier(
        InBfloat16(model) if rough_gradients else model,
        nn.CrossEntropyLoss(),
        pixels.shape[1:],
        model(torch.from_numpy(pixels[:1])).shape[1],
        clip_values=(0, 1),
        device_type="cpu",
    )
    quiet = {"batch_size": 100 if pixels.shape[2] <= 32 else 8, "verbose": False}
    iterate = partial(evasion.ProjectedGradientDescent, victim, max_iter=10, **quiet)
    if attack == "fgsm":
        step = evasion.FastGradientMethod(victim, eps=4 * level, batch_size=8)
        pixels = step.generate(pixels, labels)
    elif attack == "bim-a":
        step = evasion.FastGradientMethod(victim, eps=level, batch_size=8)
        still_right = np.arange(len(pixels))
        for _ in range(10):
            if len(still_right):
                moved = step.generate(pixels[still_right], labels[still_right])
                pixels[still_right] = moved
                answers = predict(model, to_images(moved))
                still_right = still_right[answers == labels[still_right]]
    elif attack == "pgd":
        pixels = iterate(eps=4 * level, eps_step=level, num_random_init=1).generate(pixels, labels)
    elif attack == "bim-b":
        pixels = iterate(eps=8 * level, eps_step=level).generate(pixels, labels)
    elif attack == "pgd-l2":
        pixels = iterate(norm=2, eps=0.5 * strength, eps_step=0.1 * strength).generate(
            pixels, labels
        )
    elif attack == "deepfool":
        pixels = evasion.DeepFool(victim, 10, 0.05, nb_grads=10, **quiet).generate(pixels[:400])
    else:
        momentum = evasion.MomentumIterativeMethod(
            victim, eps=6 * level, eps_step=level, max_iter=10, targeted=True, **quiet
        )
        pixels = momentum.generate(pixels, (labels + 3) % 10)
    return {"images": to_images(pixels), "labels": labels[: len(pixels)]}
