"""The held-out scores, and the parts of the card that follow from them and a promise."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.errors import DemurError
from demur.format.card import SelfTestVector
from demur.promises.promise import Promise
from demur.promises.setting import Setting, setting_for, setting_or_none
from demur.promises.threshold import LISTED_RATES, Sample
from demur_calibrate.figures.held_out import held_out_figures, operating_point
from demur_calibrate.figures.outcomes import GOOD
from demur_calibrate.figures.scored import Scored
from demur_calibrate.files import npz_arrays, npz_bytes


@dataclass(frozen=True)
class Scores:
    """Kept in the calibration, so that export can make any promise that they support."""

    test: Scored
    sample: Sample  # what sets the threshold
    has_mistakes: bool = True  # in the sample

    @classmethod
    def of(cls, test: Scored) -> "Scores":
        clean = test.clean
        return cls(test, Sample(clean.score, clean.outcome != GOOD, clean.predicted, clean.group))

    def to_bytes(self) -> bytes:
        return npz_bytes({k: v for k, v in asdict(self.test).items() if k != "limit"})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Scores":
        arrays = npz_arrays(content)
        apart, _ = arrays.pop("promise", None), arrays.pop("msp_promise", None)
        test = Scored(**arrays, limit=np.full(len(arrays["score"]), np.nan))
        if apart is None:
            return cls.of(test)
        # Format 1 set the threshold on a part of its own, and kept one good image of each group.
        nothing = np.zeros(len(apart), np.int64)
        sample = Sample(apart, nothing.astype(bool), nothing, -1 - np.arange(len(apart)))
        return cls(test, sample, has_mistakes=False)

    def under(self, promise: Promise, classes: tuple[str, ...]) -> tuple[Scored, dict[str, Any]]:
        """The held-out images as a guard with this promise judges them, and its card's fields."""
        if promise.reads_mistakes and not self.has_mistakes:
            raise DemurError(
                f"This calibration has format 1, which did not store what {promise.option} needs. "
                "Calibrate again, or give --false-reject."
            )
        setting = setting_for(self.sample, promise, len(classes))
        judged = replace(self.test, limit=self._limits(setting))
        fields = promise.as_fields | {"threshold": float(setting.thresholds[0])}
        if promise.per_class:
            judged = replace(judged, score=judged.score - judged.limit, limit=np.zeros(len(judged)))
            pooled = [name for name, pool in zip(classes, setting.pools, strict=True) if not pool]
            fields["threshold"] = 0.0
            fields["class_offsets"] = tuple(setting.thresholds[setting.pools].tolist())
            fields["pooled_classes"] = tuple(pooled) if len(pooled) > 1 else ()
        points = [operating_point(judged, promise, fields["threshold"])]
        # Another rate would need other offsets, which only export can set.
        for rate in () if promise.per_class else set(LISTED_RATES) - {promise.rate}:
            if other := setting_or_none(self.sample, replace(promise, rate=rate), len(classes)):
                at_rate = replace(self.test, limit=self._limits(other))
                points.append(operating_point(at_rate, other.promise, float(other.thresholds[0])))
        fields["operating_points"] = tuple(sorted(points, key=lambda point: point.promise.rate))
        return judged, fields | {"figures": held_out_figures(judged, classes)}

    def _limits(self, setting: Setting) -> NDArray[np.float64]:
        """An image that had a say in the threshold is judged by one that was set without it."""
        test = self.test
        limits = setting.limits(test.predicted)
        rows = (test.family_index == 0) & setting.promise.read(test.outcome != GOOD)
        limits[rows] = setting.cross_fitted(self.sample, test.predicted[rows], test.group[rows])
        return limits


def offset_self_test(
    vectors: Sequence[SelfTestVector], old: Sequence[float], new: Sequence[float]
) -> tuple[SelfTestVector, ...]:
    """The same vectors, for a graph that takes the `new` class offsets off its scores."""

    def moved(vector: SelfTestVector) -> SelfTestVector:
        score = vector.score + (old[vector.index] if old else 0) - new[vector.index]
        tolerance = max(vector.score_tolerance, 1e-6 * abs(score))  # float32's rounding
        return replace(vector, score=score, score_tolerance=tolerance)

    return tuple(map(moved, vectors) if new else vectors)
