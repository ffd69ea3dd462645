"""The members of `bank`, each with its share of the false rejects.

Confidence keeps most of them, since nothing else tells plain mistakes as well. docs/benchmarks.md
says how the shares were chosen.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from demur_calibrate.detectors.examples import Examples
from demur_calibrate.detectors.heads import Linear, Matrix, Scaler, fit_linear, side_by_side
from demur_calibrate.detectors.hinges import Hinges
from demur_calibrate.detectors.signals.joining import Signals
from demur_calibrate.detectors.signals.signal import Role, Rows
from demur_calibrate.figures.outcomes import DEGRADED, GOOD, STAND_IN

# Beside confidence's 1. Members of one kind or role divide its share.
KIND_SHARES = {"corrupted": 0.04, "ood": 0.03, STAND_IN: 0.03, "adversarial": 0.04}
DISTANCE_SHARE = 0.005
ATTACK_SHARES = {Role.SURENESS: 0.001, Role.DISAGREEMENT: 0.02}
STRENGTH = 0.01  # the SVMs' C
# Of all degraded images together, beside the clean ones' 1: in the SVMs, and in the tails.
DEGRADED_WEIGHT, DEGRADED_TAIL_WEIGHT = 0.6, 0.03
_DOUBTED = 0.2  # measures of confidence are compared on this share of good images
_FEWEST_TO_BLEND = 40  # groups with a mistake
_CORRUPTED_WEIGHT = 0.5  # of all corrupted errors in the blend, beside the mistakes' 1


@dataclass(frozen=True)
class Member:
    head: Linear  # on the hinges
    share: float
    kept: Matrix  # how much each row counts among the images that it should pass


def confidence_member(
    hinges: Hinges, signals: Matrix, stage: Signals, examples: Examples
) -> Member:
    """The first measure, unless a blend of them all clearly tells mistakes better."""
    columns, good = stage.having(Role.CONFIDENCE), examples.outcome == GOOD
    measures, mistakes = signals[:, columns], examples.outcome == "misclassified"
    slopes: Matrix = -np.eye(len(columns))[0]
    groups = np.unique(examples.group[mistakes], return_inverse=True)[1]

    def passed(doubts: Matrix) -> Matrix:
        """For each group: how many of the most doubted good images rank above its mistakes."""
        ranks = np.searchsorted(np.sort(doubts[good]), doubts[mistakes]) / good.sum()
        return np.asarray(np.bincount(groups, np.minimum(1 - ranks, _DOUBTED)))

    if groups.max(initial=0) >= _FEWEST_TO_BLEND:
        blend = _blend(measures, examples)
        gains = passed(measures @ slopes) - passed(measures @ blend)
        slopes = blend if gains.mean() > 2 * gains.std() / len(gains) ** 0.5 else slopes
    lines = side_by_side([*map(hinges.line, columns, slopes)])
    return Member(Linear(lines.weights.sum(1, keepdims=True), np.zeros(1)), 1.0, 1.0 * good)


def _blend(measures: Matrix, examples: Examples) -> Matrix:
    """Corrupted images count too: fitted on clean ones alone, it would pass more of them."""
    mistakes, corrupted = (examples.outcome == kind for kind in ("misclassified", "corrupted"))
    weight = _CORRUPTED_WEIGHT * mistakes.sum() / max(corrupted.sum(), mistakes.sum())
    weights = (mistakes | (examples.outcome == GOOD)) + weight * (
        corrupted | (examples.outcome == DEGRADED)
    )
    rows = weights > 0
    scaler, wrong = Scaler.of(measures[rows]), (mistakes | corrupted)[rows]
    head = fit_linear(LogisticRegression(), scaler(measures[rows]), wrong, weights[rows])
    return head.after(scaler).weights[:, 0]


def learnt_members(
    hinged: Matrix, examples: Examples, families: Mapping[str, Rows]
) -> list[Member]:
    """An SVM for each family, with both sides weighted alike."""
    keep, scaler = _kept(examples, DEGRADED_WEIGHT), Scaler.of(hinged)
    kinds = [examples.outcome[errors][0] for errors in families.values()]
    members, kept = [], _kept(examples, DEGRADED_TAIL_WEIGHT)
    for kind, errors in zip(kinds, families.values(), strict=True):
        rows = errors | (keep > 0)
        weights = rows.sum() / 2 * (errors / errors.sum() + keep / keep.sum())[rows]
        svm = LinearSVC(C=STRENGTH, dual=False, tol=1e-2)
        head = fit_linear(svm, scaler(hinged[rows]), errors[rows], weights).after(scaler)
        share = KIND_SHARES[kind] / kinds.count(kind)
        members.append(Member(head, share, kept))
    return members


def simple_members(hinges: Hinges, stage: Signals, examples: Examples) -> list[Member]:
    """Too far from every good image; and, where attacks matter, too sure or changed by a second
    look. These learn no errors, so they also catch families that were never seen."""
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
