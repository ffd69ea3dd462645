"""The held-out scores, and the parts of the card that follow from them and a promise."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.errors import DemurError
from demur.field.baseline import baseline_of
from demur.promises.measuring import unused_rate
from demur.promises.promise import Promise
from demur.promises.refusal import setting_for
from demur.promises.sample import Sample
from demur.promises.setting import Setting, listed_settings
from demur_calibrate.arrays import Features, npz_arrays, npz_bytes
from demur_calibrate.figures.held_out import held_out_figures, operating_point
from demur_calibrate.figures.outcomes import DATA, GOOD
from demur_calibrate.figures.scored import Scored

_OF_FITTED = "answer", "group", "truth"
_OWN = "own/"  # before the names of that part's arrays


def _unjudged(columns: Features) -> Scored:
    return Scored(**columns, limit=np.full(len(columns["score"]), np.nan))


@dataclass(frozen=True)
class Scores:
    """Kept in the calibration, so that export can make any promise that they support."""

    test: Scored
    sample: Sample  # what sets the threshold
    has_mistakes: bool = True  # in the sample
    own: Scored | None = None  # the classifier's answers, where those of `test` are learnt

    @classmethod
    def of(cls, test: Scored, fitted: Features) -> "Scores":
        """`fitted` has the answer, group and truth of each of DATA's images in the fit part."""
        if not fitted:
            return cls(test, test.clean.as_sample)
        answer, group, truth = (fitted[name] for name in _OF_FITTED)
        others = Sample(np.zeros(len(group)), answer, group, truth)
        return cls(test, replace(test.clean.as_sample, fitted=others))

    def fitted_bytes(self) -> bytes:
        fitted = self.sample.fitted
        return npz_bytes({name: getattr(fitted, name) for name in _OF_FITTED})

    def to_bytes(self) -> bytes:
        parts = {"": self.test} | ({_OWN: self.own} if self.own else {})
        return npz_bytes(
            {
                prefix + name: column
                for prefix, part in parts.items()
                for name, column in asdict(part).items()
                if name != "limit"
            }
        )

    @classmethod
    def from_bytes(cls, content: bytes, fitted: bytes | None = None) -> "Scores":
        arrays = npz_arrays(content)
        apart, _ = arrays.pop("promise", None), arrays.pop("msp_promise", None)
        own = {name.removeprefix(_OWN): arrays.pop(name) for name in [*arrays] if _OWN in name}
        test = _unjudged(arrays)
        if apart is None:
            scores = cls.of(test, npz_arrays(fitted) if fitted else {})
            return replace(scores, own=_unjudged(own) if own else None)
        # Format 1 set the threshold on a part of its own, and kept one good image of each group.
        nothing = np.zeros(len(apart), np.int64)
        sample = Sample(apart, nothing, -1 - np.arange(len(apart)), nothing)
        return cls(test, sample, has_mistakes=False)

    def under(self, promise: Promise, classes: tuple[str, ...]) -> tuple[Scored, dict[str, Any]]:
        """The held-out images as a guard with this promise judges them, and its card's fields."""
        if (promise.reads_mistakes or promise.has_offsets) and not self.has_mistakes:
            raise DemurError(
                "This calibration has format 1, which did not store what that promise needs. "
                "Calibrate again, or give only --false-reject."
            )
        setting = setting_for(self.sample, promise, len(classes))
        judged = replace(self.test, limit=self._limits(setting))
        points = [
            operating_point(
                judged if one is setting else replace(self.test, limit=self._limits(one)),
                one.promise,
                one.threshold,
            )
            for one in listed_settings(self.sample, setting)
        ]
        unused = self.has_mistakes and unused_rate(self.sample, setting, judged.clean.rejected)
        if promise.has_offsets:
            limit = np.full(len(judged), setting.threshold)
            judged = replace(judged, score=judged.score - judged.limit + limit, limit=limit)
        clean = setting.offset(self.test.clean.as_sample)
        return judged, setting.as_fields(classes) | {
            "operating_points": tuple(points),
            "figures": {
                **held_out_figures(judged, classes, promise, self.own),
                "unused_rate": unused or None,
            },
            "baseline": baseline_of(clean, float(judged.clean.rejected.mean()), len(classes)),
        }

    def _limits(self, setting: Setting) -> NDArray[np.float64]:
        """An image that had a say in the threshold is judged by one that was set without it."""
        test = self.test
        limits = setting.limits(test.predicted)
        say = setting.promise.read(test.outcome != GOOD) | bool(setting.promise.escapes)
        rows = (test.family_index == DATA) & say
        limits[rows] = setting.cross_fitted(self.sample, test.predicted[rows], test.group[rows])
        return limits
