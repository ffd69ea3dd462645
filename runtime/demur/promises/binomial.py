"""Exact binomial tails. A device has no SciPy."""

import math

import numpy as np
from numpy.typing import NDArray

CONFIDENCE = 0.95


def at_most(hits: int, trials: int, rate: float) -> NDArray[np.float64]:
    """The binomial distribution function: P(X <= k) for k = 0..hits, of shape (hits + 1,).

    X ~ Binomial(n = trials, r = rate), with 0 < r < 1. The masses are found as logarithms, from

        P(0) = (1 - r)^n,  P(k) / P(k - 1) = (n - k + 1) / k * r / (1 - r)
    """
    k = np.arange(1, hits + 1)
    log_ratios = np.log((trials - k + 1) / k) + math.log(rate / (1 - rate))
    log_mass = trials * math.log1p(-rate) + np.concatenate([[0.0], np.cumsum(log_ratios)])
    return np.cumsum(np.exp(log_mass))
