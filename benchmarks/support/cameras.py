"""Classifiers that meet another camera than their training set's, and their guards."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from benchmarks.support.cache import Arrays, Cache, code_of, key
from benchmarks.support.guards import HARVESTING
from benchmarks.support.run import Run
from benchmarks.support.subjects import Subject
from demur_calibrate.pipeline import calibrate
from demur_export.exporting import export

NAMES = ("digits", "blur", "boards")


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
        if name == "boards" and not run.tiny:
            model = run.data / "models" / "pcb-cnn.onnx"
            options = {"model": model, "mean": 0.5, "std": 0.25, "group": "board"}
            files = (f"pcb-{part}" for part in ("calibration", "test", "unknown", "unknown-test"))
            return cls("Circuit boards", options, *map(stored, files))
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
