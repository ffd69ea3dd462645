"""Where calibration runs: torch makes the attacks, ONNX Runtime harvests."""

import warnings

import onnx
import torch

from demur.engine import providers
from demur.errors import DemurError
from demur_calibrate.graph.running import Session


def torch_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index or "0").isdecimal()):
        raise DemurError(f"--device cannot be {name!r}. Choose from: auto, cpu, cuda, cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise DemurError(f"torch sees no device {name}. Check the driver, or use --device cpu.")
    return torch.device(name)


def harvesting_session(model: onnx.ModelProto, batch: int, device: torch.device) -> Session:
    """On the same GPU as the attacks, where ONNX Runtime can use it."""
    if device.type == "cuda":
        try:
            return Session(model, batch, providers.candidates("cuda")[0], device.index or 0)
        except DemurError as error:
            warnings.warn(
                f"Attacks use the GPU, but harvesting uses the CPU. {error}", stacklevel=2
            )
    return Session(model, batch)
