"""Every given image, in its group, and the groups dealt into a fit and a held-out part."""

import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from demur.data.alike import are_grouped
from demur.data.linking import linked, united
from demur.promises.promise import Promise
from demur_calibrate.arrays import Indices
from demur_calibrate.data.catalogue import Catalogue, catalogue
from demur_calibrate.data.split import Split, split_groups
from demur_calibrate.families.plan import Planner
from demur_calibrate.figures.outcomes import DATA
from demur_calibrate.stages.network import Loaded

MOST_FITTED, MOST_FITTED_VALUES = 10_000, 30_000_000
_SECONDS_AN_IMAGE, _SECONDS_TO_FIT = 0.002, 20  # to make one; and whatever the model


@dataclass(frozen=True)
class Dealt(Loaded):
    images: Catalogue
    references: Catalogue | None
    planner: Planner  # its split is the same for every promise, so that all share their errors


def deal_images(job: Loaded) -> Dealt:
    classifier, lowered = job.classifier, job.lowered
    known = classifier.preparation, classifier.classes, classifier.aliases
    images = independent(catalogue(job.sets, *known, job.group, job.progress))
    references = (
        catalogue(job.reference_sets, *known, ".*", job.progress) if job.reference_sets else None
    )
    split = _split(images, lowered.widths, job.promise, job.seed)
    planner = Planner(
        images, split, lowered.multiply_adds, job.wanted, job.seed, job.detector.learns_cameras
    )
    if job.progress:
        _tell_time_left(planner, job.seconds_an_image * job.looks)
    return Dealt(**vars(job), images=images, references=references, planner=planner)


def independent(images: Catalogue) -> Catalogue:
    """Fit for a promise: its groups are known, and no stalled shot weighs too much."""
    if (alike := images.alike) is None:
        return images
    alike.require_certainty()
    if alike.note:
        warnings.warn(alike.note, stacklevel=5)  # at once, since it may be why the run stops
    entries, surplus = images.entries(DATA), images.surplus.copy()
    exact = linked([images.fingerprints[entry] for entry in entries])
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


def _split(images: Catalogue, widths: Mapping[str, int], promise: Promise, seed: int) -> Split:
    most_fitted = min(MOST_FITTED, MOST_FITTED_VALUES // sum(widths.values()))
    labelled = (images.set_of == DATA) & ~images.surplus
    split = split_groups(images.groups, labelled, most_fitted, promise, seed)
    # Kept frames count in no figure, so none is held out unless DATA shares its group.
    kept = np.array([*map(images.is_only_fitted, range(len(images.sets)))])[images.set_of]
    spare = np.isin(images.groups, images.groups[kept]) & (split.places >= split.length)
    return replace(split, places=np.where(spare, -1, split.places))


def _tell_time_left(planner: Planner, seconds_a_pass: float) -> None:
    """A range, since errors are made only for as long as they help."""
    least, most = (
        (passes * seconds_a_pass + images * _SECONDS_AN_IMAGE + _SECONDS_TO_FIT) / 60
        for images, passes in (planner.work(everything) for everything in (False, True))
    )
    low = max(round(least), 1)
    print(
        f"About {low:,} to {max(round(1.3 * most), low + 1):,} minutes left, "
        "or less if this resumes a run.",
        file=sys.stderr,
    )
