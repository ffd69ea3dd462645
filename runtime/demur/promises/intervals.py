"""Intervals of a measured share, for independent images and for groups of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.promises.binomial import CONFIDENCE, at_most

RESAMPLES = 300
Figure = dict[str, Any]  # a `value`, with `low` and `high`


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
    hits: NDArray[np.bool_], groups: NDArray[np.int64], confidence: float = CONFIDENCE
) -> tuple[float, float]:
    """The exact binomial interval, widened to the bootstrap's over groups."""
    low, high = interval(int(hits.sum()), len(hits), confidence)
    if len(np.unique(groups)) < len(groups):
        resampled = [np.average(hits, weights=weights) for weights in group_resamples(groups)]
        lowest, highest = np.quantile(resampled, [(1 - confidence) / 2, (1 + confidence) / 2])
        low, high = min(low, float(lowest)), max(high, float(highest))
    return low, high


def share(hits: NDArray[np.bool_], groups: NDArray[np.int64]) -> Figure | None:
    if not len(hits):
        return None
    low, high = grouped_interval(hits, groups)
    return {"value": float(hits.mean()), "low": low, "high": high, "count": len(hits)}


def with_interval(figure: Figure | None, form: str = ".1%") -> str:
    if figure is None:
        return "-"
    return f"{figure['value']:{form}} ({figure['low']:{form}} to {figure['high']:{form}})"
