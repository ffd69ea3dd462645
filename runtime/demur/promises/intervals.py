"""Intervals of a measured share, for independent images and for groups of them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from demur.promises.binomial import CONFIDENCE, at_most
from demur.promises.figures import Interval

RESAMPLES = 300


def interval(hits: int, trials: int, confidence: float = CONFIDENCE) -> tuple[float, float]:
    """The two-sided Clopper-Pearson interval of a share."""

    def rate_where(count: int, probability: float) -> float:
        low, high = 0.0, 1.0
        for _ in range(34):
            middle = (low + high) / 2
            too_low = at_most(count, trials, middle)[-1] > probability
            low, high = (middle, high) if too_low else (low, middle)
        return low

    tail = (1 - confidence) / 2
    return (
        rate_where(hits - 1, 1 - tail) if hits else 0.0,
        rate_where(hits, tail) if hits < trials else 1.0,
    )


def group_resamples(groups: NDArray[np.int64]) -> Iterator[NDArray[np.float64]]:
    """Row weights of bootstrap samples that draw whole groups: copies are not independent."""
    distinct, index = np.unique(groups, return_inverse=True)
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        drawn = np.bincount(
            rng.integers(len(distinct), size=len(distinct)), minlength=len(distinct)
        )
        yield drawn[index].astype(float)


def grouped_interval(
    hits: NDArray[np.bool_],
    groups: NDArray[np.int64],
    confidence: float = CONFIDENCE,
    copies: float = 1,
) -> tuple[float, float]:
    """The exact interval of as many independent images as the groups are worth (Korn and Graubard).

    Few failures show little of how they cluster. So the upper end imagines one more group that
    fails whole, and the lower end one that does not fail at all. With `copies`, it is a forecast
    for so many times as many groups.
    """
    own = np.unique(groups, return_inverse=True)[1]
    sizes, failed = np.bincount(own), np.bincount(own, hits)
    if len(sizes) == len(hits):
        return interval(round(copies * hits.sum()), round(copies * len(hits)), confidence)
    usual = float(sizes @ sizes) / len(hits)

    def end(upper: int) -> float:
        counts, totals = np.r_[failed, upper * usual], np.r_[sizes, usual]
        mean = counts.sum() / totals.sum()
        variance = ((counts - mean * totals) ** 2).sum() / totals.sum() ** 2
        worth = max(int(copies * min(mean * (1 - mean) / (variance + 1e-300), len(hits))), 1)
        whole, part = divmod(float(hits.mean()) * worth, 1)
        ends = [interval(min(int(whole) + n, worth), worth, confidence)[upper] for n in (0, 1)]
        return ends[0] + part * (ends[1] - ends[0])

    return end(0), end(1)


def share(hits: NDArray[np.bool_], groups: NDArray[np.int64]) -> Interval | None:
    if not len(hits):
        return None
    low, high = grouped_interval(hits, groups)
    return {"value": float(hits.mean()), "low": low, "high": high, "count": len(hits)}


def with_interval(figure: Interval | None, form: str = ".1%") -> str:
    if figure is None:
        return "-"
    return f"{figure['value']:{form}} ({figure['low']:{form}} to {figure['high']:{form}})"
