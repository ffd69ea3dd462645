"""Try the classifier on a few images before any long work, and say how long that will take."""

import sys
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import pdist, squareform

from demur.data.image_set import ImageSet
from demur.data.labels import class_indices
from demur.errors import DemurError, ImageError
from demur.format.card import TensorInput
from demur.format.guard_file import TENSOR
from demur.images.preparing import Pixels, prepare
from demur.promises.binomial import at_most
from demur.promises.promise import Mask
from demur_calibrate.activations import sanity
from demur_calibrate.arrays import Indices
from demur_calibrate.classifier.loading import Classifier
from demur_calibrate.classifier.lowered import Lowered
from demur_calibrate.families.plan import Planner
from demur_calibrate.graph.running import Session
from demur_calibrate.progress import progress_bar

_BATCH, _MOST_IMAGES, _MULTIPLY_ADDS = 16, 400, 10**11  # the last limits a costly model's images
_FIRST_FRAMES = 30  # of a video; later ones would take long to reach
_FEWEST_MISTAKES, _MENDED_SHARE = 8, 0.3  # that another input must mend, to stay a candidate
_NEAR_COPY = 0.15  # of the usual distance within a class
_DECISIVE = 60  # mistakes mended
# A weak model can gain a few points from more contrast alone, so another scaling must gain more.
_CHANCE, _LEAST_GAIN, _CLEAR_GAIN = 0.001, 0.03, 0.12
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CAFFE = (0.4815, 0.4578, 0.4079), (1 / 255,) * 3
_SCALINGS = [((0.0,), (1.0,)), ((0.5,), (0.5,)), _IMAGENET, ((0.0,), (1 / 255,)), _CAFFE]
_SECONDS_AN_IMAGE, _SECONDS_TO_FIT = 0.002, 20  # to make one; and whatever the model


def check_input(
    classifier: Classifier, lowered: Lowered, data: ImageSet, doubt: bool, seed: int, progress: bool
) -> float:
    """Seconds an image. With `doubt`, other channel orders and scalings are tried too."""
    session = Session(classifier.graph.model, 1 if lowered.one_at_a_time else _BATCH)
    count = lowered.widths["logits"]

    def answer(form: TensorInput, pixels: Pixels) -> Indices:
        if not len(pixels):
            return np.zeros(0, np.int64)
        return np.asarray(session({TENSOR: form.from_pixels(pixels)})["logits"].argmax(1))

    mended = dict.fromkeys(_other_inputs(classifier.tensor) if doubt else (), 0)
    enough = min(_MULTIPLY_ADDS // (lowered.multiply_adds + 1), _MOST_IMAGES)
    batches, answers, labels, seconds = [], np.zeros(0, np.int64), np.zeros(0, np.int64), []
    with progress_bar("Checking accuracy", 1, progress) as bar:
        for pixels, truth in _sample(classifier, data, seed):
            start = time.perf_counter()
            own = answer(classifier.tensor, pixels)
            seconds.append((time.perf_counter() - start) / len(own))
            batches.append(pixels)
            answers, labels, wrong = np.r_[answers, own], np.r_[labels, truth], own != truth
            mistakes = (answers != labels).sum()
            for form in list(mended):
                mended[form] += (answer(form, pixels[wrong]) == truth[wrong]).sum()
                if mistakes >= _FEWEST_MISTAKES and mended[form] < _MENDED_SHARE * mistakes:
                    del mended[form]
            undecided = any(mended.values()) and len(labels) < 3 * enough
            settled = not sanity.chance_accuracy(answers, labels, count) and not undecided
            if (len(labels) >= enough and settled) or max(mended.values(), default=0) >= _DECISIVE:
                break
        bar.update()
    if not batches:
        return 0.0  # reading them all will say why
    if any(mended.values()):
        best = next(form for form in mended if mended[form] >= 0.85 * max(mended.values()))
        theirs = np.concatenate([answer(best, pixels) for pixels in batches])
        _refuse_if_better(
            best,
            replace(best, bgr=not best.bgr) == classifier.tensor,
            theirs == labels,
            answers == labels,
            _distinct(np.concatenate(batches), labels),
        )
    if problem := sanity.chance_accuracy(answers, labels, count):
        raise DemurError(problem)
    return min(seconds)


def _sample(classifier: Classifier, data: ImageSet, seed: int) -> Iterator[tuple[Pixels, Indices]]:
    labels = class_indices(data, classifier.classes, classifier.aliases)
    rows = np.random.default_rng(seed).permutation(len(data))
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


def _other_inputs(own: TensorInput) -> list[TensorInput]:
    """The likeliest first: of several that do about as well, that one is named."""
    channels = len(own.mean)
    forms = [replace(own, bgr=not own.bgr)] if channels == 3 else []
    for scaling in _SCALINGS:
        for bgr in (False, True) if channels == 3 else (False,) * (len(scaling[0]) == 1):
            mean, std = ((v * 3)[:channels][:: -1 if bgr else 1] for v in scaling)
            forms.append(replace(own, mean=mean, std=std, bgr=bgr))
    return [form for form in forms if form != own]


def _distinct(pixels: Pixels, labels: Indices) -> Mask:
    """All but the near-copies of an earlier image: many frames of one thing are one witness."""
    step, distinct = max(max(pixels.shape[1:3]) // 32, 1), np.ones(len(labels), bool)
    for label in np.flatnonzero(np.bincount(labels) > 1):
        rows = np.flatnonzero(labels == label)
        apart = pdist(pixels[rows, ::step, ::step].reshape(len(rows), -1))
        near = squareform(apart <= _NEAR_COPY * np.quantile(apart, 0.75))
        distinct[rows] = ~np.tril(near).any(1)
    return distinct


def _refuse_if_better(
    form: TensorInput, swapped: bool, theirs: Mask, ours: Mask, distinct: Mask
) -> None:
    """McNemar's exact test."""
    lost, differing = int((ours & ~theirs)[distinct].sum()), int((ours != theirs)[distinct].sum())
    gain = theirs.mean() - ours.mean()
    if gain < _LEAST_GAIN or at_most(lost, differing, 0.5)[-1] > _CHANCE:
        return
    mean, std = (
        ",".join(
            "1/255" if v == 1 / 255 else f"{v:g}" for v in values[: 1 if len({*values}) == 1 else 3]
        )
        for values in (form.mean, form.std)
    )
    order = "--bgr " if form.bgr else "--no-bgr " if len(form.mean) == 3 else ""
    finding = (
        f"The model gets {ours.mean():.0%} of {len(ours):,} labelled images right, but "
        f"{theirs.mean():.0%} with {order}--mean {mean} --std {std}"
    )
    if swapped or gain >= min(_CLEAR_GAIN, 0.75 * (1 - ours.mean())):
        raise DemurError(
            f"{finding}, so this is probably not the input that it was trained on. Give those "
            "options, or what its training used; or --skip input-check to go on as it is."
        )
    warnings.warn(f"{finding}. Check what its training used.", stacklevel=5)


def tell_time_left(planner: Planner, seconds: float, looks: int) -> None:
    """A range, since errors are made only for as long as they help."""
    least, most = (
        (looks * passes * seconds + images * _SECONDS_AN_IMAGE + _SECONDS_TO_FIT) / 60
        for images, passes in (planner.work(everything) for everything in (False, True))
    )
    low = max(round(least), 1)
    print(
        f"About {low:,} to {max(round(1.3 * most), low + 1):,} minutes left, "
        "or less if this resumes a run.",
        file=sys.stderr,
    )
