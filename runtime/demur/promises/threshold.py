"""The threshold that keeps a promise on a sample of clean images, and no stricter or laxer one."""

import bisect
import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.promises.bound import Bound
from demur.promises.promise import Escape, Mask, Promise

LISTED_RATES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
ALWAYS_REJECTED = 1e6  # a score that no threshold reaches; a dead frame's
_ROUNDING = 1e-4  # by which another run of the graph may move a score
# Percentages of the images accepted, with the part of the risk that starts being spent there.
_STARTS = {10: 0.1, 30: 0.2, 50: 0.4, 70: 0.3}


def rankable(scores: NDArray[np.floating]) -> NDArray[np.floating]:
    """A score that is always rejected ranks highest."""
    return np.where(np.isfinite(scores) & (scores < ALWAYS_REJECTED / 2), scores, np.inf)


@dataclass(frozen=True)
class Sample:
    """Clean images that nothing was fitted on."""

    score: NDArray[np.floating]
    answer: NDArray[np.int64]
    group: NDArray[np.int64]
    truth: NDArray[np.int64]  # -1 for none of the classes

    def __getitem__(self, rows: NDArray[Any]) -> "Sample":
        return Sample(*(getattr(self, column.name)[rows] for column in fields(self)))

    @property
    def wrong(self) -> Mask:
        return np.asarray(self.answer != self.truth)

    def sizes(self, promise: Promise) -> NDArray[np.int64]:
        """Of the groups, in the images that this promise reads."""
        return np.unique(self.group[promise.read(self.wrong)], return_counts=True)[1]


def threshold_for(sample: Sample, promise: Promise, risk: float | None = None) -> float | None:
    """None where no threshold keeps the main promise."""
    risk = risk or promise.risk
    sample = sample[promise.read(sample.wrong)]
    scores, bound = rankable(sample.score), Bound(sample.group, promise.rate, risk)
    candidates = np.sort(scores[np.isfinite(scores)])
    if not len(candidates):
        return None

    def p_value(threshold: float, wrong: Mask = sample.wrong) -> float:
        return bound.p_value(*promise.counted(wrong, scores > threshold))

    if not promise.reads_mistakes:  # a higher threshold rejects fewer, so one test decides
        at = bisect.bisect_left(candidates, True, key=lambda value: p_value(value) <= risk)
        return float(candidates[at]) if at < len(candidates) else None

    # Errors need not fall with the threshold, so they are tested in a fixed order, from strict
    # to lax (Angelopoulos et al., Learn then Test). A pass hands its risk on, and a failure spends
    # it. Fresh risk comes at a few places, so that one confident mistake does not end the walk.
    best, in_hand = None, 0.0
    for percent in range(min(_STARTS), 101):
        in_hand += risk * _STARTS.get(percent, 0)
        threshold = float(candidates[math.ceil(percent * len(candidates) / 100) - 1])
        if not in_hand or p_value(threshold, np.zeros_like(sample.wrong)) > in_hand:
            continue  # too few are accepted to pass even with no mistake, so none is looked at
        if p_value(threshold) <= in_hand:
            best = threshold
        else:
            in_hand = 0.0
    return best


def escape_threshold(sample: Sample, escape: Escape, risk: float) -> float | None:
    """For that answer alone: just under the first score of another class's that is one too many."""
    others = sample[sample.truth != escape.index]
    scores = np.where(others.answer == escape.index, rankable(others.score), np.inf)
    bound, candidates = Bound(others.group, escape.rate, risk), np.unique(np.r_[scores, np.inf])

    def too_many(limit: float) -> bool:
        return bound.p_value(np.ones(len(scores), bool), scores < limit) > risk

    if not (passing := bisect.bisect_left(candidates, True, key=too_many)):
        return None
    limit = float(candidates[passing - 1])
    return limit - _ROUNDING * max(abs(limit), 1) if limit < math.inf else limit
