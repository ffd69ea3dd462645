"""The card: a guard's metadata, as versioned JSON. docs/file-format.md describes each field."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from demur.errors import DemurError
from demur.images.preparing import Pixels, Preparation
from demur.limits import MAX_CARD_BYTES, MAX_CLASSES
from demur.promises.figures import Figures, Interval, frozen
from demur.promises.promise import Mask, Promise

FORMAT = 5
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
    bgr: bool = False  # then `mean` and `std` are in that order too

    def from_pixels(self, batch: Pixels) -> NDArray[np.float32]:
        scale, shift = self.scale_and_shift()
        tensor = (batch[..., ::-1] if self.bgr else batch).astype(np.float32) * scale + shift
        if self.layout == "nchw":
            tensor = tensor.transpose(0, 3, 1, 2)
        return np.ascontiguousarray(tensor.reshape(-1, *self.shape))

    def scale_and_shift(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        mean, std = np.array(self.mean), np.array(self.std)
        return (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)


def _stored_promise(false_reject: float | None, max_error: float | None) -> Promise:
    with contextlib.suppress(DemurError):
        if promise := Promise.asked(false_reject, max_error):
            return promise
    raise ValueError("it must make one promise, at a rate between 0 and 1")


@dataclass(frozen=True)
class OperatingPoint:
    false_reject: float | None
    threshold: float
    # Held out: the share of good images, and of each kind of error, rejected.
    rejected: dict[str, float]
    max_error: float | None = None
    # From format 5 on: the share of the clean images that is accepted, and of those that is wrong.
    accepted: float | None = None
    error: float | None = None

    @classmethod
    def measured(
        cls, promise: Promise, threshold: float, shares: dict[str, float], wrong: Mask, passed: Mask
    ) -> "OperatingPoint":
        """`wrong` and `passed` are of each clean image."""
        error = float(wrong[passed].mean()) if passed.any() else None
        outcome = {"accepted": float(passed.mean()), "error": error}
        return cls(threshold=threshold, rejected=shares, **promise.as_fields, **outcome)

    def __post_init__(self) -> None:
        _stored_promise(self.false_reject, self.max_error)

    @property
    def promise(self) -> Promise:
        return _stored_promise(self.false_reject, self.max_error)


@dataclass(frozen=True)
class SelfTestVector:
    seed: int
    index: int
    confidence: float
    score: float
    score_tolerance: float
    confidence_tolerance: float


@dataclass(frozen=True)
class Baseline:
    """The calibration's clean images, as the monitor needs them. field/baseline.py explains it."""

    edges: tuple[float, ...]
    class_levels: tuple[float, ...]
    steepness: float
    rejected: float

    def __post_init__(self) -> None:
        if not (self.edges and 0 < self.steepness < 2):
            raise ValueError("its baseline is out of range")


@dataclass(frozen=True)
class RefitGain:
    """The share of held-out images that the classifier gets right, and the learnt answer."""

    own: float
    refitted: float


@dataclass(frozen=True)
class Provenance:
    """What `calibrate` was given. A file or folder has only its own name here."""

    model: str
    data: str
    options: str


