"""The activations of the fit part, with what each image counts as."""

import numpy as np

from demur_calibrate.activations.collection import Collection
from demur_calibrate.arrays import joined
from demur_calibrate.data.split import FIT
from demur_calibrate.detectors.examples import Examples
from demur_calibrate.detectors.second_opinion import Opinion
from demur_calibrate.figures.outcomes import (
    CONFIRMED,
    DEGRADED,
    IGNORED,
    outcomes,
)


def fit_examples(collection: Collection, keep_degraded: bool, refit: Opinion | None) -> Examples:
    images, batches = collection.images, []
    folds = collection.folds()
    left_out = (IGNORED,) if keep_degraded else (IGNORED, DEGRADED)
    for family in collection.families:
        for positions, features in collection.harvest.read(family, collection.in_part(family, FIT)):
            sources = family.sources[positions]
            if refit and not family.attack:  # an attack is aimed at the layer that ships
                features = refit.as_if_unseen(features, folds[sources])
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
