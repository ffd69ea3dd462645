"""Deal the given images' groups into parts, and classify them."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from demur.data.alike import are_grouped
from demur.data.linking import sharing, united
from demur.errors import DemurError
from demur.promises.promise import Promise
from demur_calibrate.activations.harvest import Harvest
from demur_calibrate.arrays import Indices
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.data.split import Split, split_groups
from demur_calibrate.families.family import Family

MOST_FITTED, MOST_FITTED_VALUES = 10_000, 30_000_000


def independent(images: Catalogue) -> Catalogue:
    """Fit for a promise: its groups are known, and no stalled shot weighs too much."""
    if (alike := images.alike) is None:
        return images
    if alike.doubtful:
        raise DemurError(str(alike.note))
    if alike.note:
        warnings.warn(alike.note, stacklevel=4)  # at once, since it may be why the run stops
    entries, surplus = images.entries(0), images.surplus.copy()
    exact = sharing([[images.fingerprints[entry]] for entry in entries])
    if not are_grouped(alike.groups) or are_grouped(alike.copies):
        surplus[entries] = _past_the_usual_number(united(alike.copies, exact))
    note = f"{surplus.sum():,} images repeat another unusually often, and were left out."
    return replace(images, surplus=surplus, notes=[*images.notes, *[note] * bool(surplus.any())])


def _past_the_usual_number(copies: Indices) -> NDArray[np.bool_]:
    """One stalled shot among stills would otherwise weigh as much as all the allowed rejections."""
    sizes, order = np.bincount(copies)[copies], np.argsort(copies, kind="stable")
    turn, usual = np.empty_like(order), np.median(sizes)
    turn[order] = np.arange(len(order)) - np.searchsorted(copies[order], copies[order])
    return np.asarray((sizes > 2 * usual) & (turn >= usual))


def deal(images: Catalogue, widths: Mapping[str, int], promise: Promise, seed: int) -> Split:
    most_fitted = min(MOST_FITTED, MOST_FITTED_VALUES // sum(widths.values()))
    labelled = (images.set_of == 0) & ~images.surplus
    split = split_groups(images.groups, labelled, most_fitted, promise, seed)
    # Kept frames count in no figure, so none is held out unless DATA shares its group.
    kept = np.array([*map(images.is_only_fitted, range(len(images.sets)))])[images.set_of]
    spare = np.isin(images.groups, images.groups[kept]) & (split.places >= split.length)
    return replace(split, places=np.where(spare, -1, split.places))


def classify(
    harvest: Harvest, images: Catalogue, given: Sequence[Family], logits: str = "logits"
) -> Indices:
    """The answer to each entry of DATA, and -2 for the rest, which is no label."""
    harvest.gather("Classifying", given)
    answers = np.full(len(images.labels), -2)
    for entries, features in harvest.read(given[0]):
        answers[entries] = features[logits].argmax(1)
    return answers
