"""A TorchScript file, traced or scripted."""

import json
import warnings
from pathlib import Path

import torch

from demur.errors import DemurError, first_line
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.ultralytics import with_metadata


def from_script(path: Path) -> SourceModel:
    extra = {"config.txt": b""}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that TorchScript is deprecated
            network = torch.jit.load(path, map_location="cpu", _extra_files=extra)
    except (RuntimeError, ValueError) as error:
        raise DemurError(
            f"{path} is not TorchScript ({first_line(error)}). A file of weights goes after "
            "--weights, with its architecture as MODEL: timm:NAME, torchvision:NAME or "
            "file.py:factory."
        ) from error
    metadata = json.loads(extra["config.txt"]) if b'"imgsz"' in extra["config.txt"] else {}
    return with_metadata(SourceModel(network.float().eval()), metadata, path)
