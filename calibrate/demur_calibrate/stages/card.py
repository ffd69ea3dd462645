"""The card: what the guard promises, and what a device needs to know."""

import numpy as np
from numpy.typing import NDArray

from demur.errors import DemurError
from demur.format.card import Precision, SelfTestVector
from demur_calibrate.arrays import Features

SELF_TEST_CANDIDATES, _SELF_TEST_VECTORS = 24, 3
# The score may move by this share of (the good scores' spread + its distance from the threshold),
# and the confidence by as much outright.
TOLERANCES = {"fp32": 0.02, "fp16": 0.08, "int8": 0.2, "int8-tensorrt": 0.2}


def self_test_vectors(
    logits: NDArray[np.floating],
    verdicts: Features,
    good_scores: NDArray[np.floating],
    precision: Precision,
) -> tuple[SelfTestVector, ...]:
    """From the synthetic images with seeds 0, 1, ...: those whose class is clear, since a tie may
    fall either way, and of these the ones that differ most, so that a stale answer shows."""
    scores, share = verdicts["score"], TOLERANCES[precision]
    finite = np.flatnonzero(np.isfinite(scores))
    if len(finite) < _SELF_TEST_VECTORS:
        raise DemurError(
            "The classifier overflows on plain blocks of colour, so no self-test can be made. "
            "Check --mean and --std, or use --precision fp32."
        )
    margins = np.diff(np.sort(logits[finite])[:, -2:])[:, 0]
    clear = finite[np.argsort(-margins, kind="stable")[: max(len(finite) // 3, _SELF_TEST_VECTORS)]]
    clear = clear[np.argsort(scores[clear], kind="stable")]
    low, near = np.percentile(good_scores[np.isfinite(good_scores)], [5, 95])
    return tuple(
        SelfTestVector(
            int(seed),
            int(verdicts["label"][seed]),
            float(verdicts["confidence"][seed]),
            float(scores[seed]),
            share * float((near - low) / 3 + abs(scores[seed] - near)) + 1e-6,
            share,
        )
        for seed in clear[[0, len(clear) // 2, -1]]
    )
