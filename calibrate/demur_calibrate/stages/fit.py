"""Fit a detector on the fit part."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from demur.errors import DemurError
from demur.promises.promise import DEFAULT_RATE, Promise
from demur_calibrate.activations.collection import Collection
from demur_calibrate.arrays import joined
from demur_calibrate.classifier.lowered import Lowered
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.data.split import FIT
from demur_calibrate.detectors.dead_frames import dead_frame_rule
from demur_calibrate.detectors.density import points_a_class
from demur_calibrate.detectors.examples import FOLDS, Examples, Fitted, Training
from demur_calibrate.detectors.second_opinion import Opinion
from demur_calibrate.detectors.table import DETECTORS
from demur_calibrate.families.family import Family
from demur_calibrate.figures.outcomes import (
    CHANGED,
    CLEAN,
    CONFIRMED,
    DEGRADED,
    GOOD,
    IGNORED,
    NOISY,
    outcomes,
)
from demur_calibrate.folder.tensor_names import FRAME, PENULTIMATE
from demur_calibrate.progress import progress_bar


def training_for(
    collection: Collection,
    lowered: Lowered,
    keep_degraded: bool,
    reference: Catalogue | None,
    bandwidth: float | None,
    seed: int,
    refit: Opinion | None,
) -> tuple[Training, list[str]]:
    examples = fit_examples(collection, keep_degraded, refit)
    if (examples.outcome == GOOD).sum() < 10:
        raise DemurError("The fit part has under 10 correctly classified images. Give more images.")
    points, notes = (
        _reference_examples(collection, reference, lowered.widths, seed)
        if reference
        else (None, [])
    )
    attempted = frozenset(family.member for family in collection.families) - {CLEAN, NOISY, CHANGED}
    tap_widths = list(lowered.taps.values())
    return Training(examples, lowered.widths, tap_widths, points, bandwidth, seed, attempted), notes


def fit_detector(detector: str, training: Training, own_dropout: bool, progress: bool) -> Fitted:
    with progress_bar("Fitting", 1, progress) as bar:
        fitted = DETECTORS[detector](training)
        bar.update()
    if detector != "feinman" or own_dropout:
        return fitted
    note = "The network has no dropout, so masks of rate 0.5 are on its penultimate layer."
    return replace(fitted, notes=[note, *fitted.notes])


def with_dead_rule(training: Training, promise: Promise) -> Training:
    examples = training.examples
    rate = DEFAULT_RATE if promise.reads_mistakes else promise.rate
    as_given = (examples.outcome == GOOD) & (examples.member == CLEAN)
    return replace(training, dead_rule=dead_frame_rule(examples.features[FRAME][as_given], rate))


def fit_examples(collection: Collection, keep_degraded: bool, refit: Opinion | None) -> Examples:
    images, batches = collection.images, []
    left_out = (IGNORED,) if keep_degraded else (IGNORED, DEGRADED)
    for family in collection.families:
        for positions, features in collection.harvest.read(family, collection.in_part(family, FIT)):
            sources = family.sources[positions]
            if refit and not family.attack:  # an attack is aimed at the layer that ships
                features = refit.as_if_unseen(features, images.groups[sources] % FOLDS)
            outcome = outcomes(family.kind, features["logits"].argmax(1), images.labels[sources])
            if family.kind == "misclassified":
                outcome = np.where(outcome == IGNORED, CONFIRMED, outcome)
            finite = np.all([np.isfinite(values).all(1) for values in features.values()], 0)
            columns = {
                "outcome": outcome,
                "member": np.where(outcome == "ood", "ood", family.member),
                "label": images.labels[sources],
                "group": images.groups[sources],
            }
            rows = finite & ~np.isin(outcome, left_out)
            batches.append({name: values[rows] for name, values in (features | columns).items()})
    arrays = joined(batches)
    described = [arrays.pop(name) for name in ("outcome", "member", "label", "group")]
    return Examples(arrays, *described)


def _reference_examples(
    collection: Collection, reference: Catalogue, widths: Mapping[str, int], seed: int
) -> tuple[Examples, list[str]]:
    """As many of each class as the density keeps, and none that is also among the user's images:
    one that found itself there would score too well."""
    given = set(collection.images.fingerprints)
    fresh = np.flatnonzero([value not in given for value in reference.fingerprints])
    if not len(fresh):
        raise DemurError("Every --reference image is also in DATA. Give the training images.")
    notes = []
    if repeated := len(reference.fingerprints) - len(fresh):
        notes.append(f"{repeated:,} reference images are also in the data, and were left out.")
    notes += reference.notes
    cap = points_a_class(widths["logits"], widths[PENULTIMATE])
    fresh = np.random.default_rng(seed).permutation(fresh)
    labels = reference.labels[fresh]
    entries = np.concatenate([fresh[labels == label][:cap] for label in np.unique(labels)])
    recipe = b"".join(reference.fingerprints[entry] for entry in entries).hex()
    nowhere = np.zeros(len(entries), np.int64)
    family = Family(
        "reference",
        CLEAN,
        CLEAN,
        nowhere,
        nowhere,
        lambda at: reference.pixels(entries[at]),
        recipe=recipe,
    )
    collection.harvest.gather("Reading the reference", [family])
    hidden = np.concatenate([f[PENULTIMATE] for _, f in collection.harvest.read(family)])
    kinds = np.full(len(entries), GOOD)
    examples = Examples(
        {PENULTIMATE: hidden}, kinds, kinds, reference.labels[entries], reference.groups[entries]
    )
    return examples[np.isfinite(hidden).all(1)], notes
