"""The good images and error sets of Gorbett and Blanchard's experiments."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from imagecorruptions import get_corruption_names
from torch import nn

from benchmarks.papers.activations import Attack, Part, Tapped, attacked
from benchmarks.support.held_out import corrupted_copies
from benchmarks.support.run import Arrays, cached_arrays
from benchmarks.support.subjects import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    PixelModel,
    Subject,
    imagenet_photos,
)
from benchmarks.support.training import read_set, trained
from demur.data.labels import class_indices
from demur.data.opening import open_images
from demur.images.preparing import Preparation, prepare
from demur_calibrate.classifier.sources.table import load_model
from demur_calibrate.detectors.examples import Examples
from demur_calibrate.families.attacks.carlini_wagner import carlini_wagner_l2, carlini_wagner_linf
from demur_calibrate.families.attacks.gradient import ascend

_OUTSIDE = 10**6  # group numbers of images that have no source among the clean ones
# Their PGD takes 100 steps and their C&W L2 10 searches of 10; ResNet-50 gets fewer, for time.
_ATTACKS: dict[str, Callable[[bool], Attack]] = {
    "fgsm": lambda large: partial(ascend, bound=3 / 255, step=3 / 255, steps=1),
    "pgd": lambda large: partial(ascend, bound=0.3, step=0.1, steps=10 if large else 100),
    "cw-linf": lambda large: partial(
        carlini_wagner_linf, bound=0.3, rounds=4 if large else 10, steps=3 if large else 10
    ),
    "cw-l2": lambda large: partial(
        carlini_wagner_l2, rate=0.01, searches=1 if large else 10, steps=10
    ),
}


@dataclass(frozen=True)
class Experiment:
    tapped: Tapped
    good: Examples
    errors: dict[str, Examples]


def _folder(path: Path, preparation: Preparation, classes: list[str] | None = None) -> Arrays:
    found = open_images(path, labelled=classes is not None)
    order = np.random.default_rng(0).permutation(len(found))[:5000]
    labels = np.full(len(found), -1) if classes is None else class_indices(found, classes, {})
    images = np.stack([prepare(found.read(int(row)), preparation) for row in order])
    return {"images": images, "labels": labels[order]}


def _confident(model: nn.Module, pixels: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Half by each norm, winning by 8 logits: a softmax of about 99.9%."""
    half = len(pixels) // 2
    by_l2 = carlini_wagner_l2(model, pixels[:half], labels[:half], kappa=8, rate=0.05, searches=2)
    by_linf = carlini_wagner_linf(model, pixels[half:], labels[half:], kappa=8, bound=0.5, rounds=5)
    return torch.cat([by_l2, by_linf])


def experiment(name: str, data: Path, cache: Path, extras: dict[str, Path]) -> Experiment:
    ood = data / "photos" / "ood"
    sets: dict[str, tuple[str, Callable[[], Arrays]]] = {}
    if name == "mnist":
        model: nn.Module = trained("gorbett_mnist", data, cache)
        clean = read_set(data, "mnist-test")
        letters = read_set(data, "notmnist")["images"][:1000]
        noise = np.random.default_rng(0).normal(0, 128, clean["images"][:4000].shape)
        noisy = np.clip(clean["images"][:4000] + noise, 0, 255).astype(np.uint8)
        sets["notMNIST"] = "ood", lambda: {"images": letters, "labels": np.full(1000, -1)}
        sets["corrupted"] = "corrupted", lambda: {"images": noisy, "labels": clean["labels"][:4000]}
        fgsm = partial(ascend, bound=0.3, step=0.3, steps=1)
        sets["fgsm"] = "adversarial", partial(attacked, model, clean, fgsm, 1000, 100)
        sets["high confidence"] = (
            "adversarial",
            partial(attacked, model, clean, _confident, 270, 90),
        )
    else:
        model, clean, preparation = _colour_subject(name, data, extras)
        large = name == "imagenet"
        sets["scenes for SUN"] = "ood", partial(_folder, ood / "scenes", preparation)
        if name == "cifar10":
            novel = read_set(data, "cifar100-novel")["images"][:1000]
            sets["CIFAR-100"] = "ood", lambda: {"images": novel, "labels": np.full(1000, -1)}
        else:
            both = [_folder(ood / kind, preparation) for kind in ("flowers", "textures")]
            merged = {key: np.concatenate([part[key] for part in both]) for key in both[0]}
            sets["flowers and textures for Places"] = "ood", lambda: merged
        # On ImageNet they report the noise corruptions.
        corruptions = get_corruption_names("noise" if large else "common")
        sets["corrupted"] = (
            "corrupted",
            partial(corrupted_copies, clean, 450 if large else 2000, corruptions),
        )
        for attack, make in _ATTACKS.items():
            count = (
                (100 if attack == "fgsm" else 60) if large else (1000 if attack == "fgsm" else 200)
            )
            sets[attack] = (
                "adversarial",
                partial(attacked, model, clean, make(large), count, 6 if large else 50),
            )
        if large and "imagenet-o" in extras:
            sets["ImageNet-O"] = "ood", partial(_folder, extras["imagenet-o"], preparation)
        if large and "imagenet-a" in extras:
            wordnet_ids = (data / "photos" / "imagenet-classes.txt").read_text().split()
            sets["ImageNet-A"] = (
                "misclassified",
                partial(_folder, extras["imagenet-a"], preparation, wordnet_ids),
            )

    tapped = Tapped(model, clean["images"][0])

    def part(set_name: str, make: Callable[[], Arrays], outside: int) -> Part:
        def compute() -> Arrays:
            made = make()
            sources = made.get(
                "sources", outside + np.arange(len(made["labels"])) % len(clean["labels"])
            )
            return tapped.activations(made["images"]) | {
                "labels": made["labels"],
                "sources": sources,
            }

        stored = cached_arrays(cache / "papers" / f"gorbett-{name}-{set_name}.npz", compute)
        labels, sources = stored.pop("labels"), stored.pop("sources")
        return Part(stored, labels, sources)

    seen = part("clean", lambda: clean, 0)
    errors = {"misclassified": seen.examples("misclassified", "misclassified", seen.wrong)}
    for number, (set_name, (kind, make)) in enumerate(sets.items(), 1):
        made = part(set_name, make, 0 if kind == "corrupted" else number * _OUTSIDE)
        errors[set_name] = made.examples(kind, set_name, made.wrong)
    return Experiment(tapped, seen.examples("good", "clean", ~seen.wrong), errors)


def _colour_subject(
    name: str, data: Path, extras: dict[str, Path]
) -> tuple[nn.Module, Arrays, Preparation]:
    if name == "cifar10":
        return (
            Subject("resnet20", data).model,
            read_set(data, "cifar10-test"),
            Preparation(32, 32, 3),
        )
    if name == "imagenet":
        subject, (paths, labels) = Subject("resnet50", data), imagenet_photos(data)
        clean = {"images": subject.read(paths[:1500]), "labels": labels[:1500]}
        return subject.model, clean, Preparation(224, 224, 3, "crop", "bicubic", (235, 235))
    folder, preparation = extras["tiny-imagenet"], Preparation(64, 64, 3)
    network = load_model(str(extras["tiny-model"]), None).network
    clean = _folder(
        folder, preparation, sorted(entry.name for entry in folder.iterdir() if entry.is_dir())
    )
    return PixelModel(network, IMAGENET_MEAN, IMAGENET_STD), clean, preparation
