"""Every given image, in its group, and the groups dealt into a fit and a held-out part."""

import sys
import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from demur.cataloguing import Entries
from demur.errors import DemurError
from demur.promises.promise import Promise
from demur_calibrate.arrays import Indices
from demur_calibrate.classifier.loading import Classifier
from demur_calibrate.data.catalogue import Catalogue, catalogue
from demur_calibrate.data.split import Split, split_groups
from demur_calibrate.families.plan import Planner
from demur_calibrate.figures.outcomes import DATA
from demur_calibrate.stages.request import Sets

MOST_FITTED, MOST_FITTED_VALUES = 10_000, 30_000_000
_SECONDS_AN_IMAGE = 0.002  # to make one
_SECONDS_TO_FIT = 20


def read_images(sets: Sets, classifier: Classifier, group: str | None, progress: bool) -> Catalogue:
    """Every readable image of these sets, with its label and its group."""
    return catalogue(
        sets, classifier.preparation, classifier.classes, classifier.aliases, group, progress
    )


def deal_groups(images: Catalogue, widths: Mapping[str, int], promise: Promise, seed: int) -> Split:
    """The fit and the held-out part. `widths` are the taps', which limit how many are fitted."""
    _check_groups(images.data)
    most_fitted = min(MOST_FITTED, MOST_FITTED_VALUES // sum(widths.values()))
    labelled = (images.set_of == DATA) & ~images.surplus
    split = split_groups(images.groups, labelled, most_fitted, promise, seed)
    # Kept frames count in no figure, so none is held out unless DATA shares its group.
    kept = np.array([*map(images.is_only_fitted, range(len(images.sets)))])[images.set_of]
    spare = np.isin(images.groups, images.groups[kept]) & (split.places >= split.length)
    return replace(split, places=np.where(spare, -1, split.places))


def hold_out_enough(
    split: Split, answers: Indices, images: Catalogue, promise: Promise, is_tuned: bool
) -> Split:
    """The split, with as many groups held out as the promise needs of these answers."""
    if is_tuned:
        return split.widened_for_tuning(answers, images.labels, promise)
    try:
        return split.widened(answers, images.labels, promise)
    except DemurError as too_few:
        accuracy = np.mean((answers == images.labels)[images.with_class])
        if accuracy >= 0.5 or promise.reads_mistakes:
            raise
        raise DemurError(
            f"{too_few} Only right answers count, and the network gets {accuracy:.0%} right. "
            "With --finetune, fewer images may be enough."
        ) from None


def _check_groups(data: Entries) -> None:
    """Raises if the groups are doubtful, and warns of groups found and labels disputed."""
    if data.alike and data.alike.doubtful:
        raise DemurError(str(data.alike.note))
    for note in filter(None, [data.alike.note if data.alike else None, *data.disputes]):
        warnings.warn(note, stacklevel=5)


def tell_time_left(planner: Planner, seconds_a_pass: float, more_passes: int) -> None:
    """A range, since errors are made only for as long as they help."""
    least, most = (
        ((passes + more_passes) * seconds_a_pass + images * _SECONDS_AN_IMAGE + _SECONDS_TO_FIT)
        / 60
        for images, passes in (planner.work(everything) for everything in (False, True))
    )
    low = max(round(least), 1)
    print(
        f"About {low:,} to {max(round(1.3 * most), low + 1):,} minutes left, "
        "or less if this resumes a run.",
        file=sys.stderr,
    )
