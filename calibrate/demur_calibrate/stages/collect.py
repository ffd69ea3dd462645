"""Classify the given images, find their groups, and deal those into parts."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from demur.promises.promise import Promise
from demur_calibrate.activations.alike import NEAR_COPIES, alike_pairs
from demur_calibrate.activations.harvest import Harvest
from demur_calibrate.arrays import Indices
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.data.groups import connected
from demur_calibrate.data.split import Split, split_groups
from demur_calibrate.families.family import Family
from demur_calibrate.folder.tensor_names import DEPTHS, PENULTIMATE

MOST_FITTED, MOST_FITTED_VALUES = 10_000, 30_000_000
_MOST_CHANNELS = 512


def find_groups(harvest: Harvest, images: Catalogue, data: Family) -> Catalogue:
    """The catalogue with alike images of DATA in one group, and a note that says so."""
    rows = []
    for _, features in harvest.read(data):
        taps = features.get(DEPTHS, features[PENULTIMATE])  # the early ones see light and place
        rows.append(
            np.nan_to_num(taps[:, :: 1 + taps.shape[1] // _MOST_CHANNELS], posinf=0, neginf=0)
        )
    entries = data.sources
    found = alike_pairs(
        np.concatenate(rows), images.labels[entries] + 1, [*map(images.name, entries)]
    )
    groups, reasons = images.groups, list[str]()
    for what, (first, second) in found.items():
        merged = connected(groups[entries[first]], groups[entries[second]], groups.max() + 1)[
            groups
        ]
        if merged.max() < groups.max():
            groups, reasons = merged, [*reasons, what]
    copies = np.unique(images.fingerprints, return_inverse=True)[1]
    if NEAR_COPIES in found:
        first, second = (copies[entries[side]] for side in found[NEAR_COPIES])
        copies = connected(first, second, len(copies))[copies]
    surplus = np.zeros(len(groups), bool)
    surplus[entries] = _past_the_usual_number(copies[entries])
    notes = []
    if reasons:
        notes.append(
            f"DATA holds {' and '.join(reasons)}, which are not independent, so its "
            f"{len(entries):,} images were put into {len(np.unique(groups[entries])):,} groups. "
            "--group is surer: name what they share, or give --group '.*' if each stands alone."
        )
        warnings.warn(notes[0], stacklevel=4)  # at once, since it may be why the run stops
    if surplus.any():
        notes.append(f"{surplus.sum():,} images repeat another unusually often, and were left out.")
    return replace(images, groups=groups, surplus=surplus, notes=[*images.notes, *notes])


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
