"""What an image counts as, once the graph has classified it."""

import numpy as np
from numpy.typing import NDArray

CLEAN, SYNTHETIC_OOD, NOISY, CHANGED = "clean", "synthetic-ood", "noisy", "changed"
DATA = 0  # the place of the clean, labelled set among the given sets, and of its family
GIVEN = "given "  # begins the name of each of the user's own sets of errors
GOOD, DEGRADED, IGNORED = "good", "degraded", "ignored"
CONFIRMED = "confirmed"  # given as a likely mistake, yet right: it teaches, but is not typical
ERRORS = ("misclassified", "ood", SYNTHETIC_OOD, "corrupted", "adversarial")

# kind of image -> (what it is when classified correctly, when not)
_OUTCOMES = {
    CLEAN: (GOOD, "misclassified"),
    "misclassified": (IGNORED, "misclassified"),
    "ood": ("ood", "ood"),
    # One that keeps its source's class may well still show it: a shuffled texture, for one.
    SYNTHETIC_OOD: (IGNORED, SYNTHETIC_OOD),
    "corrupted": (DEGRADED, "corrupted"),
    "adversarial": (IGNORED, "adversarial"),
    NOISY: (NOISY, IGNORED),
    CHANGED: (CHANGED, IGNORED),  # harmlessly, by another camera pipeline
}


def outcomes(kind: str, answers: NDArray[np.int64], labels: NDArray[np.int64]) -> NDArray[np.str_]:
    """An image with no class is out of distribution, in whichever set it came."""
    return np.where(labels < 0, "ood", np.where(answers == labels, *_OUTCOMES[kind]))


def reason_for(outcome: str) -> str:
    return "ood" if outcome == SYNTHETIC_OOD else outcome
