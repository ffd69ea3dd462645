"""Rank DATA's labels by how unlikely each is, to a model that did not learn from it.

This is the self-confidence of Northcutt, Jiang and Chuang (2021), "Confident learning". The model
is the second opinion's last layer, cross-validated over all of DATA, since the classifier alone
would name every image that a new camera makes hard for it. Nothing else uses these layers, so the
held-out part stays held out.
"""

import numpy as np
from scipy.special import log_softmax

from demur_calibrate.activations.harvest import Harvest
from demur_calibrate.arrays import Indices, finite_rows, joined
from demur_calibrate.classifier.refitted import taps_of
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.data.split import group_folds
from demur_calibrate.detectors.examples import Examples
from demur_calibrate.detectors.second_opinion import Opinion, refit_last_layer
from demur_calibrate.families.family import Family, given_families
from demur_calibrate.figures.outcomes import CLEAN, DATA, outcomes
from demur_calibrate.folder.suspects import Suspect
from demur_calibrate.progress import progress_bar

_MOST_TAUGHT = 2000  # images; more would take longer than they help
_LISTED = np.log(0.5)  # a label that is more likely wrong than right


def suspect_labels(harvest: Harvest, seed: int, progress: bool) -> list[Suspect]:
    """DATA's images whose labels are more likely wrong than right, the most suspect first."""
    images = harvest.images
    data = given_families(images)[DATA]
    labels, groups = images.labels[data.sources], images.groups[data.sources]
    taught = np.sort(np.random.default_rng(seed).permutation(images.with_class)[:_MOST_TAUGHT])
    # Groups outside the sample get fold 0: no layer learnt them.
    fold_of_group = np.zeros(groups.max() + 1, np.int64)
    fold_of_group[groups[taught]] = group_folds(labels[taught], groups[taught], seed)
    folds = fold_of_group[groups]
    with progress_bar("Checking labels", 1, progress) as bar:
        opinion = _opinion(images, harvest, data, taught, folds) if len(taught) else None
        bar.update()
    parts = []
    for entries, features in harvest.read(data):
        logits = features["logits"]
        if opinion:
            logits = opinion.cross_fitted(taps_of(features), logits, folds[entries])
        with np.errstate(invalid="ignore"):  # an image that overflows has no probability
            own = log_softmax(logits.astype(float), 1)[np.arange(len(entries)), labels[entries]]
        parts.append({"own": own, "likeliest": logits.argmax(1)})
    own, likeliest = joined(parts).values()

    given = images.data
    listed = (labels >= 0) & (given.disputed | (given.counted & (own < _LISTED)))
    return [
        Suspect(
            entry,
            int(groups[entry]),
            images.name(entry),
            int(labels[entry]),
            int(likeliest[entry]),
            float(np.exp(own[entry])),
            images.name(given.rivals[entry]) if given.disputed[entry] else "",
        )
        for entry in np.lexsort((own, ~given.disputed)).tolist()
        if listed[entry]
    ]


def _opinion(
    images: Catalogue, harvest: Harvest, data: Family, rows: Indices, folds: Indices
) -> Opinion | None:
    """The last layer refitted on these rows, or None where the classes have too few images."""
    features = joined([part for _, part in harvest.read(data, np.isin(data.sources, rows))])
    labels = images.labels[rows]
    outcome = outcomes(CLEAN, features["logits"].argmax(1), labels)
    examples = Examples(features, outcome, outcome, labels, images.groups[rows], folds[rows])
    finite = finite_rows(features)
    return refit_last_layer(examples[finite]) if finite.any() else None
