"""Where a promise cannot be made: the nearest ones that can, and how many more labels it needs."""

import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from demur.promises.figures import Interval
from demur.promises.intervals import share
from demur.promises.promise import DEFAULT_RATE, ON_AVERAGE, Escape, Promise
from demur.promises.sample import Sample
from demur.promises.setting import main_setting, setting_or_none
from demur.promises.threshold import LISTED_RATES, threshold_for

MOST_TIMES = 100  # as many labels, that a forecast looks at
_RATES = [digits / 10**places for places in (5, 4, 3, 2) for digits in range(10, 100)][:-9]
_LOWER_CONFIDENCES = (0.8, ON_AVERAGE)
_LAXER_ROWS = 2


@dataclass(frozen=True)
class Offer:
    """A promise that the images support, and what its guard does with them, held out."""

    promise: Promise
    options: str  # to give in place of those that were asked; the others stay
    accepted: float
    error: Interval | None  # among the accepted


def offers(sample: Sample, asked: Promise, classes: int) -> list[Offer]:
    """The nearest first. A rate is left out unless it accepts more than the stricter ones."""
    found, most = list[Offer](), dict[tuple[str, float], float]()
    for promise in dict.fromkeys(_candidates(sample, asked, classes)):
        if not (setting := setting_or_none(sample, promise, classes)):
            continue
        accepted, sort = ~setting.rejects(sample), (promise.kind, promise.confidence)
        if round(accepted.mean(), 2) > most.get(sort, 0):
            most[sort] = round(accepted.mean(), 2)
            error = share(sample.wrong[accepted], sample.group[accepted])
            found.append(Offer(promise, _options(promise, asked), float(accepted.mean()), error))
    return found


def _candidates(sample: Sample, asked: Promise, classes: int) -> Iterator[Promise]:
    if closest := nearest(sample, asked, classes):
        yield closest
        if asked.reads_mistakes and closest.rate > asked.rate:
            laxer = [rate for rate in LISTED_RATES if rate > closest.rate][:_LAXER_ROWS]
            yield from (replace(closest, rate=rate) for rate in laxer)
    others = [replace(asked, confidence=c) for c in _LOWER_CONFIDENCES if c < asked.confidence]
    if asked.reads_mistakes:
        others.append(replace(asked, kind="false_reject", rate=DEFAULT_RATE))
    yield from filter(None, (nearest(sample, other, classes) for other in others))


def nearest(sample: Sample, asked: Promise, classes: int) -> Promise | None:
    """The promise that was asked, with each rate raised until it holds; None if one never does."""
    main = sample.under_main_promise(asked)

    def raised(escape: Escape) -> Escape | None:
        rate = lowest_rate(
            escape.rate,
            lambda r: threshold_for(sample, replace(escape, rate=r), asked.risk) is not None,
        )
        return None if rate is None else replace(escape, rate=rate)

    rate = lowest_rate(
        asked.rate, lambda r: main_setting(main, replace(asked, rate=r), classes) is not None
    )
    escapes = tuple(filter(None, map(raised, asked.escapes)))
    if rate is None or len(escapes) < len(asked.escapes):
        return None
    return replace(asked, rate=rate, escapes=escapes)


def lowest_rate(asked: float, holds: Callable[[float], bool]) -> float | None:
    """The lowest rate that holds: `asked`, or else a higher one of two digits, or None."""
    rates = [asked, *(rate for rate in _RATES if rate > asked)]
    at = bisect.bisect_left(rates, True, key=holds)
    return rates[at] if at < len(rates) else None


def _options(promise: Promise, asked: Promise) -> str:
    words = [promise.as_option, *(e.as_option for e in promise.escapes if e not in asked.escapes)]
    if promise.confidence != asked.confidence:
        words.append(f"--confidence {promise.confidence:g}")
    return " ".join(words)


def times_as_many(sample: Sample, asked: Promise, classes: int) -> float | None:
    """How many times as many images just like these would support it; None if no number would."""
    times = np.geomspace(1, MOST_TIMES, 200)[1:].tolist()

    def holds(copies: float) -> bool:
        return setting_or_none(replace(sample, copies=copies), asked, classes) is not None

    at = bisect.bisect_left(times, True, key=holds)
    return float(times[at]) if at < len(times) else None
