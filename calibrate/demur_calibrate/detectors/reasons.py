"""Which kind of error a rejected image looks like. It has no say in the score.

The member that objects most would be a poor guess: a corrupted image is mostly rejected for being
unsure, so it would be called misclassified.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import LinearSVC

from demur.format.card import KINDS
from demur_calibrate.detectors.heads import Linear, Matrix, Scaler, fit_linear, side_by_side
from demur_calibrate.figures.outcomes import CONFIRMED, DEGRADED, GOOD, reason_for

STRENGTH = 0.01  # the SVMs' C
SUSPECT_QUANTILE = 0.85  # of good images' scores: a little below any usual threshold
# Whoever reads "adversarial" raises an incident. Of the harmless images that a usual threshold
# rejects, this share of the fit part's is called so, which keeps fresh ones under 5%.
FALSE_ACCUSATIONS, REJECTED_QUANTILE = 0.002, 0.96
_TOP = 0.1
_STRANGE_QUANTILE, _NUDGE = 0.9, 0.01
_HARMLESS = ((GOOD, "misclassified"), (DEGRADED, "corrupted"))
_ADVERSARIAL = KINDS.index("adversarial")
# They differ from these errors only by luck, and so teach what the input looks like.
_LOOKS_LIKE = {GOOD: "misclassified", CONFIRMED: "misclassified", DEGRADED: "corrupted"}


def fit_reasons(
    x: Matrix, scores: Matrix, outcomes: NDArray[np.str_], strangeness: Sequence[Linear]
) -> tuple[Linear, list[int]]:
    """Margins, of which the largest gives the reason, and the index in KINDS that each stands for.
    Each kind has one, against the rest, among images that may be rejected."""
    suspect, rejected = (
        scores >= np.quantile(scores[outcomes == GOOD], quantile)
        for quantile in (SUSPECT_QUANTILE, REJECTED_QUANTILE)
    )
    head = _margins(x[suspect], outcomes[suspect])
    margins = head(x)
    lead = margins[:, _ADVERSARIAL] - np.delete(margins, _ADVERSARIAL, 1).max(1)
    leads = [lead[rejected & np.isin(outcomes, sort)] for sort in _HARMLESS]
    bar = max([0.0, *(_rarely_passed(some) for some in leads if len(some))])
    head = Linear(head.weights, head.bias - bar * np.eye(len(KINDS))[_ADVERSARIAL])
    familiar = x[rejected & np.isin(outcomes, _HARMLESS[0])]
    strangers = [_stranger_than_most(head, measure, familiar) for measure in strangeness]
    kinds = [*range(len(KINDS)), *[KINDS.index("ood")] * len(strangers)]
    return side_by_side([head, *strangers]), kinds


def _stranger_than_most(head: Linear, measure: Linear, familiar: Matrix) -> Linear:
    """Synthetic OOD images are far stranger than real ones, which would pass for mistakes. This
    margin just overtakes that of a mistake where few of the rejected known images come."""
    values = measure(familiar)
    slope, at = _NUDGE / (values.std() + 1e-6), KINDS.index("misclassified")
    bias = slope * (measure.bias - np.quantile(values, _STRANGE_QUANTILE))
    return Linear(head.weights[:, [at]] + slope * measure.weights, head.bias[at] + bias)


def _rarely_passed(leads: Matrix) -> float:
    """There are too few for so high a quantile, so their top tenth is taken as exponential."""
    edge = np.quantile(leads, 1 - _TOP)
    return float(edge + (leads[leads >= edge] - edge).mean() * np.log(_TOP / FALSE_ACCUSATIONS))


def _margins(x: Matrix, outcomes: NDArray[np.str_]) -> Linear:
    kinds = np.array([KINDS.index(_LOOKS_LIKE.get(o, reason_for(o))) for o in outcomes])
    counts, scaler = np.bincount(kinds, minlength=len(KINDS)), Scaler.of(x)
    weights = len(kinds) / np.count_nonzero(counts) / counts[kinds]

    def margin(kind: int) -> Linear:
        if counts[kind] in (0, len(kinds)):
            return Linear(np.zeros((x.shape[1], 1)), np.array([0.0 if counts[kind] else -1e30]))
        svm = LinearSVC(C=STRENGTH, dual=False, tol=1e-2)
        return fit_linear(svm, scaler(x), kinds == kind, weights).after(scaler)

    return side_by_side([margin(kind) for kind in range(len(KINDS))])
