"""Held-out images with their scores: what every figure and chart is computed from."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.promises.threshold import rankable
from demur_calibrate.arrays import Features, Indices
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.families.family import Family
from demur_calibrate.figures.outcomes import ERRORS, outcomes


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
    msp_score: NDArray[np.floating]  # NaN where the baseline was not run
    # Enough to draw the image again: the family's place in its list, and the position in it.
    family_index: Indices
    position: Indices

    @classmethod
    def of(
        cls,
        images: Catalogue,
        families: Sequence[Family],
        family_index: int,
        positions: Indices,
        verdicts: Features,
    ) -> "Scored":
        family = families[family_index]
        sources = family.sources[positions]
        return cls(
            outcomes(family.kind, verdicts["label"] == images.labels[sources]),
            np.full(len(positions), family.name),
            family.severities()[positions],
            images.labels[sources],
            verdicts["label"],
            images.groups[sources],
            rankable(verdicts["score"]),
            verdicts["reason"],
            rankable(verdicts["msp"]) if "msp" in verdicts else np.full(len(positions), np.nan),
            np.full(len(positions), family_index),
            positions,
        )

    @classmethod
    def joined(cls, parts: Sequence["Scored"]) -> "Scored":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: NDArray[Any]) -> "Scored":
        return Scored(*(getattr(self, field.name)[rows] for field in fields(self)))

    def only(self, *wanted: str) -> "Scored":
        return self[np.isin(self.outcome, wanted)]

    @property
    def clean(self) -> "Scored":
        return self[self.family_index == 0]

    @property
    def error_kinds(self) -> list[str]:
        return [kind for kind in ERRORS if (self.outcome == kind).any()]
