"""The parts of the card that follow from scores: the promise, the figures, the self-test."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.errors import DemurError
from demur.format.card import Precision, SelfTestVector
from demur.promises.threshold import LISTED_RATES, promised_threshold, threshold_or_none
from demur_calibrate.figures.held_out import held_out_figures, operating_point
from demur_calibrate.figures.scored import Scored
from demur_calibrate.files import npz_arrays, npz_bytes
from demur_calibrate.graph.running import Features

SELF_TEST_CANDIDATES, _SELF_TEST_VECTORS = 24, 3
# The score may move by this share of (the good scores' spread + its distance from the threshold),
# and the confidence by as much outright.
TOLERANCES = {"fp32": 0.02, "fp16": 0.08, "int8": 0.2, "int8-tensorrt": 0.2}


@dataclass(frozen=True)
class Scores:
    """Kept in the calibration, so that export can promise any rate that they support."""

    promise: NDArray[np.floating]  # of the threshold part's good images, one a group
    msp_promise: NDArray[np.floating]
    test: Scored

    def to_bytes(self) -> bytes:
        return npz_bytes(
            {"promise": self.promise, "msp_promise": self.msp_promise, **asdict(self.test)}
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> "Scores":
        arrays = npz_arrays(content)
        return cls(arrays.pop("promise"), arrays.pop("msp_promise"), Scored(**arrays))

    def card_fields(self, false_reject: float, classes: tuple[str, ...]) -> dict[str, Any]:
        threshold = promised_threshold(self.promise, false_reject)
        thresholds = {
            rate: threshold_or_none(self.promise, rate)
            for rate in sorted({*LISTED_RATES, false_reject})
        }
        msp_threshold = threshold_or_none(self.msp_promise, false_reject)
        return {
            "false_reject": false_reject,
            "threshold": threshold,
            "operating_points": tuple(
                operating_point(self.test, rate, value)
                for rate, value in thresholds.items()
                if value is not None
            ),
            "figures": held_out_figures(self.test, threshold, classes, msp_threshold),
        }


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
