"""The benchmarked classifiers and their data, loaded through their own libraries, not demur."""

import functools
import runpy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import timm
import transformers
from numpy.typing import NDArray
from onnx2pytorch import ConvertModel
from PIL import Image
from safetensors.torch import load_file
from torchvision import transforms

from benchmarks.support.cache import Arrays
from benchmarks.support.pixels import PixelModel
from benchmarks.support.run import Run
from benchmarks.support.training import NETWORKS

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NAMES = ("resnet20", "signs", "mobilenet-small", "mobilenet-large", "resnet18", "vit")


@dataclass(frozen=True)
class Part:
    """Rows of the labelled and of the out-of-distribution images."""

    labelled: slice
    ood: slice


def _parts(**starts: tuple[int, int]) -> dict[str, Part]:
    ends = [*list(starts.values())[1:], (None, None)]
    return {
        name: Part(*map(slice, starts[name], end)) for name, end in zip(starts, ends, strict=True)
    }


# Each data set is cut once, whatever the seed. demur's defaults were chosen on `dev`.
_CIFAR = _parts(pool=(0, 0), dev=(6000, 1200), test=(7500, 1700))
_SIGNS = _parts(pool=(0, 0), test=(6300, 400))
_BOARDS = _parts(pool=(0, 0), test=(2198, 288))
_PHOTOS = _parts(pool=(0, 0), test=(2200, 450))
_HALF_THE_POOL = _parts(pool=(0, 0), unused=(1100, 225), test=(2200, 450))
_TINY = _parts(pool=(0, 0), test=(300, 40))
_HUB = {
    "mobilenet-small": ("MobileNetV3-Small", "timm:mobilenetv3_small_100.lamb_in1k", 256),
    "mobilenet-large": ("MobileNetV3-Large", "timm:mobilenetv3_large_100.ra_in1k", 256),
    "resnet18": ("ResNet-18", "timm:resnet18.a1_in1k", 235),
    "resnet50": ("ResNet-50", "timm:resnet50.a1_in1k", 235),  # for the papers
    "vit": ("ViT-B/16", "hf:google/vit-base-patch16-224", None),
}


