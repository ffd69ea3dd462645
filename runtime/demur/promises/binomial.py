"""Exact binomial tails, for the threshold's promise and its check. A device has no SciPy."""

import math

import numpy as np
from numpy.typing import NDArray

CONFIDENCE = 0.95


def cumulative(trials: int, rate: float) -> NDArray[np.float64]:
    """P(X <= k) for k = 0..trials, with 0 < rate < 1."""
    k = np.arange(1, trials + 1)
    steps = np.log((trials - k + 1) / k) + math.log(rate / (1 - rate))
    log_mass = trials * math.log1p(-rate) + np.concatenate([[0.0], np.cumsum(steps)])
    return np.cumsum(np.exp(log_mass))


def interval(hits: int, trials: int) -> tuple[float, float]:
    """The two-sided Clopper-Pearson interval of a share."""

    def rate_where(count: int, probability: float) -> float:
        low, high = 0.0, 1.0
        for _ in range(34):
            middle = (low + high) / 2
            too_low = cumulative(trials, middle)[count] > probability
            low, high = (middle, high) if too_low else (low, middle)
        return low

    tail = (1 - CONFIDENCE) / 2
    return (
        rate_where(hits - 1, 1 - tail) if hits else 0.0,
        rate_where(hits, tail) if hits < trials else 1.0,
    )
