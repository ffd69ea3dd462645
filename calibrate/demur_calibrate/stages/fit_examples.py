"""The activations of the fit part, with what each image counts as."""

from collections.abc import Callable

import numpy as np

from demur_calibrate.activations.collection import Collection
from demur_calibrate.arrays import Features, Indices, finite_rows, joined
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
    images, descriptions = collection.images, []
    in_fit_part = [collection.in_part(family, FIT) for family in collection.families]
    most = sum(int(wanted.sum()) for wanted in in_fit_part)
    # Filled in place, since joining batches would hold a wide network's activations twice.
    taps: Features = {}
    count = 0
    folds = collection.folds()
    left_out = (IGNORED,) if keep_degraded else (IGNORED, DEGRADED)
    for family, wanted in zip(collection.families, in_fit_part, strict=True):
        for positions, features in collection.harvest.read(family, wanted):
            sources = family.sources[positions]
            if as_if_unseen and not family.attack:  # an attack is aimed at the answer that ships
                features = as_if_unseen(family, positions, features, folds[sources])
            outcome = outcomes(family.kind, features["logits"].argmax(1), images.labels[sources])
            if family.kind == "misclassified":
                outcome = np.where(outcome == IGNORED, CONFIRMED, outcome)
            finite = finite_rows(features)
            columns = {
                "outcome": outcome,
                "member": np.where(outcome == "ood", "ood", family.member),
                "label": images.labels[sources],
                "group": images.groups[sources],
                "fold": folds[sources],
            }
            rows = finite & ~np.isin(outcome, left_out)
            descriptions.append({name: values[rows] for name, values in columns.items()})
            taps = taps or {
                name: np.empty((most, values.shape[1]), np.float32)
                for name, values in features.items()
            }
            for name, values in taps.items():
                values[count : count + rows.sum()] = features[name][rows]
            count += rows.sum()
    return Examples({name: values[:count] for name, values in taps.items()}, **joined(descriptions))
