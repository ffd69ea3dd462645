"""What a detector is fitted on: activations of the fit part, and what each image counts as."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from demur_calibrate.arrays import Features
from demur_calibrate.classifier.refitted import Layer
from demur_calibrate.detectors.dead_frames import DeadFrameRule
from demur_calibrate.figures.outcomes import ERRORS

FEWEST_ERRORS = 12  # for one head, below which it would learn only noise


@dataclass(frozen=True)
class Examples:
    """Every array has a row for each image."""

    features: Features  # `logits` and each tap, by their tensor names
    outcome: NDArray[np.str_]  # a right answer, a kind of error, or another of figures/outcomes.py
    member: NDArray[np.str_]  # the sort of image. `bank` has a member for each sort of error
    label: NDArray[np.int64]  # -1 where it has no class
    group: NDArray[np.int64]
    fold: NDArray[np.int64]  # for cross-validation. An image and its variants share one

    def __len__(self) -> int:
        return len(self.outcome)

    def __getitem__(self, rows: NDArray[Any] | slice) -> "Examples":
        columns = [getattr(self, field.name)[rows] for field in fields(self)[1:]]
        return Examples({name: values[rows] for name, values in self.features.items()}, *columns)

    @property
    def is_error(self) -> NDArray[np.bool_]:
        return np.isin(self.outcome, ERRORS)


@dataclass(frozen=True)
class Training:
    examples: Examples
    widths: dict[str, int]  # of `logits` and each tap
    tap_widths: list[int]  # of each depth within the tap of depths
    reference: Examples | None = None  # the points of `feinman`'s density
    bandwidth: float | None = None  # of that density
    seed: int = 0
    attempted: frozenset[str] = frozenset()  # members whose errors were sought, found or not
    dead_rule: DeadFrameRule | None = None
    answer_is_learnt: bool = False  # from these labels, which then have no more to teach


@dataclass(frozen=True)
class Fitted:
    model: onnx.ModelProto
    notes: list[str]
    opinion: Layer | None = None  # the second opinion that it takes its confidence from
    would_answer: bool = False  # whether --refit would take that as the answer
