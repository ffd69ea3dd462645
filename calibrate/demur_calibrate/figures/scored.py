"""Held-out images with their scores: what every figure and chart is computed from."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.promises.sample import Sample
from demur_calibrate.arrays import Indices
from demur_calibrate.figures.outcomes import CLEAN, DATA, ERRORS, GIVEN


@dataclass(frozen=True)
class Scored:
    outcome: NDArray[np.str_]
    family: NDArray[np.str_]
    severity: Indices
    label: Indices
    predicted: Indices
    group: Indices
    score: NDArray[np.floating]
    reason: Indices  # the kind that a rejection gives, or -1
    msp_score: NDArray[np.floating]
    # Enough to draw the image again: the family's place in its list, and the position in it.
    family_index: Indices
    position: Indices
    # The threshold that each image is judged by. It follows from the promise, and is not stored.
    limit: NDArray[np.floating]

    @classmethod
    def joined(cls, parts: Sequence["Scored"]) -> "Scored":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: NDArray[Any]) -> "Scored":
        return Scored(*(getattr(self, field.name)[rows] for field in fields(self)))

    def only(self, *wanted: str) -> "Scored":
        return self[np.isin(self.outcome, wanted)]

    def by_softmax(self, limit: float) -> "Scored":
        """The same answers, judged by a threshold on softmax confidence."""
        return replace(self, score=self.msp_score, limit=np.full(len(self), limit))

    @property
    def rejected(self) -> NDArray[np.bool_]:
        return self.score > self.limit

    @property
    def generated(self) -> NDArray[np.bool_]:
        """Those that demur made, from the user's own."""
        return np.asarray((self.family != CLEAN) & ~np.char.startswith(self.family, GIVEN))

    @property
    def as_sample(self) -> Sample:
        return Sample(self.score, self.predicted, self.group, self.label)

    @property
    def clean(self) -> "Scored":
        return self[self.family_index == DATA]

    @property
    def error_kinds(self) -> list[str]:
        return [kind for kind in ERRORS if (self.outcome == kind).any()]
