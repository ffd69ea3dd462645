"""Set a guard for a promise: one threshold, or one for each class.

A class is the classifier's answer, since that is all that a device knows. For good images it is
also the true class. The risk is shared out, so the promise holds for all classes at once.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.promises.binomial import CONFIDENCE
from demur.promises.promise import Escape, Mask, Promise
from demur.promises.sample import Sample
from demur.promises.threshold import ALWAYS_REJECTED, LISTED_RATES, rankable, threshold_for

_FOLDS = 20
_MORE_EVIDENCE = 1.1 ** np.r_[0:4, 4:40:4]


@dataclass(frozen=True)
class Setting:
    promise: Promise
    pools: NDArray[np.int64]  # of each class: which threshold it has. Pool 0 is the shared one
    thresholds: NDArray[np.float64]  # of each pool; -ALWAYS_REJECTED where nothing is accepted
    # The last pools are those of the answers with an escape rate. These would be their thresholds
    # without it.
    ceilings: tuple[float, ...] = ()

    def limits(self, answers: NDArray[np.int64]) -> NDArray[np.float64]:
        return self.thresholds[self.pools[answers]]

    @property
    def threshold(self) -> float:
        """The guard's. The graph takes the difference from it off each answer's scores."""
        return 0.0 if self.promise.per_class else float(self.thresholds[0])

    def offset(self, sample: Sample) -> Sample:
        """With the scores that the guard gives."""
        return replace(sample, score=sample.score - (self.limits(sample.answer) - self.threshold))

    def as_fields(self, classes: Sequence[str]) -> dict[str, Any]:
        """As a card stores it."""
        promise, offsets = self.promise, self.thresholds[self.pools] - self.threshold
        pooled = [name for name, pool in zip(classes, self.pools, strict=True) if not pool]
        return promise.as_fields | {
            "confidence": promise.confidence,
            "per_class": promise.per_class,
            "max_escape": promise.max_escape,
            "threshold": self.threshold,
            "class_offsets": tuple(offsets.tolist()) if promise.has_offsets else (),
            "pooled_classes": tuple(pooled) if promise.per_class and len(pooled) > 1 else (),
        }

    def cross_fitted(
        self, sample: Sample, answers: NDArray[np.int64], groups: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """Each image's limit as it would be had its group had no say, so that it is held out."""
        limits, known = self.limits(answers), np.unique(sample.group)
        dealt = np.random.default_rng(0).permutation(len(known)) % _FOLDS
        folds = np.r_[dealt, -1][np.where(np.isin(groups, known), known.searchsorted(groups), -1)]
        shared, asked = len(self.thresholds) - len(self.ceilings), self.pools[answers]
        for pool in np.flatnonzero(self.thresholds > -ALWAYS_REJECTED):
            clause: Promise | Escape
            if pool < shared:
                own, clause = sample.answered(np.flatnonzero(self.pools == pool)), self.promise
                risk, ceiling = self.promise.risk / shared, math.inf
            else:
                own, clause = sample, self.promise.escapes[pool - shared]
                risk, ceiling = self.promise.risk, self.ceilings[pool - shared]
            own_folds, rows = dealt[known.searchsorted(own.group)], np.flatnonzero(asked == pool)
            for fold in set(folds[rows].tolist()) - {-1}:
                limit = _threshold_of_a_part(own[own_folds != fold], clause, risk)
                limits[rows[folds[rows] == fold]] = min(limit, ceiling)
        return limits

    def rejects(self, sample: Sample) -> Mask:
        """Which images of the sample are rejected, each by a threshold that it had no say in."""
        return np.asarray(sample.score > self.cross_fitted(sample, sample.answer, sample.group))


def _threshold_of_a_part(part: Sample, clause: Promise | Escape, risk: float) -> float:
    """Where the whole sample was only just enough, a part of it must count for more."""
    for more in _MORE_EVIDENCE:
        found = threshold_for(replace(part, copies=part.copies * more), clause, risk)
        if found is not None:
            return found
    return -ALWAYS_REJECTED


