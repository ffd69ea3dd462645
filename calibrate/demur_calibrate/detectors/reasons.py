"""Which kind of error a rejected image looks like. It has no say in the score.

The member that objects most would be a poor guess: a corrupted image is mostly rejected for being
unsure, so it would be called misclassified.
"""

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import LinearSVC

from demur.format.card import KINDS
from demur_calibrate.detectors.heads import Linear, Matrix, Scaler, fit_linear, side_by_side
from demur_calibrate.figures.outcomes import DEGRADED, GOOD, reason_for

STRENGTH = 0.01  # the SVMs' C
SUSPECT_QUANTILE = 0.85  # of good images' scores: a little below any usual threshold
# They differ from these errors only by luck, and so teach what the input looks like.
_LOOKS_LIKE = {GOOD: "misclassified", DEGRADED: "corrupted"}


def fit_reasons(x: Matrix, scores: Matrix, outcomes: NDArray[np.str_]) -> Linear:
    """One margin for each of KINDS, against the rest, among images that may be rejected."""
    suspect = scores >= np.quantile(scores[outcomes == GOOD], SUSPECT_QUANTILE)
    x = x[suspect]
    kinds = np.array([KINDS.index(_LOOKS_LIKE.get(o, reason_for(o))) for o in outcomes[suspect]])
    counts, scaler = np.bincount(kinds, minlength=len(KINDS)), Scaler.of(x)
    weights = len(kinds) / np.count_nonzero(counts) / counts[kinds]

    def margin(kind: int) -> Linear:
        if counts[kind] in (0, len(kinds)):
            return Linear(np.zeros((x.shape[1], 1)), np.array([0.0 if counts[kind] else -1e30]))
        svm = LinearSVC(C=STRENGTH, dual=False, tol=1e-2)
        return fit_linear(svm, scaler(x), kinds == kind, weights).after(scaler)

    return side_by_side([margin(kind) for kind in range(len(KINDS))])
