"""Set a guard for a promise: one threshold, or one for each class, or the reason why not.

A class is the classifier's answer, since that is all that a device knows. For good images it is
also the true class. The risk is shared out, so the promise holds for all classes at once.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.errors import DemurError
from demur.promises.bound import groups_needed, is_enough
from demur.promises.promise import ON_AVERAGE, Escape, Promise
from demur.promises.threshold import (
    ALWAYS_REJECTED,
    LISTED_RATES,
    Sample,
    escape_threshold,
    rankable,
    threshold_for,
)

_FOLDS = 20
_RATES = [digits / 10**places for places in (5, 4, 3, 2) for digits in range(10, 100)][:-9]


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
        self, sample: Sample, answers: NDArray[np.int64], groups: NDArray[np.int64], copies: int = 1
    ) -> NDArray[np.float64]:
        """Each image's limit as it would be had its group had no say, so that it is held out.
        With `copies`, as it would be with so many times as many groups like the others."""
        limits, known = self.limits(answers), np.unique(sample.group)
        folds = np.where(np.isin(groups, known), np.searchsorted(known, groups) % _FOLDS, -1)
        count, asked = len(self.thresholds), self.pools[answers]
        shared = count - len(self.ceilings)
        in_pools = zip(
            _rows_of(self.pools[sample.answer], count), _rows_of(asked, count), strict=True
        )
        for pool, (say, rows) in enumerate(in_pools):
            if self.thresholds[pool] <= -ALWAYS_REJECTED:
                continue
            own, risk, ceiling = sample[say], self.promise.risk / shared, math.inf
            find: Callable[..., float | None] = partial(threshold_for, promise=self.promise)
            if pool >= shared:
                own, risk, ceiling = sample, self.promise.risk, self.ceilings[pool - shared]
                find = partial(escape_threshold, escape=self.promise.escapes[pool - shared])
            own_folds = np.searchsorted(known, own.group) % _FOLDS
            for fold in set(folds[rows].tolist()) - {-1}:
                others = _copied(own[own_folds != fold], copies)
                # Where the whole sample was only just enough, a part of it needs more risk.
                found = (find(others, risk=min(risk * 2**n, 0.9)) for n in range(24))
                limit = next((value for value in found if value is not None), -ALWAYS_REJECTED)
                limits[rows[folds[rows] == fold]] = min(limit, ceiling)
        return limits


def _rows_of(numbers: NDArray[np.int64], count: int) -> list[NDArray[np.int64]]:
    return np.split(
        np.argsort(numbers, kind="stable"), np.bincount(numbers, None, count).cumsum()[:-1]
    )


def _copied(sample: Sample, copies: int) -> Sample:
    rows = np.arange(len(sample.score) * copies)
    return replace(
        sample[rows // copies], group=sample.group.repeat(copies) * copies + rows % copies
    )


def setting_or_none(sample: Sample, promise: Promise, classes: int) -> Setting | None:
    main = _main_setting(sample[promise.covers(sample.answer)], promise, classes)
    if main is None or not promise.escapes:
        return main
    strict = [_escape_limit(sample, escape, promise) for escape in promise.escapes]
    indices = np.array([escape.index for escape in promise.escapes])
    ceilings = (_main_setting(sample, promise, classes) or main).limits(indices)
    pools = main.pools.copy()
    pools[indices] = len(main.thresholds) + np.arange(len(indices))
    thresholds = np.r_[main.thresholds, np.minimum(strict, ceilings)]
    return Setting(promise, pools, thresholds, tuple(ceilings.tolist()))


def _main_setting(sample: Sample, promise: Promise, classes: int) -> Setting | None:
    if not is_enough(sample.sizes(promise), promise.rate, promise.risk):
        return None
    pools = _pools(sample, promise, classes) if promise.per_class else np.zeros(classes, np.int64)
    count = int(pools.max()) + 1
    found = [
        threshold_for(sample[rows], promise, promise.risk / count)
        for rows in _rows_of(pools[sample.answer], count)
    ]
    # To accept nothing keeps a promise on errors, and one class may need that.
    if found.count(None) == count or (None in found and not promise.reads_mistakes):
        return None
    thresholds = [-ALWAYS_REJECTED if value is None else value for value in found]
    return Setting(promise, pools, np.array(thresholds))


def _escape_limit(sample: Sample, escape: Escape, promise: Promise) -> float:
    if (limit := escape_threshold(sample, escape, promise.risk)) is not None:
        return limit
    sizes = np.unique(sample.group[sample.truth != escape.index], return_counts=True)[1]
    lack = _lack(sizes, escape.rate, promise, "images of other classes")
    raise DemurError(
        f"These images cannot promise {escape.as_option}: {lack}. "
        f"Give more, or raise the rate{_or_less_sure(promise)}."
    )


def _or_less_sure(promise: Promise) -> str:
    return ", or lower --confidence" if promise.confidence > ON_AVERAGE else ""


def _lack(sizes: NDArray[np.int64], rate: float, promise: Promise, what: str) -> str:
    needed = groups_needed(sizes, rate, promise.risk)
    what, unit = (f"groups of {what}", " groups") if sizes.max(initial=1) > 1 else (what, "")
    return (
        f"at {100 * promise.confidence:g}% confidence it needs {needed:,} {what} to set the "
        f"threshold, and they have {len(sizes):,}{unit}"
    )


def setting_for(sample: Sample, promise: Promise, classes: int) -> Setting:
    if setting := setting_or_none(sample, promise, classes):
        return setting
    sample = sample[promise.covers(sample.answer)]
    if not is_enough(sizes := sample.sizes(promise), promise.rate, promise.risk):
        what = "images" if promise.reads_mistakes else "right answers"
        what += " of classes with no --max-escape" if promise.escapes else ""
        cause = _lack(sizes, promise.rate, promise, what)
    elif promise.reads_mistakes:
        cause = "too many of the answers with the best scores are wrong"
    else:
        cause = (
            "too many right answers look dead, or get a score that is not finite. Check the "
            "images, and the scaling and precision that the guard was calibrated with; if plain "
            "images are usual, calibrate with --skip dead-frames"
        )
    offer = _offer(sample, promise, classes)
    raise DemurError(
        f"These images cannot promise {promise.as_option}: {cause}. "
        f"Give more{_or_less_sure(promise)}. {offer}"
    )


def _offer(sample: Sample, promise: Promise, classes: int) -> str:
    """From one list of rates, so that it does not depend on what was asked."""

    def holds(rate: float) -> bool:
        return _main_setting(sample, replace(promise, rate=rate), classes) is not None

    # A laxer rate of errors can fail where a stricter one holds, so each of those is tried.
    start = 0 if promise.reads_mistakes else bisect.bisect_left(_RATES, True, key=holds)
    if (best := next(filter(holds, _RATES[start:]), None)) is None:
        return "They support no rate."
    offer = f"The best that they support is {replace(promise, rate=best).as_option}"
    if promise.reads_mistakes and best >= sample.wrong.mean():
        offer += f", which is no better than no guard ({sample.wrong.mean():.1%} wrong)"
    if best < promise.rate:
        offer += ". Not every laxer rate holds, since a few sure mistakes can end the search early"
    return f"{offer}."


def listed_settings(sample: Sample, own: Setting) -> list[Setting]:
    """With those of the listed rates that `load` may choose. It cannot change class offsets."""
    promise, classes = own.promise, len(own.pools)
    rates = () if promise.has_offsets else set(LISTED_RATES) - {promise.rate}
    others = [setting_or_none(sample, replace(promise, rate=rate), classes) for rate in rates]
    return sorted(filter(None, [own, *others]), key=lambda setting: setting.promise.rate)


def _pools(sample: Sample, promise: Promise, classes: int) -> NDArray[np.int64]:
    """As many of the commonest classes as have enough images get a threshold of their own."""
    counts = np.bincount(sample.answer[promise.read(sample.wrong)], minlength=classes)
    rows = _rows_of(sample.answer, classes)
    commonest = [at for at in np.argsort(-counts, kind="stable") if counts[at] * promise.rate > 1]
    large = {at: sample[rows[at]] for at in commonest}

    def chosen(count: int) -> list[int] | None:
        risk = promise.risk / (count + 1)
        own = [at for at in large if _stands_alone(large[at], promise, risk)][:count]
        rest = sample[~np.isin(sample.answer, own)]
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
    if not is_enough(sample.sizes(promise), promise.rate, risk):
        return False
    safe = promise.reads_mistakes or np.isfinite(rankable(sample.score[~sample.wrong])).all()
    return bool(safe) or threshold_for(sample, promise, risk) is not None