def setting_or_none(sample: Sample, promise: Promise, classes: int) -> Setting | None:
    main = main_setting(sample.under_main_promise(promise), promise, classes)
    if main is None or not promise.escapes:
        return main
    strict = [threshold_for(sample, escape, promise.risk) for escape in promise.escapes]
    if None in strict:
        return None
    indices = np.array([escape.index for escape in promise.escapes])
    ceilings = (main_setting(sample, promise, classes) or main).limits(indices)
    pools = main.pools.copy()
    pools[indices] = len(main.thresholds) + np.arange(len(indices))
    thresholds = np.r_[main.thresholds, np.minimum(np.array(strict), ceilings)]
    return Setting(promise, pools, thresholds, tuple(ceilings.tolist()))


def main_setting(sample: Sample, promise: Promise, classes: int) -> Setting | None:
    """The thresholds for the promise without its escape rates; None where none keeps it."""
    if not sample.is_enough(promise, promise.risk):
        return None
    pools = _pools(sample, promise, classes) if promise.per_class else np.zeros(classes, np.int64)
    count = int(pools.max()) + 1
    found = [
        threshold_for(sample.answered(np.flatnonzero(pools == pool)), promise, promise.risk / count)
        for pool in range(count)
    ]
    # To accept nothing keeps a promise on errors, and one class may need that.
    if found.count(None) == count or (None in found and not promise.reads_mistakes):
        return None
    thresholds = [-ALWAYS_REJECTED if value is None else value for value in found]
    return Setting(promise, pools, np.array(thresholds))


def listed_settings(sample: Sample, own: Setting) -> list[Setting]:
    """With those of the listed rates that `load` may choose. It cannot change class offsets."""
    promise, classes = own.promise, len(own.pools)
    rates = () if promise.has_offsets else set(LISTED_RATES) - {promise.rate}
    others = [setting_or_none(sample, replace(promise, rate=rate), classes) for rate in rates]
    return sorted(filter(None, [own, *others]), key=lambda setting: setting.promise.rate)


def _pools(sample: Sample, promise: Promise, classes: int) -> NDArray[np.int64]:
    """As many of the commonest classes as have enough images get a threshold of their own."""
    counts = np.bincount(sample.read_by(promise).answer, minlength=classes)
    commonest = [at for at in np.argsort(-counts, kind="stable") if counts[at] * promise.rate > 1]
    large = {at: sample.answered(at) for at in commonest}
    # Enough images do not ensure few enough mistakes. So that a lower confidence cannot lose by
    # splitting them further, a promise on errors has the same pools at every confidence.
    whole_risk = 1 - CONFIDENCE if promise.reads_mistakes else promise.risk

    def chosen(count: int) -> list[int] | None:
        risk = whole_risk / (count + 1)
        own = [at for at in large if _stands_alone(large[at], promise, risk)][:count]
        rest = sample.answered(np.setdiff1d(np.arange(classes), own))
        return own if len(own) == count and _stands_alone(rest, promise, risk) else None

    # Each further threshold leaves less risk to every one, and fewer images to the shared one.
    tried = range(1, min(len(large), classes - 1) + 1)
    count = bisect.bisect_left(tried, True, key=lambda count: chosen(count) is None)
    pools = np.zeros(classes, np.int64)
    if count:
        pools[chosen(count)] = np.arange(1, count + 1)
    return pools


def _stands_alone(sample: Sample, promise: Promise, risk: float) -> bool:
    """One right answer that looks dead can use up all that a small class may reject."""
    if not sample.is_enough(promise, risk):
        return False
    safe = promise.reads_mistakes or np.isfinite(rankable(sample.score[~sample.wrong])).all()
    return bool(safe) or threshold_for(sample, promise, risk) is not None
