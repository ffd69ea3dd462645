"""Everything that was harvested: the part that each image is in, and what it counts as."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.promises.threshold import rankable
from demur_calibrate.activations.harvest import Harvest
from demur_calibrate.arrays import Features, Indices
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.data.split import FIT, Split, group_folds
from demur_calibrate.families.family import Family
from demur_calibrate.figures.metrics import softmax_doubt
from demur_calibrate.figures.outcomes import DATA, outcomes
from demur_calibrate.figures.scored import Scored


@dataclass(frozen=True)
class Collection:
    harvest: Harvest
    split: Split
    families: list[Family]  # the given ones first

    @property
    def images(self) -> Catalogue:
        return self.harvest.images

    @property
    def data(self) -> Family:
        return self.families[DATA]

    def folds(self) -> Indices:
        """Each entry's fold for cross-validation in the fit part; 0 outside it."""
        folds, fitted = np.zeros(len(self.split.places), np.int64), self.split.parts == FIT
        folds[fitted] = group_folds(self.images.labels[fitted], self.images.groups[fitted])
        return folds

    def in_part(self, family: Family, part: int) -> NDArray[np.bool_]:
        """Which of the family's images are made only from entries of this part, and count."""
        parts = self.split.parts
        inside = (parts[family.sources] == part) & (parts[family.partners] == part)
        inside &= part == FIT or not family.only_fitted
        return np.asarray(inside & ~self.images.surplus[family.sources])


def scored_rows(
    images: Catalogue,
    families: Sequence[Family],
    family_index: int,
    positions: Indices,
    verdicts: Features,
) -> Scored:
    """The images at these positions of one family, with their verdicts and outcomes."""
    family = families[family_index]
    sources = family.sources[positions]
    return Scored(
        outcomes(family.kind, verdicts["label"], images.labels[sources]),
        np.full(len(positions), family.name),
        family.severities()[positions],
        images.labels[sources],
        verdicts["label"],
        images.groups[sources],
        rankable(verdicts["score"]),
        verdicts["reason"],
        softmax_doubt(verdicts["logits"], verdicts["label"]),
        np.full(len(positions), family_index),
        positions,
        np.full(len(positions), np.nan),
    )
