"""Try the classifier before any long work."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from demur.data.alike import find_alike, sketch
from demur.data.image_set import ImageSet
from demur.data.labels import class_indices
from demur.errors import DemurError, ImageError
from demur.format.card import TensorInput
from demur.format.guard_file import TENSOR
from demur.images.preparing import Pixels, prepare
from demur.promises.promise import Mask
from demur_calibrate.activations import sanity
from demur_calibrate.arrays import Indices
from demur_calibrate.classifier import scalings
from demur_calibrate.classifier.loading import Classifier
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.families.family import INPUT_CHECK
from demur_calibrate.families.plan import Wanted
from demur_calibrate.graph.running import Session
from demur_calibrate.progress import progress_bar
from demur_calibrate.stages.network import Network

_BATCH, _MOST_IMAGES, _MULTIPLY_ADDS = 16, 400, 10**11  # the last limits a costly model's images
_FIRST_FRAMES = 30  # of a video; later ones would take long to reach
_FEWEST_MISTAKES, _MENDED_SHARE = 8, 0.3  # that another input must mend, to stay a candidate
_DECISIVE = 60  # mistakes mended
# A weak model can gain a few points from more contrast alone, so another scaling must gain more.
_CHANCE, _LEAST_GAIN, _CLEAR_GAIN = 0.001, 0.03, 0.12


def check_input(
    network: Network, data: ImageSet, wanted: Wanted, seed: int, progress: bool
) -> tuple[float, list[str]]:
    """The seconds that an image takes, and notes. Unless the model has proved its own input,
    other channel orders and scalings are tried, and one that is clearly better stops the run."""
    classifier, lowered = network.classifier, network.graph
    doubt = INPUT_CHECK in wanted.families and not classifier.input_is_proven
    session = Session(classifier.graph.model, 1 if lowered.one_at_a_time else _BATCH)
    count = lowered.widths["logits"]

    def answer(form: TensorInput, pixels: Pixels) -> Indices:
        if not len(pixels):
            return np.zeros(0, np.int64)
        return np.asarray(session({TENSOR: form.from_pixels(pixels)})["logits"].argmax(1))

    sample = _sample(classifier, data, seed)
    if not (first := list(islice(sample, 4))):
        return 0.0, []  # reading them all will say why
    others = scalings.candidates(classifier.tensor, np.concatenate([batch for batch, _ in first]))
    mended, notes = dict.fromkeys(others if doubt else (), 0), []
    enough = min(_MULTIPLY_ADDS // (lowered.multiply_adds + 1), _MOST_IMAGES)
    batches, answers, labels, seconds = [], np.zeros(0, np.int64), np.zeros(0, np.int64), []
    with progress_bar("Checking accuracy", 1, progress) as bar:
        for pixels, truth in chain(first, sample):
            start = time.perf_counter()
            own = answer(classifier.tensor, pixels)
            seconds.append((time.perf_counter() - start) / len(own))
            batches.append(pixels)
            answers = np.r_[answers, own]
            labels = np.r_[labels, truth]
            wrong = own != truth
            mistakes = (answers != labels).sum()
            for form in list(mended):
                mended[form] += (answer(form, pixels[wrong]) == truth[wrong]).sum()
                if mistakes >= _FEWEST_MISTAKES and mended[form] < _MENDED_SHARE * mistakes:
                    del mended[form]
            undecided = any(mended.values()) and len(labels) < 3 * enough
            settled = not sanity.chance_accuracy(answers, labels, count) and not undecided
            if len(labels) >= enough and (settled or max(mended.values(), default=0) >= _DECISIVE):
                break
        bar.update()
    if any(mended.values()):
        pixels = np.concatenate(batches)
        promising = [form for form in mended if 2 * mended[form] >= max(mended.values())]
        best = scalings.best_of(promising, lambda form: answer(form, pixels) == labels)
        notes = _refuse_if_better(
            best,
            replace(best, bgr=not best.bgr) == classifier.tensor,
            answer(best, pixels) == labels,
            answers == labels,
            _distinct(pixels, labels),
        )
    if problem := sanity.chance_accuracy(answers, labels, count):
        raise DemurError(problem)
    return min(seconds), notes


def check_accuracy(answers: Indices, images: Catalogue, classes: int) -> None:
    """Stops the run where the answers to all of DATA are no better than chance."""
    rows = images.with_class
    if problem := sanity.chance_accuracy(answers[rows], images.labels[rows], classes):
        raise DemurError(problem)


def _sample(classifier: Classifier, data: ImageSet, seed: int) -> Iterator[tuple[Pixels, Indices]]:
    labels = class_indices(data, classifier.classes, classifier.aliases)
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(labels >= 0))
    if data.has_video:
        groups = np.array(data.groups)
        early = (groups == "") | (groups != np.roll(groups, _FIRST_FRAMES))
        rows = rows[(rows < _FIRST_FRAMES) | early[rows]]
    for start in range(0, min(len(rows), _MOST_IMAGES), _BATCH):
        read = {}
        for row in rows[start : start + _BATCH].tolist():
            try:
                read[row] = prepare(data.read(row), classifier.preparation)
            except ImageError:
                continue  # the catalogue names it
        if read:
            yield np.stack(list(read.values())), labels[list(read)]


def _distinct(pixels: Pixels, labels: Indices) -> Indices:
    """The index of one image from each group of near-duplicates."""
    return np.unique(find_alike([*map(sketch, pixels)], labels).groups, return_index=True)[1]


def _refuse_if_better(
    form: TensorInput, swapped: bool, theirs: Mask, ours: Mask, distinct: Indices
) -> list[str]:
    gain = theirs.mean() - ours.mean()
    if gain < _LEAST_GAIN or scalings.chance_of_lead(theirs[distinct], ours[distinct]) > _CHANCE:
        return []
    finding = (
        f"The model gets {ours.mean():.0%} of {len(ours):,} labelled images right, but "
        f"{theirs.mean():.0%} with {scalings.as_options(form)}"
    )
    if swapped or gain >= min(_CLEAR_GAIN, (1 - ours.mean()) / 2):
        raise DemurError(
            f"{finding}, so this is probably not the input that it was trained on. Give what its "
            "training used, or else those options, the best that were found; or --skip "
            "input-check to go on as it is."
        )
    warnings.warn(note := f"{finding}. Check what its training used.", stacklevel=5)
    return [note]
