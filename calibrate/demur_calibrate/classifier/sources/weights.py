"""Read a weights file or a training checkpoint without running any code in it; load it strictly."""

import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from demur.errors import DemurError

State = dict[str, torch.Tensor]
_WRAPPERS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "weights")
# Averaged over training. timm loads these first, and they chose the best epoch.
_AVERAGED = ("state_dict_ema", "model_ema")
_SETTINGS = ("hyper_parameters", "hparams", "config", "cfg", "args")
# Of settings that change what a network computes or is shown, though every weight fits.
_SHAPING = re.compile(
    r"(^|[_.])(gp|pool|pooling|mean|std|(img|image|input|crop)_size|crop_pct|interpolation|bn_eps|"
    r"act_layer|activation|model_kwargs)$"
)
_ONLY_FOR_TRAINING = re.compile(r"loss|criteri|metric|(^|[._])(acc|accuracy|f1)([._]|$)", re.I)
_USUAL_OBJECTS = [
    "argparse.Namespace",
    "numpy.dtype",
    *(f"numpy.{core}.multiarray.scalar" for core in ("core", "_core")),
]


class _Ignored:
    """Stands in for an object of a checkpoint, whose own class is never imported or called."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, fields: object) -> None:
        self.fields = fields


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


@dataclass(frozen=True)
class Checkpoint:
    state: State
    settings: dict[str, Any]  # of the run that trained it, where it saved them
    architecture: str | None = None  # only timm's training script saves this beside its settings

    def name_settings(self, used: Collection[str] = ()) -> None:
        """Warn of those that may matter, and that demur does not apply."""
        unused = [
            f"{key}={value!r}"
            for key, value in self.settings.items()
            if value and key not in used and _SHAPING.search(key) and not key.startswith("train_")
        ]
        if unused:
            warnings.warn(
                f"The checkpoint was trained with {', '.join(unused)}, which demur does not apply. "
                "Check that MODEL, --size, --mean and --std agree with that.",
                stacklevel=2,
            )


def read_checkpoint(path: Path) -> Checkpoint:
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
    inner: dict[str, Any] = {key: value for key, value in stored.items() if _is_state(value)}
    plain = [key for key in _WRAPPERS if key in inner]
    needed = {*map(_unwrapped, inner[plain[0]])} if plain else set()
    # Some training scripts average only a part, or wrap it in a way of their own.
    known = [key for key in _AVERAGED if key in inner and needed <= {*map(_unwrapped, inner[key])}]
    known += plain
    if found := known or list(inner)[: len(inner) == 1]:
        nested = [
            key
            for key, value in stored.items()
            if isinstance(value, dict) and any(map(_is_state, value.values()))
            if not re.search("optim", str(key))
        ]
        if others := ", ".join(str(key) for key in (*inner, *nested) if key != found[0]):
            warnings.warn(
                f"{path.name} holds several sets of weights. Those in {found[0]} are used, and not "
                f"{others}. To use another, save it alone.",
                stacklevel=2,
            )
        state = {key: value for key, value in inner[found[0]].items() if key != "n_averaged"}
        architecture = str(stored["arch"]) if {"arch", "args"} <= stored.keys() else None
        return Checkpoint(state, _settings(stored), architecture)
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
    return Checkpoint(stored, {})


def _settings(stored: dict[str, Any]) -> dict[str, Any]:
    saved = [getattr(stored[key], "fields", stored[key]) for key in _SETTINGS if key in stored]
    settings = {str(key): one[key] for one in saved if isinstance(one, dict) for key in one}
    parts = {name: one for name, one in settings.items() if not _SHAPING.search(name)}
    return settings | {
        f"{name}.{key}": one[key]
        for name, one in parts.items()
        if isinstance(one, dict)
        for key in one
    }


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
    outside = [key for key in state if not key.startswith(prefix)]
    outside = [
        key for key in outside if _is_matrix(key, state) or not _ONLY_FOR_TRAINING.search(key)
    ]
    if layers := [
        k for k in outside if _is_matrix(k, state) or k.endswith(("bias", "running_mean"))
    ]:
        raise DemurError(
            f"The weights have layers beside the model's {prefix} such as {layers[0]}. Give the "
            "whole architecture as file.py:factory, or save the state_dict of the part to use."
        )
    if outside:
        warnings.warn(
            f"Beside the model's {prefix} the weights hold {', '.join(outside[:8])}, which were "
            "left out. If they scale the image, give --mean and --std to match; if they do more, "
            "give the whole architecture as file.py:factory.",
            stacklevel=2,
        )
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


def _is_matrix(key: str, state: State) -> bool:
    """A layer's, even inside a loss, where it may be the real head. A row may be class weights."""
    return key.endswith("weight") and state[key].ndim > 1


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
