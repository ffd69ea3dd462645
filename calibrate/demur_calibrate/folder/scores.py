"""The held-out scores, and the parts of the card that follow from them."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.promises.threshold import LISTED_RATES, promised_threshold, threshold_or_none
from demur_calibrate.figures.held_out import held_out_figures, operating_point
from demur_calibrate.figures.scored import Scored
from demur_calibrate.files import npz_arrays, npz_bytes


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
