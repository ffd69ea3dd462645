"""The threshold that keeps a promise on a sample of clean images, and no stricter or laxer one."""

import bisect
import math

import numpy as np
from numpy.typing import NDArray

from demur.promises.promise import Escape, Promise
from demur.promises.sample import Sample

LISTED_RATES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
ALWAYS_REJECTED = 1e6  # a score that no threshold reaches; a dead frame's
_ROUNDING = 1e-4  # by which another run of the graph may move a score
# Percentages of the images accepted, with the part of the risk that starts being spent there.
_STARTS = {10: 0.1, 30: 0.2, 50: 0.4, 70: 0.3}


def rankable(scores: NDArray[np.floating]) -> NDArray[np.floating]:
    """The scores, with +inf for each that is always rejected: not finite, or a dead frame's."""
    return np.where(np.isfinite(scores) & (scores < ALWAYS_REJECTED / 2), scores, np.inf)


def threshold_for(sample: Sample, clause: Promise | Escape, risk: float) -> float | None:
    """The threshold that keeps one clause at this risk; None if none does.

    A score above it is rejected. For a `Promise`, the clause is the main one.
    """
    if isinstance(clause, Escape):
        return _escape_threshold(sample, clause, risk)
    search = _learn_then_test if clause.reads_mistakes else _false_reject_threshold
    return search(sample, clause, risk)


def _false_reject_threshold(sample: Sample, promise: Promise, risk: float) -> float | None:
    """The lowest score of a right answer at which the false-reject rate passes its test.

    A higher threshold rejects fewer, so the search needs no correction for multiple testing.
    """
    claim = sample.claim(promise, risk)
    right = sample.read_by(promise)
    scores = rankable(right.score)
    count = right.counter()
    trials = count(np.ones(len(right), bool))
    candidates = np.sort(scores[np.isfinite(scores)])
    at = bisect.bisect_left(
        candidates, True, key=lambda threshold: claim.holds(trials, count(scores > threshold))
    )
    return float(candidates[at]) if at < len(candidates) else None


def _learn_then_test(sample: Sample, promise: Promise, risk: float) -> float | None:
    """The highest threshold at which the selective risk passes its test.

    The share of errors need not fall with the threshold, so every percentile of the scores is a
    hypothesis of its own: Angelopoulos, Bates, Candès, Jordan and Lei (2025), "Learn then Test".

    They are tested in a fixed sequence, from strict to lax. A pass hands its risk on, and a failure
    spends it. Fresh risk comes at each of `_STARTS`, so that one confident mistake does not end the
    sequence. Whatever passes also passes at a higher risk or rate.
    """
    scores = rankable(sample.score)
    candidates = np.sort(scores[np.isfinite(scores)])
    if not len(candidates):
        return None
    claim = sample.claim(promise, risk)
    count = sample.counter()
    wrong = sample.wrong
    best = None
    risk_in_hand = 0.0
    for percent in range(min(_STARTS), 101):
        risk_in_hand += risk * _STARTS.get(percent, 0)
        if not risk_in_hand:
            continue
        threshold = float(candidates[math.ceil(percent * len(candidates) / 100) - 1])
        accepted = scores <= threshold
        if claim.p_value(count(accepted), count(accepted & wrong)) <= risk_in_hand:
            best = threshold
        elif wrong[accepted].any():  # otherwise too few are accepted for any test to have passed
            risk_in_hand = 0.0
    return best


def _escape_threshold(sample: Sample, escape: Escape, risk: float) -> float | None:
    """The highest threshold for this answer at which its escape rate passes its test.

    It lies just under the score of the first escape that would be one too many. It is +inf if the
    test passes with every escape accepted.
    """
    claim = sample.claim(escape, risk)
    others = sample.read_by(escape)
    # An image with another answer cannot escape at any threshold.
    scores = np.where(others.answer == escape.index, rankable(others.score), np.inf)
    count = others.counter()
    trials = count(np.ones(len(others), bool))
    candidates = np.unique(np.r_[scores, np.inf])
    passing = bisect.bisect_left(
        candidates, True, key=lambda limit: not claim.holds(trials, count(scores < limit))
    )
    if not passing:
        return None
    limit = float(candidates[passing - 1])
    return limit - _ROUNDING * max(abs(limit), 1) if limit < math.inf else limit
