"""What a model source gives: the network, and whatever it knows about its images and classes."""

from dataclasses import dataclass, field

import onnx
from torch import nn

from demur.images.preparing import Preparation


@dataclass(frozen=True)
class SourceModel:
    network: nn.Module | onnx.ModelProto
    preparation: Preparation | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    classes: list[str] | None = None
    aliases: dict[str, int] = field(default_factory=dict)
    # The input that a saved graph declares, batch first; None where a size is free.
    input_shape: list[int | None] | None = None
