"""Images that calibration never sees, spoiled by other people's code (ART, imagecorruptions).

Each data set is cut once, whatever the seed: a calibration pool and a test part. CIFAR-10 also has
a development part, on which demur's defaults were chosen.
"""

import csv
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from art.attacks import evasion
from art.estimators.classification import PyTorchClassifier
from imagecorruptions import corrupt, get_corruption_names
from torch import nn

from benchmarks.support.run import Arrays, cached_arrays
from benchmarks.support.subjects import (
    InBfloat16,
    Subject,
    imagenet_photos,
    predict,
    shuffled_photos,
    to_images,
    to_pixels,
)

CIFAR_PARTS = {"pool": slice(0, 6000), "dev": slice(6000, 7500), "test": slice(7500, None)}
CIFAR_OOD_PARTS = {"pool": slice(0, 1200), "dev": slice(1200, 1700), "test": slice(1700, None)}
PHOTO_POOL, OOD_PHOTO_POOL = 2200, 450
POOL_SHARE = {"vit": 0.5}  # of the photographs, where the whole pool would take too long
ATTACKED = {"resnet20": 800, "resnet18": 250, "resnet50": 150, "vit": 80}
CORRUPTED = {"resnet20": 4500, "resnet18": 900, "resnet50": 600, "vit": 600}
ROUGH_GRADIENTS = ("resnet50", "vit")  # for time; what fools them is still judged in float32
OWN_GENERATOR = ("impulse_noise", "glass_blur")  # corruptions that the global seed does not reach
LEVEL = 1 / 255


def calibration_pool(subject: Subject, cache: Path) -> dict[str, Any]:
    """The arguments of `calibrate` that give it the pool and nothing else."""
    cache.mkdir(parents=True, exist_ok=True)
    if subject.name == "resnet20":
        data, ood = cache / "cifar10-pool.npz", cache / "cifar100-pool.npz"
        if not ood.exists():
            stored = dict(np.load(subject.data / "small" / "cifar10-test.npz"))
            pool = {key: stored[key][CIFAR_PARTS["pool"]] for key in ("images", "labels")}
            np.savez(data, class_names=stored["class_names"], **pool)
            novel = np.load(subject.data / "small" / "cifar100-novel.npz")["images"]
            np.savez(ood, images=novel[CIFAR_OOD_PARTS["pool"]])
    else:
        share = POOL_SHARE.get(subject.name, 1)
        data, ood = cache / f"imagenet-pool-{share}.csv", cache / f"ood-pool-{share}.csv"
        if not ood.exists():
            _write_list(data, imagenet_photos(subject.data)[0][: int(share * PHOTO_POOL)])
            _write_list(
                ood, shuffled_photos(subject.data / "photos" / "ood")[: int(share * OOD_PHOTO_POOL)]
            )
    return {**subject.options, "data": data, "ood": [ood]}


def labelled_pool(subject: Subject) -> Arrays:
    return _clean(subject, "pool")


def _write_list(target: Path, paths: Sequence[Path]) -> None:
    with target.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *((p, p.parent.name) for p in paths)])


def held_out_sets(subject: Subject, part: str, cache: Path) -> dict[str, Arrays]:
    """`images` and `labels` (-1 for none) of each set, whether or not they fool the network."""

    def stored(name: str, compute: Callable[[], Arrays]) -> Arrays:
        return cached_arrays(cache / "held-out" / f"{subject.name}-{part}-{name}.npz", compute)

    sets = {"clean": stored("clean", partial(_clean, subject, part))}
    sets["ood"] = stored("ood", partial(_ood, subject, part))
    corrupted = partial(corrupted_copies, sets["clean"], CORRUPTED[subject.name])
    sets["corrupted"] = stored("corrupted", partial(corrupted, get_corruption_names("common")))
    attacks = ["fgsm", "pgd", "bim-a"]
    if subject.name == "resnet20":
        attacks += ["bim-b", "pgd-l2", "deepfool", "targeted-mim"]
        sets["other-corruptions"] = stored(
            "other-corruptions", partial(corrupted, get_corruption_names("validation"))
        )
        digits = np.load(subject.data / "small" / "svhn-test.npz")["images"]
        sets["svhn"] = _unlabelled(digits[:900] if part == "dev" else digits[900:])
    for attack in attacks:
        sets[attack] = stored(attack, partial(_attacked, subject, sets["clean"], attack))
    return sets


