"""Set a guard for a promise: one threshold, or one for each class.

A class is the classifier's answer, since that is all that a device knows. For good images it is
also the true class. A pool is a set of classes with one threshold. The risk is divided among the
pools (Bonferroni), so the promise holds for all of them at once.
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
# Factors from 1 to about 30, by which a fold's training part may be counted to pass its test.
_MORE_EVIDENCE = 1.1 ** np.r_[0:4, 4:40:4]


@dataclass(frozen=True)
class Setting:
    """The thresholds that keep a promise."""

    promise: Promise
    pools: NDArray[np.int64]  # of each class: which threshold it has. Pool 0 is the shared one
    thresholds: NDArray[np.float64]  # of each pool; -ALWAYS_REJECTED where nothing is accepted
    # The last pools are those of the answers with an escape rate. These would be their thresholds
    # without it.
    ceilings: tuple[float, ...] = ()

    def limits(self, answers: NDArray[np.int64]) -> NDArray[np.float64]:
        """The threshold that applies to each of these answers."""
        return self.thresholds[self.pools[answers]]

    @property
    def threshold(self) -> float:
        """The one threshold that the guard compares scores with.

        An answer's offset is its own threshold less this one. The graph takes it off the score.
        """
        return 0.0 if self.promise.per_class else float(self.thresholds[0])

    def offset(self, sample: Sample) -> Sample:
        """The sample with each answer's offset taken off its score, as the guard gives it."""
        return replace(sample, score=sample.score - (self.limits(sample.answer) - self.threshold))

    def as_fields(self, classes: Sequence[str]) -> dict[str, Any]:
        """The card's fields for the promise and its thresholds."""
        promise = self.promise
        offsets = self.thresholds[self.pools] - self.threshold
        pooled = [name for name, pool in zip(classes, self.pools, strict=True) if pool == 0]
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
        """Each image's threshold, set again on `sample` without the fold that holds its group.

        `answers`, `groups` and the result have shape (images,). An image whose group is not in
        the sample is held out already, and keeps its threshold.
        """
        known_groups = np.unique(sample.group)
        fold_of_group = np.random.default_rng(0).permutation(len(known_groups)) % _FOLDS
        is_known = np.isin(groups, known_groups)
        folds = np.full(len(groups), -1)
        folds[is_known] = fold_of_group[known_groups.searchsorted(groups[is_known])]

        limits = self.limits(answers)
        image_pools = self.pools[answers]
        main_pools = len(self.thresholds) - len(self.ceilings)
        for pool in np.flatnonzero(self.thresholds > -ALWAYS_REJECTED):
            clause: Promise | Escape
            if pool < main_pools:
                clause = self.promise
                evidence = sample.answered(np.flatnonzero(self.pools == pool))
                risk = self.promise.risk / main_pools
                ceiling = math.inf
            else:
                clause = self.promise.escapes[pool - main_pools]
                evidence = sample
                risk = self.promise.risk
                ceiling = self.ceilings[pool - main_pools]
            evidence_folds = fold_of_group[known_groups.searchsorted(evidence.group)]
            rows = np.flatnonzero((image_pools == pool) & is_known)
            for fold in np.unique(folds[rows]):
                limit = _threshold_of_a_part(evidence[evidence_folds != fold], clause, risk)
                limits[rows[folds[rows] == fold]] = min(limit, ceiling)
        return limits

    def rejects(self, sample: Sample) -> Mask:
        """Which images of the sample are rejected, each by its cross-fitted threshold."""
        return np.asarray(sample.score > self.cross_fitted(sample, sample.answer, sample.group))


def _threshold_of_a_part(part: Sample, clause: Promise | Escape, risk: float) -> float:
    """The threshold that a part of a sample gives, or else one that accepts nothing.

    Where the whole was only just enough, a part is too small. So its groups are counted more and
    more times, until a threshold passes.
    """
    for more in _MORE_EVIDENCE:
        found = threshold_for(replace(part, copies=part.copies * more), clause, risk)
        if found is not None:
            return found
    return -ALWAYS_REJECTED


def setting_or_none(sample: Sample, promise: Promise, classes: int) -> Setting | None:
    """The thresholds that keep the promise and all its escape rates; None if there are none.

    An answer with an escape rate gets a pool of its own. Its threshold is never laxer than it
    would be without that rate.
    """
    main = main_setting(sample.under_main_promise(promise), promise, classes)
    if main is None or not promise.escapes:
        return main
    escape_thresholds = [threshold_for(sample, escape, promise.risk) for escape in promise.escapes]
    if None in escape_thresholds:
        return None
    escape_classes = np.array([escape.index for escape in promise.escapes])
    without_escapes = main_setting(sample, promise, classes) or main
    ceilings = without_escapes.limits(escape_classes)
    pools = main.pools.copy()
    pools[escape_classes] = len(main.thresholds) + np.arange(len(escape_classes))
    thresholds = np.r_[main.thresholds, np.minimum(np.array(escape_thresholds), ceilings)]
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
    """`own` and a setting for each listed rate that the sample supports, by rising rate.

    `load` may choose among them. It cannot change class offsets, so with those there is only `own`.
    """
    if own.promise.has_offsets:
        return [own]
    settings = [own]
    for rate in set(LISTED_RATES) - {own.promise.rate}:
        if other := setting_or_none(sample, replace(own.promise, rate=rate), len(own.pools)):
            settings.append(other)
    return sorted(settings, key=lambda setting: setting.promise.rate)


def _pools(sample: Sample, promise: Promise, classes: int) -> NDArray[np.int64]:
    """Each class's pool, of shape (classes,).

    As many of the commonest classes as have enough images get one each. The rest share pool 0.
    """
    counts = np.bincount(sample.read_by(promise).answer, minlength=classes)
    commonest_first = np.argsort(-counts, kind="stable")
    large = {at: sample.answered(at) for at in commonest_first if counts[at] * promise.rate > 1}
    # Enough images do not ensure few enough mistakes. So that a lower confidence cannot lose by
    # splitting them further, a promise on errors has the same pools at every confidence.
    whole_risk = 1 - CONFIDENCE if promise.reads_mistakes else promise.risk

    def chosen(count: int) -> list[int] | None:
        """So many classes that can each have a pool while the rest share one; or else None."""
        risk = whole_risk / (count + 1)
        able = [at for at, images in large.items() if _can_be_a_pool(images, promise, risk)]
        if len(able) < count:
            return None
        rest = sample.answered(np.setdiff1d(np.arange(classes), able[:count]))
        return able[:count] if _can_be_a_pool(rest, promise, risk) else None

    # Each further threshold leaves less risk to every one, and fewer images to the shared one.
    tried = range(1, min(len(large), classes - 1) + 1)
    count = bisect.bisect_left(tried, True, key=lambda count: chosen(count) is None)
    pools = np.zeros(classes, np.int64)
    if count:
        pools[chosen(count)] = np.arange(1, count + 1)
    return pools


def _can_be_a_pool(sample: Sample, promise: Promise, risk: float) -> bool:
    """Whether these images are enough for a threshold of their own."""
    if not sample.is_enough(promise, risk):
        return False
    if promise.reads_mistakes or np.isfinite(rankable(sample.score[~sample.wrong])).all():
        return True
    # One right answer that looks dead can use up all that a small class may reject.
    return threshold_for(sample, promise, risk) is not None
