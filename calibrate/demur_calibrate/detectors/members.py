"""The members of `bank`, each with its share of the false rejects.

Confidence keeps most of them, since nothing else tells plain mistakes as well. benchmarks/README.md
says how the shares were chosen.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from sklearn.svm import LinearSVC

from demur.promises.promise import Mask
from demur_calibrate.detectors.examples import Examples
from demur_calibrate.detectors.heads import Linear, Matrix, Scaler, fit_linear
from demur_calibrate.detectors.hinges import Hinges
from demur_calibrate.detectors.signals.joining import Signals
from demur_calibrate.detectors.signals.signal import Role
from demur_calibrate.figures.outcomes import DEGRADED, GOOD, SYNTHETIC_OOD

# Beside confidence's 1. Members of one kind or role divide its share.
KIND_SHARES = {"corrupted": 0.04, "ood": 0.1, SYNTHETIC_OOD: 0.03, "adversarial": 0.04}
DISTANCE_SHARE = 0.005
ATTACK_SHARES = {Role.SURENESS: 0.001, Role.DISAGREEMENT: 0.02}
STRENGTH = 0.01  # the SVMs' C
# Of all degraded images together, beside the clean ones' 1: in the SVMs, and in the tails.
DEGRADED_WEIGHT, DEGRADED_TAIL_WEIGHT = 0.6, 0.03


@dataclass(frozen=True)
class Member:
    head: Linear  # on the hinges
    share: float
    kept: Matrix  # how much each row counts among the images that it should pass


def confidence_member(hinges: Hinges, stage: Signals, examples: Examples) -> Member:
    column = stage.having(Role.CONFIDENCE)[0]
    return Member(hinges.line(column, -1), 1.0, 1.0 * (examples.outcome == GOOD))


def learnt_members(
    hinged: Matrix, examples: Examples, errors_of: Mapping[str, Mask]
) -> list[Member]:
    """An SVM for each set of errors, with both sides weighted alike."""
    keep, scaler = _kept(examples, DEGRADED_WEIGHT), Scaler.of(hinged)
    kinds = [examples.outcome[errors][0] for errors in errors_of.values()]
    members, kept = [], _kept(examples, DEGRADED_TAIL_WEIGHT)
    for kind, errors in zip(kinds, errors_of.values(), strict=True):
        rows = errors | (keep > 0)
        weights = rows.sum() / 2 * (errors / errors.sum() + keep / keep.sum())[rows]
        svm = LinearSVC(C=STRENGTH, dual=False, tol=1e-2)
        head = fit_linear(svm, scaler(hinged[rows]), errors[rows], weights).after(scaler)
        share = KIND_SHARES[kind] / kinds.count(kind)
        members.append(Member(head, share, kept))
    return members


def simple_members(hinges: Hinges, stage: Signals, examples: Examples) -> list[Member]:
    """Too far from every good image; and, where attacks matter, too sure or changed by a second
    look. These learn no errors, so they also catch errors that were never seen."""
    attacked = "adversarial" in examples.outcome
    shares = {Role.DISTANCE: DISTANCE_SHARE} | (ATTACK_SHARES if attacked else {})
    kept = _kept(examples, DEGRADED_TAIL_WEIGHT)
    return [
        Member(hinges.line(column, 1), share / len(stage.having(role)), kept)
        for role, share in shares.items()
        for column in stage.having(role)
    ]


def _kept(examples: Examples, degraded_weight: float) -> Matrix:
    good, degraded = examples.outcome == GOOD, examples.outcome == DEGRADED
    return np.asarray(good + degraded_weight * degraded * good.sum() / max(degraded.sum(), 1))
