"""What an image counts as, once the graph has classified it."""

import numpy as np
from numpy.typing import NDArray

CLEAN, STAND_IN, NOISY, CHANGED = "clean", "synthetic-ood", "noisy", "changed"
GOOD, DEGRADED, IGNORED = "good", "degraded", "ignored"
ERRORS = ("misclassified", "ood", STAND_IN, "corrupted", "adversarial")

# kind of image -> (what it is when classified correctly, when not)
_OUTCOMES = {
    CLEAN: (GOOD, "misclassified"),
    "misclassified": (IGNORED, "misclassified"),
    "ood": ("ood", "ood"),
    # One that keeps its source's class may well still show it: a shuffled texture, for one.
    STAND_IN: (IGNORED, STAND_IN),
    "corrupted": (DEGRADED, "corrupted"),
    "adversarial": (IGNORED, "adversarial"),
    NOISY: (NOISY, IGNORED),
    CHANGED: (CHANGED, IGNORED),  # harmlessly, by another camera pipeline
}


def outcomes(kind: str, correct: NDArray[np.bool_]) -> NDArray[np.str_]:
    return np.where(correct, *_OUTCOMES[kind])


def reason_for(outcome: str) -> str:
    return "ood" if outcome == STAND_IN else outcome
