"""Where a promise cannot be made: the nearest ones that can, and how many more labels it needs."""

import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from demur.promises.figures import Interval
from demur.promises.intervals import share
from demur.promises.promise import DEFAULT_RATE, ON_AVERAGE, Escape, Promise
from demur.promises.sample import Sample
from demur.promises.setting import main_setting, setting_or_none
from demur.promises.threshold import LISTED_RATES, threshold_for

MOST_TIMES = 100  # as many labels, that a forecast looks at
# Every rate of two significant digits, from 0.0001 to 0.99. Those up to the highest are offered.
_RATES = [digits / 10**places for places in (5, 4, 3, 2) for digits in range(10, 100)]
_HIGHEST_RATE = 0.9
_LOWER_CONFIDENCES = (0.8, ON_AVERAGE)
_LAXER_ROWS = 2  # listed rates that are offered above the nearest one


@dataclass(frozen=True)
class Offer:
    """A promise that the images support, and what its guard does with them, held out."""

    promise: Promise
    options: str  # to give in place of those that were asked; the others stay
    accepted: float  # the coverage
    error: Interval | None  # among the accepted


def offers(sample: Sample, asked: Promise, classes: int) -> list[Offer]:
    """Promises that the sample supports in place of `asked`, the nearest first.

    One is left out unless it accepts more than the stricter ones of its kind and confidence.
    """
    found = []
    best_coverage: dict[tuple[str, float], float] = {}
    for promise in dict.fromkeys(_candidates(sample, asked, classes)):
        setting = setting_or_none(sample, promise, classes)
        if setting is None:
            continue
        accepted = ~setting.rejects(sample)
        coverage = round(accepted.mean(), 2)  # as it is printed
        sort = (promise.kind, promise.confidence)
        if coverage > best_coverage.get(sort, 0):
            best_coverage[sort] = coverage
            error = share(sample.wrong[accepted], sample.group[accepted])
            found.append(Offer(promise, _options(promise, asked), float(accepted.mean()), error))
    return found


def _candidates(sample: Sample, asked: Promise, classes: int) -> Iterator[Promise]:
    """Promises to try: higher rates, then lower confidences, then one on false rejects."""
    if closest := nearest(sample, asked, classes):
        yield closest
        if asked.reads_mistakes and closest.rate > asked.rate:
            laxer = [rate for rate in LISTED_RATES if rate > closest.rate][:_LAXER_ROWS]
            yield from (replace(closest, rate=rate) for rate in laxer)
    others = [replace(asked, confidence=c) for c in _LOWER_CONFIDENCES if c < asked.confidence]
    if asked.reads_mistakes:
        others.append(replace(asked, kind="false_reject", rate=DEFAULT_RATE))
    for other in others:
        if supported := nearest(sample, other, classes):
            yield supported


def nearest(sample: Sample, asked: Promise, classes: int) -> Promise | None:
    """The promise that was asked, with each rate raised until it holds; None if one never does."""
    main = sample.under_main_promise(asked)

    def main_holds(rate: float) -> bool:
        return main_setting(main, replace(asked, rate=rate), classes) is not None

    def escape_holds(escape: Escape, rate: float) -> bool:
        return threshold_for(sample, replace(escape, rate=rate), asked.risk) is not None

    main_rate = lowest_rate(asked.rate, main_holds)
    if main_rate is None:
        return None
    escapes = []
    for escape in asked.escapes:
        escape_rate = lowest_rate(escape.rate, partial(escape_holds, escape))
        if escape_rate is None:
            return None
        escapes.append(replace(escape, rate=escape_rate))
    return replace(asked, rate=main_rate, escapes=tuple(escapes))


def lowest_rate(asked: float, holds: Callable[[float], bool]) -> float | None:
    """The lowest rate that holds: `asked`, or else a higher one of two digits, or None."""
    rates = [asked, *(rate for rate in _RATES if asked < rate <= _HIGHEST_RATE)]
    at = bisect.bisect_left(rates, True, key=holds)
    return rates[at] if at < len(rates) else None


def _options(promise: Promise, asked: Promise) -> str:
    """The command-line options that turn `asked` into `promise`."""
    words = [promise.as_option]
    words += [escape.as_option for escape in promise.escapes if escape not in asked.escapes]
    if promise.confidence != asked.confidence:
        words.append(f"--confidence {promise.confidence:g}")
    return " ".join(words)


def times_as_many(sample: Sample, asked: Promise, classes: int) -> float | None:
    """How many times as many images just like these would support `asked`.

    None if `MOST_TIMES` as many would not.
    """
    times = np.geomspace(1, MOST_TIMES, 200)[1:].tolist()

    def holds(copies: float) -> bool:
        return setting_or_none(replace(sample, copies=copies), asked, classes) is not None

    at = bisect.bisect_left(times, True, key=holds)
    return float(times[at]) if at < len(times) else None