def _clean(subject: Subject, part: str) -> Arrays:
    if subject.name == "resnet20":
        stored = np.load(subject.data / "small" / "cifar10-test.npz")
        return {key: stored[key][CIFAR_PARTS[part]] for key in ("images", "labels")}
    paths, labels = imagenet_photos(subject.data)
    pool = slice(int(POOL_SHARE.get(subject.name, 1) * PHOTO_POOL))
    rows = pool if part == "pool" else slice(PHOTO_POOL, None)
    return {"images": subject.read(paths[rows]), "labels": labels[rows]}


def _ood(subject: Subject, part: str) -> Arrays:
    if subject.name == "resnet20":
        novel = np.load(subject.data / "small" / "cifar100-novel.npz")["images"]
        return _unlabelled(novel[CIFAR_OOD_PARTS[part]])
    paths = shuffled_photos(subject.data / "photos" / "ood")
    return _unlabelled(subject.read(paths[OOD_PHOTO_POOL:]))


def _unlabelled(images: np.ndarray) -> Arrays:
    return {"images": images, "labels": np.full(len(images), -1)}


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


def _attacked(subject: Subject, clean: Arrays, attack: str) -> Arrays:
    np.random.seed(0)  # noqa: NPY002 - so does ART
    count, small = ATTACKED[subject.name], subject.name == "resnet20"
    images, labels = clean["images"][: count * 3 // 2], clean["labels"][: count * 3 // 2]
    chosen = np.flatnonzero(predict(subject.model, images) == labels)[:count]
    pixels, labels = to_pixels(images[chosen]).numpy(), labels[chosen].astype(np.int64)
    victim = PyTorchClassifier(
        InBfloat16(subject.model) if subject.name in ROUGH_GRADIENTS else subject.model,
        nn.CrossEntropyLoss(),
        pixels.shape[1:],
        10 if small else 1000,
        clip_values=(0, 1),
        device_type="cpu",
    )
    quiet = {"batch_size": 100 if small else 8, "verbose": False}
    iterate = partial(evasion.ProjectedGradientDescent, victim, max_iter=10, **quiet)
    if attack == "fgsm":
        step = evasion.FastGradientMethod(victim, eps=4 * LEVEL, batch_size=8)
        pixels = step.generate(pixels, labels)
    elif attack == "bim-a":
        step = evasion.FastGradientMethod(victim, eps=LEVEL, batch_size=8)
        still_right = np.arange(len(pixels))
        for _ in range(10):
            if len(still_right):
                moved = step.generate(pixels[still_right], labels[still_right])
                pixels[still_right] = moved
                answers = predict(subject.model, to_images(moved))
                still_right = still_right[answers == labels[still_right]]
    elif attack == "pgd":
        pixels = iterate(eps=4 * LEVEL, eps_step=LEVEL, num_random_init=1).generate(pixels, labels)
    elif attack == "bim-b":
        pixels = iterate(eps=8 * LEVEL, eps_step=LEVEL).generate(pixels, labels)
    elif attack == "pgd-l2":
        pixels = iterate(norm=2, eps=0.5, eps_step=0.1).generate(pixels, labels)
    elif attack == "deepfool":
        pixels = evasion.DeepFool(victim, 10, 0.05, nb_grads=10, **quiet).generate(pixels[:400])
    else:
        momentum = evasion.MomentumIterativeMethod(
            victim, eps=6 * LEVEL, eps_step=LEVEL, max_iter=10, targeted=True, **quiet
        )
        pixels = momentum.generate(pixels, (labels + 3) % 10)
    return {"images": to_images(pixels), "labels": labels[: len(pixels)]}
