"""Make the graph that ships, and see that it still classifies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from demur.errors import DemurError
from demur.format.card import Precision
from demur.images.preparing import Pixels
from demur_calibrate.activations import sanity
from demur_calibrate.arrays import Indices
from demur_calibrate.classifier.lowered import Lowered
from demur_calibrate.classifier.precision import converting
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.data.split import Split
from demur_calibrate.progress import progress_bar

_RANGE_IMAGES = 256


def check_convertible(lowered: Lowered, precision: Precision) -> None:
    if precision not in ("fp32", lowered.precision) and lowered.precision != "fp32":
        raise DemurError(f"The model is already {lowered.precision}. Leave --precision out.")


def at_precision(
    lowered: Lowered, precision: Precision, images: Catalogue, split: Split, progress: bool
) -> Lowered:
    if precision in ("fp32", lowered.precision):
        return lowered
    batches = _batches(lowered, images, _ranging(split), "Converting precision", progress)
    model = converting.convert(lowered.model, precision, batches)
    return replace(lowered, model=model, precision=precision)


def accuracy_notes(
    images: Catalogue,
    classes: Sequence[str],
    split: Split,
    answers: Indices,
    originals: Indices,
    converted_to: Precision | None,
) -> list[str]:
    """Of classes that seem misnamed, and of what converting has cost against the `originals`."""
    labels = images.labels
    data = np.flatnonzero((images.set_of == 0) & (labels >= 0))
    if problem := sanity.chance_accuracy(originals[data], labels[data], len(classes)):
        raise DemurError(problem)
    notes = sanity.misnamed_classes_note(answers[data], labels[data], classes)
    if converted_to:
        unseen = np.setdiff1d(data, _ranging(split))
        before, after = (found[unseen] == labels[unseen] for found in (originals, answers))
        notes.append(sanity.precision_note(converted_to, before, after))
    return notes


def _ranging(split: Split) -> Indices:
    return split.always_fitted()[:_RANGE_IMAGES]


def _batches(
    lowered: Lowered, images: Catalogue, entries: Indices, description: str, progress: bool
) -> Iterator[Pixels]:
    size = 1 if lowered.one_at_a_time else lowered.batch
    with progress_bar(description, len(entries), progress) as bar:
        for start in range(0, len(entries), size):
            yield (batch := images.batch(entries[start : start + size]))
            bar.update(len(batch))
