"""What the user says of the classifier's input, and other options that the commands name."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from demur.errors import DemurError, require_choice
from demur.images.preparing import Interpolation, Resize
from demur.limits import MAX_PIXELS

PathLike = str | os.PathLike[str]
DEGRADED_CHOICES = ("keep", "reject")


@dataclass(frozen=True)
class InputOptions:
    """What the user says of the classifier's input. None leaves it to the model, then the data."""

    size: tuple[int, int] | None = None
    resize: Resize | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool | None = None
    interpolation: Interpolation | None = None

    def __post_init__(self) -> None:
        require_choice("--resize", self.resize or "crop", get_args(Resize))
        require_choice("--interpolation", self.interpolation or "linear", get_args(Interpolation))
        if self.size and (min(self.size) < 1 or math.prod(self.size) > MAX_PIXELS):
            raise DemurError(f"--size {self.size} is unusable. Give the size the model takes.")
        if not all(math.isfinite(value) for value in self.mean or ()):
            raise DemurError(f"--mean {self.mean} is not finite. Give it for pixels in 0..1.")
        if not all(0 < value < math.inf for value in self.std or ()):
            raise DemurError(f"--std {self.std} must be above 0. Give it for pixels in 0..1.")

    @classmethod
    def of(
        cls,
        size: int | tuple[int, int] | None,
        resize: Resize | None,
        mean: float | Sequence[float] | None,
        std: float | Sequence[float] | None,
        bgr: bool | None,
        interpolation: Interpolation | None = None,
    ) -> "InputOptions":
        means, deviations = (
            None if v is None else tuple(np.ravel(v).tolist()) for v in (mean, std)
        )
        sides = (size, size) if isinstance(size, int) else size
        return cls(sides, resize, means, deviations, bgr, interpolation)
