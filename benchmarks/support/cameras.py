"""Classifiers that meet another camera than their training set's, and their guards."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import timm
from PIL import Image
from safetensors.torch import load_file
from scipy import ndimage

from benchmarks.support.cache import Arrays, Cache, code_of, key
from benchmarks.support.guards import HARVESTING
from benchmarks.support.run import Run
from benchmarks.support.subjects import IMAGENET_MEAN, IMAGENET_STD, Subject
from demur_calibrate.pipeline import calibrate
from demur_export.exporting import export

NAMES = ("digits", "blur", "boards")
_PARTS = ("calibration", "test", "unknown", "unknown-test")


@dataclass(frozen=True)
class Camera:
    title: str
    options: dict[str, Any]  # what `calibrate` is told
    data: Arrays
    test: Arrays
    unknown: Arrays | None = None  # strangers that may be given as --ood
    unknown_test: Arrays | None = None

    @classmethod
    def named(cls, name: str, run: Run) -> "Camera":
        def stored(file: str) -> Arrays:
            return dict(np.load(run.data / "small" / f"{file}.npz"))

        if name == "digits" and not run.tiny:
            digits = stored("optdigits")
            options = {"model": run.data / "models" / "mnist-8.onnx", "std": 1 / 255}
            parts = (rows_of(digits, rows) for rows in (slice(800), slice(800, None)))
            return cls("Other handwriting", options, *parts)
        if name == "usps" and not run.tiny:
            options = {"model": run.data / "models" / "mnist-8.onnx", "std": 1 / 255}
            return cls("USPS", options, stored("usps-train"), stored("usps-test"))
        if name == "belgium" and not run.tiny:
            model = run.data / "models" / "signs-cnn.onnx"
            options = {"model": model, "mean": 0.35, "std": 0.27, "group": "pole"}
            return cls("Belgian signs", options, *(stored(f"belgium-{part}") for part in _PARTS))
        if name == "cartoons" and not run.tiny:
            folders = (run.data / "photos" / "cartoons" / part for part in ("pool", "fresh"))
            return cls("Cartoons", _photo_classifier(run.data), *map(_cartoons, folders))
        if name == "boards" and not run.tiny:
            model = run.data / "models" / "pcb-cnn.onnx"
            options = {"model": model, "mean": 0.5, "std": 0.25, "group": "board"}
            return cls("Circuit boards", options, *(stored(f"pcb-{part}") for part in _PARTS))
        subject, photos = Subject.named("resnet20", run), stored("cifar10-test")
        blurred = ndimage.gaussian_filter(photos["images"].astype(np.float32), 0.6, axes=(1, 2))
        photos["images"] = blurred.round().astype(np.uint8)
        parts = (rows_of(photos, subject.parts[part].labelled) for part in ("pool", "test"))
        strangers = [stored("notmnist")] * 2 if name == "boards" else []
        return cls("Blurred CIFAR-10", subject.options, *parts, *strangers)

    def given(self, rows: Any) -> "Camera":
        return replace(self, data=rows_of(self.data, rows))

    def guard(self, cache: Cache, seed: int, **options: Any) -> Path:
        return cache.file(".onnx", _camera_guards, cache, self.data, seed, self.options | options)


def _photo_classifier(data: Path) -> dict[str, Any]:
    """The options for MobileNetV3-Small with a last layer that was fitted on PACS's photographs."""
    network = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True, num_classes=7)
    head = load_file(data / "models" / "pacs-photo-head.safetensors")
    network.get_submodule("classifier").load_state_dict(
        {name.removeprefix("classifier."): tensor for name, tensor in head.items()}
    )
    form = {"size": 128, "resize": "stretch", "mean": IMAGENET_MEAN, "std": IMAGENET_STD}
    return {"model": network.eval(), **form}


def _cartoons(folder: Path) -> Arrays:
    """The files' numbers are a shuffled order."""
    files = sorted(folder.glob("*/*"), key=lambda file: file.name)
    names, labels = np.unique([file.parent.name for file in files], return_inverse=True)
    images = np.stack([np.asarray(Image.open(file).convert("RGB")) for file in files])
    return {"images": images, "labels": labels, "class_names": names}


def rows_of(arrays: Arrays, rows: Any) -> Arrays:
    return {name: v if name == "class_names" else v[rows] for name, v in arrays.items()}


def _camera_guards(
    path: Path, cache: Cache, data: Arrays, seed: int, options: dict[str, Any]
) -> None:
    """Those of one set and seed share a calibration folder, and so its harvest."""
    harvest = key(data, seed, options["model"], options.get("refit"), code_of(*HARVESTING))
    with tempfile.TemporaryDirectory() as scratch:
        files = {"data": data} | {name: options[name] for name in options.keys() & {"ood"}}
        for name, arrays in files.items():
            np.savez(Path(scratch, name), allow_pickle=False, **arrays)
        arguments: dict[str, Any] = options | {n: Path(scratch, f"{n}.npz") for n in files}
        folder = cache.folder / "calibrations" / harvest
        export(
            calibrate(output=folder, seed=seed, thumbnails=False, progress=False, **arguments), path
        )
