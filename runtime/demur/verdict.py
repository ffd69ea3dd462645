"""What a guard says of one image."""

from dataclasses import InitVar, dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

_NO_LOGITS = np.zeros(0, np.float32)


@dataclass(frozen=True)
class Verdict:
    """One answer. `label` is given whether or not it is rejected."""

    label: str
    index: int
    confidence: float
    score: float
    rejected: bool
    reason: str | None
    if TYPE_CHECKING:
        logits: NDArray[np.float32] = _NO_LOGITS
    else:  # read-only. `replace` copies an InitVar, and comparisons and `asdict` leave it out
        logits: InitVar[NDArray[np.float32]] = _NO_LOGITS

        def __post_init__(self, logits):
            (view := np.asarray(logits).view()).setflags(write=False)
            object.__setattr__(self, "logits", view)
