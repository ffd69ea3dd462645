"""A whole torch model in one file: a .pt2 from torch.export, or TorchScript."""

import json
import warnings
from pathlib import Path

import torch

from demur.errors import DemurError, first_line
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.ultralytics import with_metadata


def from_program(path: Path) -> SourceModel:
    try:
        program = torch.export.load(path)
    except Exception as error:  # a damaged archive can raise nearly anything
        raise DemurError(
            f"Cannot load {path} ({first_line(error)}). Save it again with torch.export.save."
        ) from error
    names = program.graph_signature.user_inputs
    if len(names) != 1:
        raise DemurError(f"{path} has {len(names)} inputs. demur guards classifiers of one image.")
    nodes = program.graph.nodes
    if any(node.target == torch.ops.aten.batch_norm.default and node.args[5] for node in nodes):
        raise DemurError(f"{path} was exported in training mode. Call model.eval(), then export.")
    shape = next(node for node in nodes if node.name == names[0]).meta["val"].shape
    sizes = [size if isinstance(size, int) else None for size in shape]
    return SourceModel(program.module(), input_shape=sizes)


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
