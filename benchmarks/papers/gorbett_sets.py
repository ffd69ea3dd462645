"""The good images and error sets of Gorbett and Blanchard's experiments."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from imagecorruptions import get_corruption_names
from torch import nn

from benchmarks.papers.activations import Harvested, Tapped
from benchmarks.papers.attacking import SETTINGS, attacked
from benchmarks.papers.networks import read_set, trained
from benchmarks.support.cache import Arrays
from benchmarks.support.pixels import PixelModel
from benchmarks.support.run import Run
from benchmarks.support.spoiling import corrupted_copies
from benchmarks.support.subjects import IMAGENET_MEAN, IMAGENET_STD, Subject, unlabelled
from demur.data.labels import class_indices
from demur.data.opening import open_images
from demur.images.preparing import Preparation, prepare
from demur_calibrate.arrays import joined
from demur_calibrate.classifier.sources.table import load_model
from demur_calibrate.detectors.examples import Examples

_OUTSIDE = 10**6  # group numbers of images that have no source among the clean ones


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


Sets = dict[str, tuple[str, Arrays]]  # by name: the kind of error, and the images


def experiment(name: str, run: Run, extras: dict[str, Path]) -> Experiment:
    model, clean, sets = _mnist(run) if name == "mnist" else _colour(name, run, extras)
    tapped = Tapped(model, clean["images"][0], run.cache)

    def harvested(made: Arrays, outside: int) -> Harvested:
        sources = made.get(
            "sources", outside + np.arange(len(made["labels"])) % len(clean["labels"])
        )
        return Harvested(tapped.activations(made["images"]), made["labels"], sources)

    seen = harvested(clean, 0)
    errors = {"misclassified": seen.examples("misclassified", "misclassified", seen.wrong)}
    for number, (set_name, (kind, images)) in enumerate(sets.items(), 1):
        made = harvested(images, 0 if kind == "corrupted" else number * _OUTSIDE)
        errors[set_name] = made.examples(kind, set_name, made.wrong)
    return Experiment(tapped, seen.examples("good", "clean", ~seen.wrong), errors)


def _mnist(run: Run) -> tuple[nn.Module, Arrays, Sets]:
    model, clean = trained("gorbett_mnist", run), read_set(run.data, "mnist-test")
    noise = np.random.default_rng(0).normal(0, 128, clean["images"][:4000].shape)
    noisy = np.clip(clean["images"][:4000] + noise, 0, 255).astype(np.uint8)
    sets = {
        "notMNIST": ("ood", unlabelled(read_set(run.data, "notmnist")["images"][:1000])),
        "corrupted": ("corrupted", {"images": noisy, "labels": clean["labels"][:4000]}),
    }
    for attack, count, batch in (("fgsm", 1000, 100), ("high confidence", 270, 90)):
        made = run.cache(
            attacked, model, clean, "gorbett mnist", attack, run.size(count, 24), batch
        )
        sets[attack] = "adversarial", made
    return model, clean, sets


def _colour(name: str, run: Run, extras: dict[str, Path]) -> tuple[nn.Module, Arrays, Sets]:
    model, clean, preparation = _colour_subject(name, run, extras)
    photos, large = run.data / "photos", name == "imagenet"
    sets = {"scenes for SUN": ("ood", _folder(photos / "ood" / "scenes", preparation))}
    if name == "cifar10":
        sets["CIFAR-100"] = "ood", unlabelled(read_set(run.data, "cifar100-novel")["images"][:1000])
    else:
        both = [_folder(photos / "ood" / kind, preparation) for kind in ("flowers", "textures")]
        sets["flowers and textures for Places"] = "ood", joined(both)
    corruptions = get_corruption_names("noise" if large else "common")  # as they report them
    count = run.size(450 if large else 2000, 150)
    sets["corrupted"] = "corrupted", run.cache(corrupted_copies, clean, count, corruptions)
    setting = f"gorbett {name}"
    for attack in SETTINGS[setting]:
        count = (100 if attack == "fgsm" else 60) if large else (1000 if attack == "fgsm" else 200)
        made = run.cache(
            attacked, model, clean, setting, attack, run.size(count, 24), 6 if large else 50
        )
        sets[attack] = "adversarial", made
    if large and "imagenet-o" in extras:
        sets["ImageNet-O"] = "ood", _folder(extras["imagenet-o"], preparation)
    if large and "imagenet-a" in extras:
        wordnet_ids = (photos / "imagenet-classes.txt").read_text().split()
        sets["ImageNet-A"] = (
            "misclassified",
            _folder(extras["imagenet-a"], preparation, wordnet_ids),
        )
    return model, clean, sets


def _colour_subject(
    name: str, run: Run, extras: dict[str, Path]
) -> tuple[nn.Module, Arrays, Preparation]:
    if name == "cifar10":
        subject = Subject.named("resnet20", run)
        return subject.model, subject.labelled_images(slice(None)), Preparation(32, 32, 3)
    if name == "imagenet":
        subject, cropped = (
            Subject.named("resnet50", run),
            Preparation(224, 224, 3, "crop", "bicubic", (235, 235)),
        )
        return (
            subject.model,
            subject.labelled_images(slice(1500)),
            run.size(cropped, Preparation(32, 32, 3)),
        )
    folder, preparation = extras["tiny-imagenet"], Preparation(64, 64, 3)
    network = load_model(str(extras["tiny-model"]), None).network
    assert isinstance(network, nn.Module)
    classes = sorted(entry.name for entry in folder.iterdir() if entry.is_dir())
    clean = _folder(folder, preparation, classes)
    return PixelModel(network, IMAGENET_MEAN, IMAGENET_STD), clean, preparation