@dataclass(frozen=True)
class Origin:
    """The guard as it was calibrated, which every retuning is compared with."""

    threshold: float
    class_offsets: tuple[float, ...]
    operating_points: tuple[OperatingPoint, ...]
    false_reject: Interval | None
    accuracy: Interval | None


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
    false_reject: float | None
    confidence: float
    threshold: float
    operating_points: tuple[OperatingPoint, ...]
    if TYPE_CHECKING:
        figures: Figures
    else:  # read as they were stored, whichever release wrote them
        figures: dict[str, Any]
    notes: tuple[str, ...]
    self_test: tuple[SelfTestVector, ...]
    fingerprints: bytes
    # From format 2 on:
    max_error: float | None = None
    class_offsets: tuple[float, ...] = ()  # what the graph takes off the score, by answer
    pooled_classes: tuple[str, ...] = ()
    view: str | None = None  # that the graph takes a second look at
    # From format 3 on:
    baseline: Baseline | None = None
    retuned_on: bytes = b""  # fingerprints of the images that set the threshold again
    # From format 4 on:
    refit: Literal["confidence", "answer"] | None = None  # what a refitted last layer gives
    refit_gain: RefitGain | None = None
    per_class: bool | None = None  # before that, whether it has offsets
    max_escape: dict[str, float] = field(default_factory=dict)
    grouped: bool | None = None  # whether most of the calibration's images shared a group
    origin: Origin | None = None  # once it has been retuned
    skipped: tuple[str, ...] = ()  # kinds of error that were not to be made
    # From format 5 on:
    finetuned: bool = False  # then `refit_gain` is the fine-tuned network's
    dead_level: int | None = None  # the self-test's flat frame, which must be taken for dead
    made_from: Provenance | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "figures", frozen(self.figures))
        if not 2 <= len(self.classes) <= MAX_CLASSES:
            raise ValueError(f"it must name 2 to {MAX_CLASSES:,} classes")
        if not all(0 <= index < len(self.classes) for index in self.class_aliases.values()):
            raise ValueError("a class alias points outside the classes")
        if not (self.promise and math.isfinite(self.threshold) and self.format > 0):
            raise ValueError("its threshold or format is out of range")
        if len(self.class_offsets) not in (0, len(self.classes)):
            raise ValueError("its offsets do not match its classes")
        if self.baseline and len(self.baseline.class_levels) != len(self.classes):
            raise ValueError("its baseline does not match its classes")
        if len({vector.seed for vector in self.self_test}) < 2:
            raise ValueError("its self-test needs two different inputs")
        if self.dead_level is not None and not 0 <= self.dead_level <= 255:
            raise ValueError("its dead frame's level is out of range")
        if not self.operating_points or not self.kinds:
            raise ValueError("it lists no operating points or no kinds")

    @property
    def promise(self) -> Promise:
        stored = _stored_promise(self.false_reject, self.max_error)
        per_class = bool(self.class_offsets) if self.per_class is None else self.per_class
        try:
            stored = replace(stored, per_class=per_class, confidence=self.confidence)
            return stored.with_escapes(self.max_escape, self.classes)
        except DemurError as error:
            raise ValueError("its confidence or an escape rate is out of range") from error

    @property
    def seen(self) -> bytes:
        """Fingerprints of the images that are not held out."""
        return self.fingerprints + self.retuned_on

    def operating_point(self, asked: Promise | None) -> OperatingPoint:
        """The guard's own point, or the listed one with the highest rate that keeps `asked`."""
        own = self.promise
        if asked is None:
            return OperatingPoint(self.false_reject, self.threshold, {}, self.max_error)
        keeping = [point for point in self.operating_points if point.promise.rate <= asked.rate]
        if asked.kind != own.kind or not keeping:
            rates = ", ".join(f"{point.promise.rate:g}" for point in self.operating_points)
            raise DemurError(
                f"This guard cannot promise {asked.as_option}: it stores {own.option} {rates}. "
                "Export it again with that option, if need be from a new calibration."
            )
        return max(keeping, key=lambda point: point.promise.rate)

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


def offset_self_test(
    vectors: Sequence[SelfTestVector], old: Sequence[float], new: Sequence[float]
) -> tuple[SelfTestVector, ...]:
    """The same vectors, for a graph that takes the `new` class offsets off its scores."""

    def moved(vector: SelfTestVector) -> SelfTestVector:
        score = vector.score + (old[vector.index] if old else 0) - (new[vector.index] if new else 0)
        tolerance = max(vector.score_tolerance, 1e-6 * abs(score))  # float32's rounding
        return replace(vector, score=score, score_tolerance=tolerance)

    return tuple(map(moved, vectors) if new or old else vectors)