@dataclass(frozen=True)
class Subject:
    title: str
    source: str | Path  # a hub's model, an ONNX file, or a file of factories
    labelled: Path  # an .npz, or a folder of photographs
    ood: Path
    parts: dict[str, Part]
    attacked: int  # how many test images each attack gets
    corrupted: int
    factory: str = ""
    weights: Path | None = None
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    class_list: Path | None = None  # the photographs' WordNet ids, in class order
    svhn: Path | None = None
    more_labelled: tuple[Path, ...] = ()  # their rows follow those of the first file
    more_ood: tuple[Path, ...] = ()
    group: str | None = None
    attack_strength: int = 1
    rough_gradients: bool = False  # for time; what fools it is still judged in float32
    shorter_side: int | None = (
        None  # of a photograph, before its centre is cut; else it is stretched
    )

    @classmethod
    def named(cls, name: str, run: Run) -> "Subject":
        small, photos = run.data / "small", run.data / "photos"
        if name == "resnet20":
            sets = small / "cifar10-test.npz", small / "cifar100-novel.npz"
            weights = run.data / "models" / "cifar10-resnet20.safetensors"
            subject = cls(
                "CIFAR-10 ResNet-20",
                NETWORKS,
                *sets,
                _CIFAR,
                800,
                4500,
                "ResNet20",
                weights,
                svhn=small / "svhn-test.npz",
            )
        elif name == "signs":
            subject = cls(
                "Traffic signs",
                run.data / "models" / "signs-cnn.onnx",
                small / "signs-calibration.npz",
                small / "signs-unknown.npz",
                _SIGNS,
                800,
                4500,
                mean=(0.35,) * 3,
                std=(0.27,) * 3,
                more_labelled=(small / "signs-field.npz", small / "signs-test.npz"),
                more_ood=(small / "signs-unknown-test.npz",),
                group="track",
            )
        elif name == "boards":
            subject = cls(
                "Circuit boards",
                run.data / "models" / "pcb-cnn.onnx",
                small / "pcb-calibration.npz",
                small / "pcb-unknown.npz",
                _BOARDS,
                800,
                4500,
                mean=(0.5,),
                std=(0.25,),
                more_labelled=(small / "pcb-test.npz",),
                more_ood=(small / "pcb-unknown-test.npz",),
                group="board",
            )
        else:
            sets = photos / "imagenet", photos / "ood"
            title, source, side = _HUB[name]
            subject = cls(f"ImageNet {title}", source, *sets, _PHOTOS, 250, 900, shorter_side=side)
            subject = replace(subject, class_list=photos / "imagenet-classes.txt")
            subject = replace(subject, rough_gradients=name == "resnet50")
            if name == "vit":
                fewer: dict[str, Any] = {"parts": _HALF_THE_POOL, "attacked": 80, "corrupted": 600}
                subject = replace(
                    subject, mean=(0.5,) * 3, std=(0.5,) * 3, rough_gradients=True, **fewer
                )
        if not run.tiny:
            return subject
        return replace(
            subject,
            source=NETWORKS,
            factory="tiny",
            weights=run.data / "models" / "tiny.safetensors",
            mean=(0.0,) * 3,
            std=(1.0,) * 3,
            parts=_TINY,
            attacked=40,
            attack_strength=10,  # digits are hard to fool, and every set needs some errors
            corrupted=150,
        )

    @property
    def options(self) -> dict[str, Any]:
        """What `calibrate` is told of the model."""
        if isinstance(self.source, str):
            return {"model": self.source}
        if not self.factory:
            return {"model": self.source, "mean": self.mean, "std": self.std}
        model = f"{self.source}:{self.factory}"
        return {
            "model": model,
            "weights": self.weights,
            "mean": self.mean,
            "std": self.std,
            "classes": self.class_list,
        }

    @functools.cached_property
    def model(self) -> PixelModel:
        hub, _, name = str(self.source).partition(":")
        if self.weights:
            network, state = (
                runpy.run_path(str(self.source))[self.factory](),
                load_file(self.weights),
            )
            network.load_state_dict({key.removeprefix("module."): state[key] for key in state})
        elif isinstance(self.source, Path):
            network = ConvertModel(onnx.load(self.source), experimental=True)
        elif hub == "timm":
            network = timm.create_model(name, pretrained=True)
        else:
            network = transformers.AutoModelForImageClassification.from_pretrained(name)
        return PixelModel(network, self.mean, self.std)

    def photos(self) -> tuple[list[Path], NDArray[np.int64]]:
        """The labelled photographs in a fixed shuffled order, with class indices."""
        assert self.class_list
        wordnet_ids, paths = self.class_list.read_text().split(), shuffled_photos(self.labelled)
        return paths, np.array([wordnet_ids.index(path.parent.name) for path in paths])

    def labelled_images(self, rows: slice) -> Arrays:
        if self.class_list:
            paths, labels = self.photos()
            return {"images": self._read(paths[rows]), "labels": labels[rows]}
        files = self.labelled, *self.more_labelled
        return {key: _joined(files, key)[rows] for key in ("images", "labels")}

    def ood_images(self, rows: slice) -> Arrays:
        if self.class_list:
            return unlabelled(self._read(shuffled_photos(self.ood)[rows]))
        return unlabelled(_joined((self.ood, *self.more_ood), "images")[rows])

    def _read(self, paths: Sequence[Path]) -> np.ndarray:
        """Photographs at the network's size."""
        bicubic = transforms.InterpolationMode.BICUBIC
        steps = {
            "timm": [
                transforms.Resize(self.shorter_side or 224, bicubic),
                transforms.CenterCrop(224),
            ],
            "hf": [transforms.Resize((224, 224))],
        }
        fit = transforms.Compose(steps.get(str(self.source).partition(":")[0], []))
        return np.stack([np.asarray(fit(Image.open(path).convert("RGB"))) for path in paths])


def _joined(files: Sequence[Path], key: str) -> np.ndarray:
    return np.concatenate([np.load(file)[key] for file in files])


def unlabelled(images: np.ndarray) -> Arrays:
    return {"images": images, "labels": np.full(len(images), -1)}


def shuffled_photos(folder: Path) -> list[Path]:
    paths = sorted(folder.resolve().rglob("*.jpg"))
    return [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]
