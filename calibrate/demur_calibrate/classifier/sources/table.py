"""From the MODEL argument to a network. A new source is one function and one row of a table."""

import copy
import importlib
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import external_data_helper
from torch import nn

from demur.errors import DemurError, first_line
from demur.format.guard_file import CARD_KEY
from demur.limits import MAX_MODEL_BYTES
from demur_calibrate.classifier.normalising import declared_shape, image_input
from demur_calibrate.classifier.sources import hugging_face as hubs
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.weights import State, load_weights, read_weights

ModelLike = str | os.PathLike[str] | nn.Module


def load_model(model: ModelLike, weights: Path | None) -> SourceModel:
    """A network in eval mode on the CPU. A caller's own module is copied, never changed."""
    state = None if weights is None else read_weights(weights)
    if isinstance(model, nn.Module):
        return _from_module(copy.deepcopy(model), state)
    name = os.fspath(model)
    scheme, _, rest = name.partition(":")
    if scheme in _HUBS:
        try:
            source = _HUBS[scheme](rest, state)
        except DemurError:
            raise
        except Exception as error:  # each hub client has errors of its own
            raise DemurError(
                f"Cannot load {name} ({first_line(error)}). Check the name and the connection, "
                "or give local --weights."
            ) from error
        assert isinstance(source.network, nn.Module)
        source.network.eval().float()
        return source
    if reader := _FILES.get(Path(name).suffix.lower()):
        if not Path(name).is_file():
            raise DemurError(f"The model file {name} does not exist. Check the path.")
        if state is not None:
            raise DemurError(f"{name} holds its own weights. Leave --weights out.")
        return reader(Path(name))
    if name.rpartition(":")[0] and name.rpartition(":")[2].isidentifier():
        return _from_module(_call_factory(name), state)
    raise DemurError(
        f"{name!r} does not name a model. Give timm:NAME, torchvision:NAME, hf:NAME, a .onnx or "
        ".pt2 file, or file.py:factory; a file of weights goes after --weights."
    )


def _from_module(network: nn.Module, state: State | None) -> SourceModel:
    network = getattr(network, "_orig_mod", network)
    if isinstance(network, nn.DataParallel):
        network = network.module
    if state is not None:
        load_weights(network, state)
    return SourceModel(network.cpu().float().eval())


def _call_factory(name: str) -> nn.Module:
    location, _, factory = name.rpartition(":")
    from_file = location.endswith(".py")
    folder = str(Path(location).resolve().parent if from_file else Path.cwd())
    sys.path.insert(0, folder)  # as `python file.py` would, so that it finds its neighbours
    try:
        names = runpy.run_path(location) if from_file else vars(importlib.import_module(location))
        if factory not in names:
            raise DemurError(f"{location} defines no {factory}. Check the name after the colon.")
        network = names[factory]()
    except DemurError:
        raise
    except Exception as error:  # anything that the user's code can raise
        raise DemurError(
            f"{name} failed with {type(error).__name__}: {first_line(error)}. "
            "It must be a function or class that builds the model with no arguments."
        ) from error
    finally:
        sys.path.remove(folder)
    if not isinstance(network, nn.Module):
        raise DemurError(f"{name} returned a {type(network).__name__}. Return a torch.nn.Module.")
    return network


def _from_program(path: Path) -> SourceModel:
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


def _from_onnx(path: Path) -> SourceModel:
    try:
        model = onnx.load(path, load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise DemurError(f"{path} is truncated, or not an ONNX file. Copy or export it again.")
    if any(entry.key == CARD_KEY for entry in model.metadata_props):
        raise DemurError(f"{path} is already a guard. Give the classifier that it was made from.")
    outside = filter(external_data_helper.uses_external_data, model.graph.initializer)
    files = {path.parent / external_data_helper.ExternalDataInfo(t).location for t in outside}
    if missing := sorted(file for file in files if not file.is_file()):
        raise DemurError(
            f"{path} keeps its weights in {missing[0]}, which is missing. Copy it too."
        )
    if sum(file.stat().st_size for file in (path, *files)) > MAX_MODEL_BYTES:
        raise DemurError(f"{path} is over 2 GiB, more than one file can hold. Use a smaller model.")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise DemurError(
            f"Cannot read the weights of {path} ({first_line(error)}). Copy them beside it again."
        ) from error
    return SourceModel(model, input_shape=declared_shape(image_input(model.graph)))


_HUBS: dict[str, Callable[[str, State | None], SourceModel]] = {
    "timm": hubs.from_timm,
    "torchvision": hubs.from_torchvision,
    "hf": hubs.from_hugging_face,
}
_FILES: dict[str, Callable[[Path], SourceModel]] = {".onnx": _from_onnx, ".pt2": _from_program}
