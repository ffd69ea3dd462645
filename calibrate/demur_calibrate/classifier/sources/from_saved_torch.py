"""A whole torch model in one file: a .pt2 from torch.export, or TorchScript."""

import json
import warnings
from pathlib import Path
from typing import Any

import torch
from torch.export.passes import move_to_device_pass
from torch.jit._serialization import load as load_script  # torch 2.16 has no `torch.jit.load`

from demur.errors import DemurError, first_line
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.ultralytics import with_metadata


def from_program(path: Path) -> SourceModel:
    try:
        program = torch.export.load(path)
    except Exception as error:  # a damaged archive can raise nearly anything
        raise DemurError(
            f"Cannot load {path} ({first_line(error)}). Save it again with torch.export.save. One "
            "that was exported on a GPU opens only beside one, so export it from the CPU."
        ) from error
    names = program.graph_signature.user_inputs
    if len(names) != 1:
        raise DemurError(f"{path} has {len(names)} inputs. demur guards classifiers of one image.")
    nodes = program.graph.nodes
    if any(node.target == torch.ops.aten.batch_norm.default and node.args[5] for node in nodes):
        raise DemurError(f"{path} was exported in training mode. Call model.eval(), then export.")
    shape = next(node for node in nodes if node.name == names[0]).meta["val"].shape
    sizes = [size if isinstance(size, int) else None for size in shape]
    module = move_to_device_pass(program, "cpu").module()
    return SourceModel(_following_its_input(module), input_shape=sizes)


def _following_its_input(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """An export names the device of each tensor that it makes, which `to` would not change."""
    graph = module.graph
    [image] = graph.find_nodes(op="placeholder")
    with graph.inserting_after(image):
        device = graph.call_function(getattr, (image, "device"))

    def followed(value: Any) -> Any:
        return device if isinstance(value, str) and value == "cpu" else value

    for node in graph.nodes:
        node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), followed)
    module.recompile()
    return module


def from_script(path: Path) -> SourceModel:
    extra = {"config.txt": b""}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that TorchScript is deprecated
            network = load_script(path, map_location="cpu", _extra_files=extra)
    except (RuntimeError, ValueError) as error:
        raise DemurError(
            f"{path} does not open as TorchScript. A file of weights goes after --weights, with "
            "its architecture as MODEL: timm:NAME, torchvision:NAME or file.py:factory. If it is "
            f"TorchScript, torch's reason was: {first_line(error).partition('. ')[0]}."
        ) from error
    metadata = json.loads(extra["config.txt"]) if b'"imgsz"' in extra["config.txt"] else {}
    return with_metadata(SourceModel(network.float().eval()), metadata, path)
