"""Guards calibrated on a subject's pool, and on nothing else."""

import csv
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from benchmarks.support.cache import Cache, code_of, key
from benchmarks.support.subjects import Subject, shuffled_photos
from demur_calibrate.pipeline import calibrate
from demur_export.exporting import export

# The code that decides a calibration's activations. demur itself goes only by its version.
HARVESTING = [
    f"demur_calibrate.{name}"
    for name in ("activations.harvest", "classifier.gradients", "families.plan")
]
# Plain softmax confidence, as anyone has it for free.
SOFTMAX: dict[str, Any] = {
    "detector": "msp",
    "skip": ["corrupted", "ood", "adversarial", "camera-changes", "dead-frames"],
}


def guard_for(subject: Subject, cache: Cache, seed: int = 0, **options: Any) -> Path:
    if options.get("precision") == "fp32":
        del options["precision"]
    return cache.file(".onnx", write_guard, cache, subject, subject.model, seed, options)


def write_guard(
    path: Path, cache: Cache, subject: Subject, model: nn.Module, seed: int, options: dict[str, Any]
) -> None:
    """Those of one graph and seed share a calibration folder, and so its harvest."""
    graph = options.get("precision"), options.get("looks")
    harvest = key(subject, model, seed, graph, code_of(*HARVESTING))
    folder = cache.folder / "calibrations" / harvest
    with tempfile.TemporaryDirectory() as scratch:
        arguments = subject.options | pool_options(subject, Path(scratch)) | options
        export(calibrate(output=folder, seed=seed, thumbnails=False, **arguments), path)


def pool_options(subject: Subject, folder: Path) -> dict[str, Any]:
    rows, suffix = subject.parts["pool"], ".csv" if subject.class_list else ".npz"
    data, ood = folder / f"pool{suffix}", folder / f"ood{suffix}"
    if subject.class_list:
        _write_list(data, subject.photos()[0][rows.labelled])
        _write_list(ood, shuffled_photos(subject.ood)[rows.ood])
    else:
        pool = subject.labelled_images(rows.labelled)
        stored = np.load(subject.labelled)
        pool["class_names"] = stored["class_names"]
        if subject.group:
            pool[subject.group] = stored[subject.group][rows.labelled]
        np.savez(data, allow_pickle=False, **pool)
        np.savez(ood, images=subject.ood_images(rows.ood)["images"])
    return {"data": data, "ood": [ood], "group": subject.group}


def _write_list(target: Path, paths: Sequence[Path]) -> None:
    with target.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "label"), *((p, p.parent.name) for p in paths)])
