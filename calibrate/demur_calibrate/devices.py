"""Where calibration runs: torch makes the attacks, ONNX Runtime harvests."""

import warnings

import onnx
import torch

from demur.engine import providers
from demur.errors import DemurError, first_line
from demur.format.card import Precision
from demur.format.guard_file import INPUT
from demur.images.preparing import Pixels
from demur_calibrate.graph.running import Session


def torch_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index or "0").isdecimal()):
        raise DemurError(f"--device cannot be {name!r}. Choose from: auto, cpu, cuda, cuda:N.")
    # The count can come from the driver alone, where torch itself cannot use a GPU.
    usable = torch.cuda.device_count() if kind == "cuda" and torch.cuda.is_available() else 0
    if kind == "cuda" and int(index or 0) >= usable:
        raise DemurError(
            f"torch cannot use {name}. Check its build and the driver, or use --device cpu."
        )
    return torch.device(name)


def harvesting_session(
    model: onnx.ModelProto, batch: int, precision: Precision, example: Pixels, device: torch.device
) -> tuple[Session, list[str]]:
    """On the same GPU as the attacks, where ONNX Runtime can use it; else with a note."""
    notes = []
    if device.type == "cuda":
        try:
            [cuda] = providers.candidates("cuda")
            session = Session(model, batch, cuda, device.index or 0, precision)
            session({INPUT: example})  # cuDNN is loaded only by the first convolution
            return session, []
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            notes.append("Attacks use the GPU, but harvesting uses the CPU.")
            warnings.warn(f"{notes[0]} {first_line(error)}.", stacklevel=2)
    return Session(model, batch), notes
