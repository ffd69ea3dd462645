"""Everything that was harvested, and the part that each image is in."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur_calibrate.activations.harvest import Harvest
from demur_calibrate.arrays import Indices
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.data.folds import group_folds
from demur_calibrate.data.split import FIT, Split
from demur_calibrate.families.family import Family
from demur_calibrate.figures.outcomes import DATA


@dataclass(frozen=True)
class Collection:
    images: Catalogue
    split: Split
    harvest: Harvest
    families: list[Family]  # the given ones first

    @property
    def data(self) -> Family:
        return self.families[DATA]

    def folds(self) -> Indices:
        """Of each entry in the fit part."""
        folds, fitted = np.zeros(len(self.split.places), np.int64), self.split.parts == FIT
        folds[fitted] = group_folds(self.images.labels[fitted], self.images.groups[fitted])
        return folds

    def in_part(self, family: Family, part: int) -> NDArray[np.bool_]:
        parts = self.split.parts
        inside = (parts[family.sources] == part) & (parts[family.partners] == part)
        inside &= part == FIT or not family.only_fitted
        return np.asarray(inside & ~self.images.surplus[family.sources])
