"""The settings of one calibration, checked before any work starts."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from demur.errors import DemurError, require_choice
from demur.format.card import Precision
from demur.images.preparing import Resize
from demur.limits import MAX_PIXELS
from demur.promises.threshold import require_rate

DETECTOR_NAMES = ("bank", "gorbett", "feinman", "msp")
DEGRADED = ("keep", "reject")


@dataclass(frozen=True)
class Options:
    weights: Path | None = None
    classes: Path | list[str] | None = None
    group: str | None = None
    size: tuple[int, int] | None = None
    resize: Resize | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    attacks: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    detector: str = "bank"
    degraded: str = "keep"
    taps: tuple[str, ...] = ()
    bandwidth: float | None = None
    false_reject: float = 0.05
    thumbnails: bool = True
    precision: Precision = "fp32"
    seed: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        require_choice("--detector", self.detector, DETECTOR_NAMES)
        require_choice("--degraded", self.degraded, DEGRADED)
        require_choice("--precision", self.precision, get_args(Precision))
        require_choice("--resize", self.resize or "crop", get_args(Resize))
        require_rate(self.false_reject)
        if self.size and (min(self.size) < 1 or math.prod(self.size) > MAX_PIXELS):
            raise DemurError(f"--size {self.size} is unusable. Give the size the model takes.")
        if not all(math.isfinite(value) for value in self.mean or ()):
            raise DemurError(f"--mean {self.mean} is not finite. Give it for pixels in 0..1.")
        if not all(0 < value < math.inf for value in self.std or ()):
            raise DemurError(f"--std {self.std} must be above 0. Give it for pixels in 0..1.")
        if self.bandwidth is not None and not 0 < self.bandwidth < math.inf:
            raise DemurError(f"--bandwidth {self.bandwidth} must be above 0. Or leave it out.")
        if self.seed < 0:
            raise DemurError(f"--seed {self.seed} is negative. Give 0 or more.")
