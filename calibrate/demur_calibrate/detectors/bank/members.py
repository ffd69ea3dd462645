"""The members of `bank`. Each gives an output, higher for errors, and has a share of the false
rejects.

Confidence keeps most of them, since nothing else tells plain mistakes as well. benchmarks/README.md
says how the shares were chosen.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import LinearSVC

from demur.promises.promise import Mask
from demur_calibrate.detectors.bank.evidence import (
    CLASS_DISTANCE,
    DROP_IN_LOG_ODDS,
    JOINT_LOG_ODDS,
    LOG_ODDS,
    REFITTED_LOG_ODDS,
)
from demur_calibrate.detectors.heads import Linear, Matrix, Scaler, fit_linear
from demur_calibrate.figures.outcomes import DEGRADED, GOOD, SYNTHETIC_OOD

HINGE_FEATURES = "hinge features"  # of the signals
# Beside confidence's 1. The members of one kind divide its share.
KIND_SHARES = {"corrupted": 0.04, "ood": 0.1, SYNTHETIC_OOD: 0.03, "adversarial": 0.04}
TOO_FAR_SHARE, DISAGREEMENT_SHARE = 0.005, 0.02
STRENGTH = 0.01  # the SVMs' C
# Of all degraded images together, beside the clean ones' 1: in the SVMs, and in the p-values.
DEGRADED_WEIGHT, DEGRADED_TAIL_WEIGHT = 0.6, 0.03

AS_IT_IS = Linear(np.ones((1, 1)), np.zeros(1))
_NEGATED = Linear(-np.ones((1, 1)), np.zeros(1))


@dataclass(frozen=True)
class Member:
    name: str
    reads: str  # the name of one signal, or HINGE_FEATURES
    head: Linear  # from that to its output
    share: float
    to_keep: Matrix  # each row's weight among the images that it should pass


def fit_members(
    signals: Collection[str],
    hinge_features: Matrix,
    outcomes: NDArray[np.str_],
    errors: Mapping[str, Mask],
) -> list[Member]:
    """Confidence comes first. `signals` names those that there are."""
    confidence = next(n for n in (REFITTED_LOG_ODDS, JOINT_LOG_ODDS, LOG_ODDS) if n in signals)
    members = [Member("confidence", confidence, _NEGATED, 1.0, _to_keep(outcomes, 0))]

    to_keep = _to_keep(outcomes, DEGRADED_TAIL_WEIGHT)
    kinds = [outcomes[rows][0] for rows in errors.values()]
    for (name, rows), kind in zip(errors.items(), kinds, strict=True):
        svm = _svm(hinge_features, rows, _to_keep(outcomes, DEGRADED_WEIGHT))
        share = KIND_SHARES[kind] / kinds.count(kind)
        members.append(Member(name, HINGE_FEATURES, svm, share, to_keep))

    # These two learn no errors, so they also catch errors that were never seen.
    if CLASS_DISTANCE in signals:
        members.append(Member("too far", CLASS_DISTANCE, AS_IT_IS, TOO_FAR_SHARE, to_keep))
    if DROP_IN_LOG_ODDS in signals and "adversarial" in outcomes:
        members.append(
            Member("looks disagree", DROP_IN_LOG_ODDS, AS_IT_IS, DISAGREEMENT_SHARE, to_keep)
        )
    return members


def _svm(x: Matrix, errors: Mask, to_keep: Matrix) -> Linear:
    """The margin between the errors and the images to keep, with both sides weighted alike."""
    rows = errors | (to_keep > 0)
    weights = rows.sum() / 2 * (errors / errors.sum() + to_keep / to_keep.sum())
    scaler, svm = Scaler.of(x), LinearSVC(C=STRENGTH, dual=False, tol=1e-2)
    return fit_linear(svm, scaler(x[rows]), errors[rows], weights[rows]).after(scaler)


def _to_keep(outcomes: NDArray[np.str_], degraded_weight: float) -> Matrix:
    """1 for each right answer. Degraded images together weigh this much of their total."""
    good, degraded = outcomes == GOOD, outcomes == DEGRADED
    weights: Matrix = good.astype(float)
    weights[degraded] = degraded_weight * good.sum() / max(degraded.sum(), 1)
    return weights
