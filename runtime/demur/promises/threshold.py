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
    """A score that is always rejected ranks highest."""
    return np.where(np.isfinite(scores) & (scores < ALWAYS_REJECTED / 2), scores, np.inf)


def threshold_for(sample: Sample, clause: Promise | Escape, risk: float) -> float | None:
    """None where no threshold keeps it. Of a `Promise`, this keeps the main one."""
    if isinstance(clause, Escape):
        return _escape_threshold(sample, clause, risk)
    search = _learn_then_test if clause.reads_mistakes else _false_reject_threshold
    return search(sample, clause, risk)


def _false_reject_threshold(sample: Sample, promise: Promise, risk: float) -> float | None:
    """The lowest that passes. A higher one rejects fewer, so the search spends no risk."""
    claim, right = sample.claim(promise, risk), sample.read_by(promise)
    scores, count = rankable(right.score), right.counter()
    trials, candidates = count(np.ones(len(right), bool)), np.sort(scores[np.isfinite(scores)])
    at = bisect.bisect_left(
        candidates, True, key=lambda threshold: claim.holds(trials, count(scores > threshold))
    )
    return float(candidates[at]) if at < len(candidates) else None


def _learn_then_test(sample: Sample, promise: Promise, risk: float) -> float | None:
    """The highest threshold that passes, in a fixed order from strict to lax.

    The share of errors need not fall with the threshold, so every threshold is a hypothesis of its
    own: Angelopoulos, Bates, Candès, Jordan and Lei (2025), "Learn then Test". A pass hands its
    risk on, and a failure spends it. Fresh risk comes at a few places, so that one confident
    mistake does not end the walk. Whatever passes also passes at a higher risk or rate.
    """
    claim, scores, count = sample.claim(promise, risk), rankable(sample.score), sample.counter()
    candidates, wrong = np.sort(scores[np.isfinite(scores)]), sample.wrong
    best, in_hand = None, 0.0
    for percent in range(min(_STARTS), 101) if len(candidates) else ():
        if not (in_hand := in_hand + risk * _STARTS.get(percent, 0)):
            continue
        threshold = float(candidates[math.ceil(percent * len(candidates) / 100) - 1])
        accepted = scores <= threshold
        if claim.p_value(count(accepted), count(accepted & wrong)) <= in_hand:
            best = threshold
        elif wrong[accepted].any():  # otherwise too few are accepted for any test to have passed
            in_hand = 0.0
    return best


def _escape_threshold(sample: Sample, escape: Escape, risk: float) -> float | None:
    """For that answer alone: just under the first score of another class's that is one too many."""
    claim, others = sample.claim(escape, risk), sample.read_by(escape)
    scores = np.where(others.answer == escape.index, rankable(others.score), np.inf)
    count, candidates = others.counter(), np.unique(np.r_[scores, np.inf])
    trials = count(np.ones(len(others), bool))
    passing = bisect.bisect_left(
        candidates, True, key=lambda limit: not claim.holds(trials, count(scores < limit))
    )
    if not passing:
        return None
    limit = float(candidates[passing - 1])
    return limit - _ROUNDING * max(abs(limit), 1) if limit < math.inf else limit
