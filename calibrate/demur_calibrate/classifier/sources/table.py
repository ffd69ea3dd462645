"""From the MODEL argument to a network. A new source is one function and one row of a table."""

import copy
import os
from collections.abc import Callable
from pathlib import Path

from torch import nn

from demur.errors import DemurError, first_line
from demur.limits import MAX_MODEL_BYTES
from demur_calibrate.classifier.sources.from_hugging_face import from_hugging_face
from demur_calibrate.classifier.sources.from_module import call_factory, from_module
from demur_calibrate.classifier.sources.from_onnx import from_onnx
from demur_calibrate.classifier.sources.from_saved_torch import from_program, from_script
from demur_calibrate.classifier.sources.from_timm import from_timm
from demur_calibrate.classifier.sources.from_torchvision import from_torchvision
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.weights import Checkpoint, read_checkpoint

ModelLike = str | os.PathLike[str] | nn.Module


def load_model(model: ModelLike, weights: Path | None) -> SourceModel:
    """A network in eval mode on the CPU. A caller's own module is copied, never changed."""
    checkpoint = None if weights is None else read_checkpoint(weights)
    if isinstance(model, nn.Module):
        return from_module(copy.deepcopy(model), checkpoint)
    name = os.fspath(model)
    scheme, _, rest = name.partition(":")
    if scheme in _HUBS:
        try:
            source = _HUBS[scheme](rest, checkpoint)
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
        if Path(name).stat().st_size > MAX_MODEL_BYTES:
            raise DemurError(
                f"{name} is over 2 GiB, more than a guard can hold. Use a smaller one."
            )
        if checkpoint:
            raise DemurError(f"{name} holds its own weights. Leave --weights out.")
        return reader(Path(name))
    if name.rpartition(":")[0] and name.rpartition(":")[2].isidentifier():
        return from_module(call_factory(name), checkpoint)
    raise DemurError(
        f"{name!r} does not name a model. Give timm:NAME, torchvision:NAME, hf:NAME, a .onnx, "
        ".pt2 or TorchScript file, or file.py:factory; a file of weights goes after --weights."
    )


_HUBS: dict[str, Callable[[str, Checkpoint | None], SourceModel]] = {
    "timm": from_timm,
    "torchvision": from_torchvision,
    "hf": from_hugging_face,
}
_FILES: dict[str, Callable[[Path], SourceModel]] = {
    ".onnx": from_onnx,
    ".pt2": from_program,
    **dict.fromkeys((".pt", ".pth", ".jit", ".torchscript", ".ts"), from_script),
}
