"""The card: a guard's metadata, as versioned JSON. docs/file-format.md describes each field."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from demur.errors import DemurError
from demur.images.preparing import Pixels, Preparation
from demur.limits import MAX_CARD_BYTES, MAX_CLASSES

FORMAT = 1
KINDS = ("misclassified", "ood", "corrupted", "adversarial")
Precision = Literal["fp32", "fp16", "int8", "int8-tensorrt"]
Layout = Literal["nchw", "nhwc"]


@dataclass(frozen=True)
class TensorInput:
    """The classifier's own input: (pixels / 255 - mean) / std, in this layout and shape."""

    layout: Layout
    shape: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def from_pixels(self, batch: Pixels) -> NDArray[np.float32]:
        scale, shift = self.scale_and_shift()
        tensor = batch.astype(np.float32) * scale + shift
        if self.layout == "nchw":
            tensor = tensor.transpose(0, 3, 1, 2)
        return np.ascontiguousarray(tensor.reshape(-1, *self.shape))

    def scale_and_shift(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        mean, std = np.array(self.mean), np.array(self.std)
        return (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)


@dataclass(frozen=True)
class OperatingPoint:
    false_reject: float
    threshold: float
    # Measured on the test part: the share of good images, and of each kind of error, rejected.
    rejected: dict[str, float]


@dataclass(frozen=True)
class SelfTestVector:
    seed: int
    index: int
    confidence: float
    score: float
    score_tolerance: float
    confidence_tolerance: float


@dataclass(frozen=True)
class Card:
    format: int
    demur_version: str
    classes: tuple[str, ...]
    class_aliases: dict[str, int]
    preparation: Preparation
    input: Literal["uint8", "float"]
    tensor: TensorInput
    one_at_a_time: bool
    opset: int
    precision: Precision
    detector: str
    kinds: tuple[str, ...]
    provider: str
    false_reject: float
    confidence: float
    threshold: float
    operating_points: tuple[OperatingPoint, ...]
    figures: dict[str, Any]
    notes: tuple[str, ...]
    self_test: tuple[SelfTestVector, ...]
    fingerprints: bytes

    def __post_init__(self) -> None:
        if not 2 <= len(self.classes) <= MAX_CLASSES:
            raise ValueError(f"it must name 2 to {MAX_CLASSES:,} classes")
        if not all(0 <= index < len(self.classes) for index in self.class_aliases.values()):
            raise ValueError("a class alias points outside the classes")
        if not (math.isfinite(self.threshold) and 0 < self.false_reject < 1):
            raise ValueError("its threshold or false-reject rate is out of range")
        if len({vector.seed for vector in self.self_test}) < 2:
            raise ValueError("its self-test needs two different inputs")
        if not self.operating_points or not self.kinds:
            raise ValueError("it lists no operating points or no kinds")

    def operating_point(self, false_reject: float) -> OperatingPoint:
        """The listed point that rejects most while keeping this rate."""
        keeping = [point for point in self.operating_points if point.false_reject <= false_reject]
        if not keeping or not false_reject < 1:
            rates = ", ".join(f"{point.false_reject:g}" for point in self.operating_points)
            raise DemurError(
                f"This guard cannot promise a false-reject rate of {false_reject:g}. "
                f"It offers {rates}; a lower rate needs a calibration on more images."
            )
        return max(keeping, key=lambda point: point.false_reject)

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()


@dataclass
class _Versioned:
    format: int


def parse_card(text: bytes | str) -> Card:
    if len(text) > MAX_CARD_BYTES:
        raise DemurError(
            f"The guard's card is over {MAX_CARD_BYTES // 2**20} MiB. Export the guard again."
        )
    try:
        version = msgspec.json.decode(text, type=_Versioned).format
        if version > FORMAT:
            raise DemurError(
                f"The guard has format {version}, but this demur reads formats up to {FORMAT}. "
                "Upgrade demur."
            )
        return msgspec.json.decode(text, type=Card)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise DemurError(f"The guard's card is damaged: {error}. Export it again.") from error
