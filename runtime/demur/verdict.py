"""What a guard says of one image."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Verdict:
    """One answer. `label` is given whether or not it is rejected."""

    label: str
    index: int
    confidence: float
    score: float
    rejected: bool
    reason: str | None
    # Each answer's own, read-only. As no field, it stays out of comparisons and of `asdict`.
    logits: ClassVar[NDArray[np.float32]] = np.zeros(0, np.float32)


def with_logits(verdict: Verdict, logits: NDArray[np.float32]) -> Verdict:
    """For a verdict that nobody else holds yet."""
    logits.setflags(write=False)
    object.__setattr__(verdict, "logits", logits)
    return verdict
