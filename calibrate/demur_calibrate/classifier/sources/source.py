"""What a model source gives: the network, and whatever it knows about its images and classes."""

from dataclasses import dataclass, field

import onnx
from torch import nn

from demur.images.preparing import Resize
from demur_calibrate.classifier.own_preparation import OwnPreprocessing


@dataclass(frozen=True)
class SourceModel:
    network: nn.Module | onnx.ModelProto
    preprocessing: OwnPreprocessing | None = None
    classes: list[str] | None = None
    aliases: dict[str, int] = field(default_factory=dict)
    # The input that a saved graph declares, batch first; None where a size is free.
    input_shape: list[int | None] | None = None
    size: tuple[int, int] | None = None  # that it was trained at, where the graph takes any
    resize: Resize = "crop"  # where it has no preprocessing to show it
