"""Read a weights file or a training checkpoint without running any code in it; load it strictly."""

import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from demur.errors import DemurError

State = dict[str, torch.Tensor]
_WRAPPERS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "weights")
_USUAL_OBJECTS = [
    "argparse.Namespace",
    "numpy.dtype",
    *(f"numpy.{core}.multiarray.scalar" for core in ("core", "_core")),
]


class _Ignored:
    """Stands in for an object of a checkpoint, whose own class is never imported or called."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


class _IgnoredMapping:
    """torch fills only plain dictionaries."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


class _IgnoredList:
    def __new__(cls, *_: object) -> Any:
        return []


def _stand_in(name: str) -> type:
    if name.lower().endswith("dict"):
        return _IgnoredMapping
    return _IgnoredList if name.lower().endswith(("deque", "list")) else _Ignored


def read_weights(path: Path) -> State:
    if not path.is_file():
        raise DemurError(f"The weights file {path} does not exist. Check the path.")
    refusal = DemurError(
        f"{path} is damaged, or holds its weights inside an object, and demur unpickles nothing "
        "else. Save it with torch.save(model.state_dict(), path), or as .safetensors."
    )
    try:
        stored = load_file(path) if path.suffix.lower() == ".safetensors" else _load_tensors(path)
    except Exception as error:  # a damaged archive can raise nearly anything
        raise refusal from error
    if not isinstance(stored, dict):
        raise refusal
    inner = {key: value for key, value in stored.items() if _is_state(value)}
    if found := [key for key in _WRAPPERS if key in inner] or list(inner)[: len(inner) == 1]:
        return dict(inner[found[0]])
    if inner:
        raise DemurError(
            f"{path} holds several sets of weights: {', '.join(map(str, inner))}. "
            "Save the one to use."
        )
    if not _is_state(stored):
        raise (
            refusal
            if any(isinstance(v, _Ignored) for v in stored.values())
            else DemurError(f"{path} holds no weights, bare or under `state_dict`. Check the file.")
        )
    return stored


def _load_tensors(path: Path) -> Any:
    serialization = torch.serialization
    is_archive = zipfile.is_zipfile(path)  # older files cannot be listed
    names = serialization.get_unsafe_globals_in_checkpoint(path) if is_archive else _USUAL_OBJECTS
    stand_ins = [(_stand_in(name), name) for name in names]
    with serialization.safe_globals(list(stand_ins)):
        return torch.load(path, map_location="cpu", weights_only=True)


def _is_state(value: object) -> bool:
    return isinstance(value, dict) and any(
        isinstance(key, str) and torch.is_tensor(tensor) and tensor.ndim > 1
        for key, tensor in value.items()
    )


def _unwrapped(key: str) -> str:
    """Without what DataParallel and torch.compile add."""
    return re.sub(r"^(module\.)+", "", key.replace("_orig_mod.", ""))


def own_part(network: nn.Module, state: State) -> State:
    """A training wrapper, such as Lightning's, holds the network under a name of its own."""
    state = {_unwrapped(key): value for key, value in state.items()}
    own = [*map(_unwrapped, network.state_dict())]
    if not own or own[0] in state:
        return state
    prefixes = [key.removesuffix(own[0]) for key in state if key.endswith(f".{own[0]}")]
    counts = {prefix: sum(prefix + key in state for key in own) for prefix in prefixes}
    best = [prefix for prefix in counts if counts[prefix] == max(counts.values())]
    if len(best) > 1:
        raise DemurError(
            f"The weights hold the network several times, under {' and '.join(best)} "
            "Save the state_dict of the one to use."
        )
    prefix = best[0] if best else ""
    layers = [key for key in state if key.endswith("weight") and state[key].ndim > 1]
    if outside := [key for key in layers if not key.startswith(prefix)]:
        raise DemurError(
            f"The weights have layers beside the model's {prefix} such as {outside[0]}. Give the "
            "whole architecture as file.py:factory, or save the state_dict of the part to use."
        )
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


def load_weights(network: nn.Module, state: State) -> None:
    own, state = {_unwrapped(key): key for key in network.state_dict()}, own_part(network, state)
    try:
        network.load_state_dict({own.get(key, key): value for key, value in state.items()})
    except RuntimeError as error:
        problem = " ".join(str(error).split(":", 1)[-1].split())
        raise DemurError(
            f"The weights do not fit the model: {problem[:400]} "
            "Give the architecture that they were trained with, as file.py:factory if need be."
        ) from error
