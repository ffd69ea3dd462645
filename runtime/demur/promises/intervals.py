"""Intervals of a measured share, for independent images and for groups of them."""

import numpy as np
from numpy.typing import NDArray

from demur.promises.binomial import CONFIDENCE, at_most
from demur.promises.figures import Interval

_BISECTIONS = 34  # which find a rate to within 1e-10


def interval(hits: int, trials: int, confidence: float = CONFIDENCE) -> tuple[float, float]:
    """The two-sided Clopper-Pearson interval of a share, as (low, high).

    With X ~ Binomial(trials, rate), low is the rate at which P(X >= hits) = (1 - confidence) / 2,
    and high is the rate at which P(X <= hits) is that.
    """

    def rate_where(count: int, probability: float) -> float:
        """The rate at which P(X <= count) = probability."""
        low, high = 0.0, 1.0
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            if at_most(count, trials, middle)[-1] > probability:
                low = middle
            else:
                high = middle
        return low

    tail = (1 - confidence) / 2
    return (
        rate_where(hits - 1, 1 - tail) if hits else 0.0,
        rate_where(hits, tail) if hits < trials else 1.0,
    )


def grouped_interval(
    hits: NDArray[np.bool_],
    groups: NDArray[np.int64],
    confidence: float = CONFIDENCE,
    copies: float = 1,
) -> tuple[float, float]:
    """The Clopper-Pearson interval of the share of `hits`, at the groups' effective sample size.

    Both arrays have shape (images,). Korn and Graubard (1998), "Confidence intervals for
    proportions with small expected number of positive counts estimated from survey data".

    It departs from them in one way, since few hits show little of how they cluster. The effective
    size is found with one more group: all hits for the upper end, and none for the lower.
    With `copies`, it is a forecast for so many times as many groups.
    """
    group_of = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(group_of)
    if len(sizes) == len(hits):
        return interval(round(copies * hits.sum()), round(copies * len(hits)), confidence)
    group_hits = np.bincount(group_of, hits)
    added_size = float(sizes @ sizes) / len(hits)  # the mean size of an image's group

    def bound(added_hits: float, end: int) -> float:
        effective = _effective_size(np.r_[group_hits, added_hits], np.r_[sizes, added_size])
        trials = max(int(copies * min(effective, len(hits))), 1)
        # The effective number of hits is not whole, so interpolate between its neighbours.
        whole, fraction = divmod(float(hits.mean()) * trials, 1)
        below = interval(min(int(whole), trials), trials, confidence)[end]
        above = interval(min(int(whole) + 1, trials), trials, confidence)[end]
        return below + fraction * (above - below)

    return bound(added_hits=0.0, end=0), bound(added_hits=added_size, end=1)


def _effective_size(hits: NDArray[np.floating], sizes: NDArray[np.floating]) -> float:
    """How many independent images give a share p the variance that these groups give it.

        p (1 - p) / variance,  variance = sum_g (hits_g - p sizes_g)^2 / (sum sizes)^2

    Both arrays have shape (groups,).
    """
    mean = hits.sum() / sizes.sum()
    variance = ((hits - mean * sizes) ** 2).sum() / sizes.sum() ** 2
    return float(mean * (1 - mean) / (variance + 1e-300))


def share(hits: NDArray[np.bool_], groups: NDArray[np.int64]) -> Interval | None:
    """The share of `hits`, with its 95% `grouped_interval`; None if there are no images."""
    if not len(hits):
        return None
    low, high = grouped_interval(hits, groups)
    return {"value": float(hits.mean()), "low": low, "high": high, "count": len(hits)}


def with_interval(figure: Interval | None, form: str = ".1%") -> str:
    """A figure as text, such as "4.2% (3.1% to 5.6%)"; "-" for None."""
    if figure is None:
        return "-"
    return f"{figure['value']:{form}} ({figure['low']:{form}} to {figure['high']:{form}})"
