"""Set a guard for a promise: one threshold, or one for each class, or the reason why not.

A class is the classifier's answer, since that is all that a device knows. For good images it is
also the true class. The risk is shared out, so the promise holds for all classes at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.errors import DemurError
from demur.promises.bound import RISK, groups_needed, is_enough
from demur.promises.promise import Promise
from demur.promises.threshold import ALWAYS_REJECTED, LISTED_RATES, Sample, rankable, threshold_for

_FOLDS = 20


@dataclass(frozen=True)
class Setting:
    promise: Promise
    pools: NDArray[np.int64]  # of each class: which threshold it has. Pool 0 is the shared one
    thresholds: NDArray[np.float64]  # of each pool; -ALWAYS_REJECTED where nothing is accepted

    def limits(self, answers: NDArray[np.int64]) -> NDArray[np.float64]:
        return self.thresholds[self.pools[answers]]

    @property
    def threshold(self) -> float:
        """The guard's. With one for each class, the graph takes those off the scores."""
        return 0.0 if self.promise.per_class else float(self.thresholds[0])

    def offset(self, sample: Sample) -> Sample:
        """With the scores that the guard gives."""
        return replace(sample, score=sample.score - (self.limits(sample.answer) - self.threshold))

    def as_fields(self, classes: Sequence[str]) -> dict[str, Any]:
        """As a card stores it."""
        offsets, pooled = [], []
        if self.promise.per_class:
            offsets = self.thresholds[self.pools].tolist()
            pooled = [name for name, pool in zip(classes, self.pools, strict=True) if not pool]
        return self.promise.as_fields | {
            "threshold": self.threshold,
            "class_offsets": tuple(offsets),
            "pooled_classes": tuple(pooled) if len(pooled) > 1 else (),
        }

    def cross_fitted(
        self, sample: Sample, answers: NDArray[np.int64], groups: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """Each image's limit as it would be had its group had no say, so that it is held out."""
        limits, known = self.limits(answers), np.unique(sample.group)
        for fold in range(min(_FOLDS, len(known))):
            rows, others = (
                np.isin(groups, known[fold::_FOLDS]),
                sample[~np.isin(sample.group, known[fold::_FOLDS])],
            )
            for pool in np.unique(self.pools[answers[rows]]):
                if self.thresholds[pool] > -ALWAYS_REJECTED:
                    limits[rows & (self.pools[answers] == pool)] = self._without(others, pool)
        return limits

    def _without(self, others: Sample, pool: int) -> float:
        # Where the whole sample was only just enough, a part of it needs more risk.
        own, risk = others[self.pools[others.answer] == pool], RISK / len(self.thresholds)
        found = (threshold_for(own, self.promise, min(risk * 2**n, 0.9)) for n in range(12))
        return next((value for value in found if value is not None), -ALWAYS_REJECTED)


def setting_or_none(sample: Sample, promise: Promise, classes: int) -> Setting | None:
    if not is_enough(sample.sizes(promise), promise.rate):
        return None
    pools = _pools(sample, promise, classes) if promise.per_class else np.zeros(classes, np.int64)
    count = int(pools.max()) + 1
    found = [
        threshold_for(sample[pools[sample.answer] == pool], promise, RISK / count)
        for pool in range(count)
    ]
    # To accept nothing keeps a promise on errors, and one class may need that.
    if found.count(None) == count or (None in found and not promise.reads_mistakes):
        return None
    thresholds = [-ALWAYS_REJECTED if value is None else value for value in found]
    return Setting(promise, pools, np.array(thresholds))


def setting_for(sample: Sample, promise: Promise, classes: int) -> Setting:
    if setting := setting_or_none(sample, promise, classes):
        return setting
    rates = (float(f"{rate:.2g}") for rate in np.geomspace(promise.rate, 0.9, 80)[1:])
    laxer = (replace(promise, rate=rate) for rate in dict.fromkeys(rates))
    best = next((other for other in laxer if setting_or_none(sample, other, classes)), None)
    offer = f"The best that they support is {best.as_option}." if best else "They support no rate."
    sizes = sample.sizes(promise)
    if not is_enough(sizes, promise.rate):
        needed, what = (
            groups_needed(sizes, promise.rate),
            "images" if promise.reads_mistakes else "right answers",
        )
        what = f"groups of {what}" if sizes.max(initial=1) > 1 else what
        cause = f"it needs {needed:,} {what} to set the threshold, and they have {len(sizes):,}"
    elif promise.reads_mistakes:
        cause = "too many of the answers with the best scores are wrong"
    else:
        cause = (
            "too many right answers look dead, or get a score that is not finite. Check --mean and "
            "--std, or use --precision fp32 or --skip dead-frames"
        )
    raise DemurError(f"These images cannot promise {promise.as_option}: {cause}. {offer}")


def listed_settings(sample: Sample, own: Setting) -> list[Setting]:
    """With those of the listed rates that `load` may choose. It cannot change class offsets."""
    promise, classes = own.promise, len(own.pools)
    rates = () if promise.per_class else set(LISTED_RATES) - {promise.rate}
    others = [setting_or_none(sample, replace(promise, rate=rate), classes) for rate in rates]
    return sorted(filter(None, [own, *others]), key=lambda setting: setting.promise.rate)


def _pools(sample: Sample, promise: Promise, classes: int) -> NDArray[np.int64]:
    """As many of the commonest classes as have enough images get a threshold of their own."""
    counts = np.bincount(sample.answer[promise.read(sample.wrong)], minlength=classes)
    commonest = np.argsort(-counts, kind="stable")
    large = {at: sample[sample.answer == at] for at in commonest if counts[at] * promise.rate > 1}
    for count in range(min(len(large), classes - 1), 0, -1):
        risk = RISK / (count + 1)
        own = [at for at in large if _stands_alone(large[at], promise, risk)][:count]
        if len(own) == count and _stands_alone(sample[~np.isin(sample.answer, own)], promise, risk):
            pools = np.zeros(classes, np.int64)
            pools[own] = np.arange(1, count + 1)
            return pools
    return np.zeros(classes, np.int64)


def _stands_alone(sample: Sample, promise: Promise, risk: float) -> bool:
    """One good image that looks dead can use up all that a small class may reject."""
    if not is_enough(sample.sizes(promise), promise.rate, risk):
        return False
    safe = promise.reads_mistakes or np.isfinite(rankable(sample.score[~sample.wrong])).all()
    return bool(safe) or threshold_for(sample, promise, risk) is not None
