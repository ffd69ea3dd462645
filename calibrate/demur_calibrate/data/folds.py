"""Folds for cross-validation, which the order of the rows has no say in."""

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from demur_calibrate.arrays import Indices

FOLDS = 4


def group_folds(labels: Indices, groups: Indices, seed: int = 0, count: int = FOLDS) -> Indices:
    """The fold of each row. A group stays whole, and each fold gets its share of every class."""
    distinct, folds = np.unique(groups, return_inverse=True)
    if len(distinct) <= count:
        return folds
    _, strata, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    # scikit-learn wants a row of each class for every fold, so rarer ones join the commonest.
    strata = np.where(sizes[strata] < count, sizes.argmax(), strata)
    dealer = StratifiedGroupKFold(count, shuffle=True, random_state=seed % 2**32)
    for fold, (_, rows) in enumerate(dealer.split(strata, strata, groups)):
        folds[rows] = fold
    return folds
