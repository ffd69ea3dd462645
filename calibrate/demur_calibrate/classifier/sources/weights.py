"""Read a weights file without running any code in it, and load it strictly."""

import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from demur.errors import DemurError

State = dict[str, torch.Tensor]


def read_weights(path: Path) -> State:
    if not path.is_file():
        raise DemurError(f"The weights file {path} does not exist. Check the path.")
    stored: Any
    try:
        if path.suffix.lower() == ".safetensors":
            stored = load_file(path)
        else:
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive can raise nearly anything
        raise DemurError(
            f"{path} is damaged, or holds more than weights, and demur unpickles nothing else. "
            "Save it with torch.save(model.state_dict(), path), or as .safetensors."
        ) from error
    if isinstance(stored, dict):
        wrappers = [stored.get(key) for key in ("state_dict", "model_state_dict", "model")]
        stored = next((inner for inner in wrappers if isinstance(inner, dict)), stored)
    if not isinstance(stored, dict) or not any(map(torch.is_tensor, stored.values())):
        raise DemurError(f"{path} holds no weights, bare or under `state_dict`. Check the file.")
    return stored


def unwrapped(key: str) -> str:
    """Without the prefixes that DataParallel and torch.compile add."""
    return re.sub(r"^(module\.|_orig_mod\.)+", "", key)


def load_weights(network: nn.Module, state: State) -> None:
    own = {unwrapped(key): key for key in network.state_dict()}
    try:
        network.load_state_dict({own.get(unwrapped(key), key): state[key] for key in state})
    except RuntimeError as error:
        problem = " ".join(str(error).split(":", 1)[-1].split())
        raise DemurError(
            f"The weights do not fit the model: {problem[:400]} "
            "Give the architecture that they were trained with."
        ) from error


def output_count(network: nn.Module, state: State) -> int | None:
    """How many classes these weights have, if `network` has their architecture."""
    layers = [n for n, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    sizes = {unwrapped(key): len(state[key]) for key in state if key.endswith(".weight")}
    return sizes.get(f"{layers[-1]}.weight")
