"""The activations of the fit part, with what each image counts as."""

from collections.abc import Callable

import numpy as np

from demur_calibrate.activations.collection import Collection
from demur_calibrate.arrays import Features, Indices, joined
from demur_calibrate.data.split import FIT
from demur_calibrate.detectors.examples import Examples
from demur_calibrate.families.family import Family
from demur_calibrate.figures.outcomes import (
    CONFIRMED,
    DEGRADED,
    IGNORED,
    outcomes,
)

# For a graph whose answer was learnt from the fit part. From some positions of a family, their
# features and their folds, it gives the features with cross-fitted logits.
AsIfUnseen = Callable[[Family, Indices, Features, Indices], Features]


def fit_examples(
    collection: Collection, keep_degraded: bool, as_if_unseen: AsIfUnseen | None
) -> Examples:
    images, batches = collection.images, []
    folds = collection.folds()
    left_out = (IGNORED,) if keep_degraded else (IGNORED, DEGRADED)
    for family in collection.families:
        for positions, features in collection.harvest.read(family, collection.in_part(family, FIT)):
            sources = family.sources[positions]
            if as_if_unseen and not family.attack:  # an attack is aimed at the answer that ships
                features = as_if_unseen(family, positions, features, folds[sources])
            outcome = outcomes(family.kind, features["logits"].argmax(1), images.labels[sources])
            if family.kind == "misclassified":
                outcome = np.where(outcome == IGNORED, CONFIRMED, outcome)
            finite = np.all([np.isfinite(values).all(1) for values in features.values()], 0)
            columns = {
                "outcome": outcome,
                "member": np.where(outcome == "ood", "ood", family.member),
                "label": images.labels[sources],
                "group": images.groups[sources],
                "fold": folds[sources],
            }
            rows = finite & ~np.isin(outcome, left_out)
            batches.append({name: values[rows] for name, values in (features | columns).items()})
    arrays = joined(batches)
    described = [arrays.pop(name) for name in ("outcome", "member", "label", "group", "fold")]
    return Examples(arrays, *described)
