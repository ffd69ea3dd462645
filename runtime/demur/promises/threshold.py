"""The threshold and its promise: an order statistic of good images' scores."""

import math

import numpy as np
from numpy.typing import NDArray

from demur.errors import DemurError
from demur.promises.binomial import CONFIDENCE, cumulative

LISTED_RATES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)


def images_needed(false_reject: float) -> int:
    """With fewer independent good images, not even the highest score keeps the promise."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-false_reject))


def rankable(scores: NDArray[np.floating]) -> NDArray[np.floating]:
    """A score that is not finite is always rejected, so it ranks highest."""
    return np.where(np.isfinite(scores), scores, np.inf)


def threshold_or_none(good_scores: NDArray[np.floating], false_reject: float) -> float | None:
    """The lowest score that at most `false_reject` of good images exceed, with CONFIDENCE.

    The score with k others above it is too low exactly when at most k of the n scores lie in the
    true top `false_reject` share, which has probability BinomialCDF(k; n, false_reject).
    """
    allowed = int((cumulative(len(good_scores), false_reject) <= 1 - CONFIDENCE).sum())
    if not allowed:
        return None
    threshold = float(np.sort(rankable(good_scores))[-allowed])
    return threshold if math.isfinite(threshold) else None


def promised_threshold(good_scores: NDArray[np.floating], false_reject: float) -> float:
    threshold = threshold_or_none(good_scores, false_reject)
    if threshold is not None:
        return threshold
    if len(good_scores) >= images_needed(false_reject):
        raise DemurError(
            "Too many good images get a score that is not finite to keep the promise. "
            "The classifier overflows: check --mean and --std, or use --precision fp32."
        )
    raise DemurError(
        f"A false-reject rate of {false_reject:g} needs {images_needed(false_reject):,} good "
        f"images in the threshold part, which has {len(good_scores):,}. Calibrate at that rate, "
        "with more images if need be."
    )


def require_rate(rate: float) -> None:
    if not 0 < rate < 1:
        raise DemurError(f"The false-reject rate {rate} is not between 0 and 1. 5% is 0.05.")
