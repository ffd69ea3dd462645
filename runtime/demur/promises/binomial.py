"""Exact binomial tails. A device has no SciPy."""

import math

import numpy as np
from numpy.typing import NDArray

CONFIDENCE = 0.95


def at_most(hits: int, trials: int, rate: float) -> NDArray[np.float64]:
    """P(X <= k) for k = 0..hits, with 0 < rate < 1."""
    k = np.arange(1, hits + 1)
    steps = np.log((trials - k + 1) / k) + math.log(rate / (1 - rate))
    log_mass = trials * math.log1p(-rate) + np.concatenate([[0.0], np.cumsum(steps)])
    return np.cumsum(np.exp(log_mass))
