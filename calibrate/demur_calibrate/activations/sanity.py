"""Checks on the classifier's answers to clean images, before anything is learnt from them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

_MISNAMED_SHARE, _MISNAMED_IMAGES, _MISNAMED_SHOWN = 0.6, 8, 4


def chance_accuracy(
    predicted: NDArray[np.int64], labels: NDArray[np.int64], classes: int
) -> str | None:
    """Why calibration must stop, if it must. Chance is what these answers would score if they were
    dealt to the images at random."""
    accuracy = (predicted == labels).mean()
    shares = [
        np.bincount(values, minlength=classes) / len(labels) for values in (predicted, labels)
    ]
    chance = float(shares[0] @ shares[1])
    one_class = shares[1].max() > 0.9 and accuracy > 0.8  # then luck and skill look alike
    rematched = _best_renumbering(predicted, labels)
    wrong_order = rematched > 0.5 and rematched > accuracy + 0.3
    if one_class or (accuracy > chance + 0.15 * (1 - chance) and not wrong_order):
        return None
    hint = (
        f" With its classes in another order it would get {rematched:.0%}." if wrong_order else ""
    )
    return (
        f"The model gets {accuracy:.1%} of {len(labels):,} labelled images right, where chance is "
        f"{chance:.1%}, so the detector would learn from false errors.{hint} Likely causes: the "
        "class order (--classes), the mean and deviation (--mean and --std are for pixels in "
        "0..1; a model of 0..255 pixels needs --std 1/255), the channel order (--bgr), "
        "or missing --weights."
    )


def _best_renumbering(predicted: NDArray[np.int64], labels: NDArray[np.int64]) -> float:
    rows, columns = (np.unique(values, return_inverse=True)[1] for values in (predicted, labels))
    if len(labels) < 8 * (columns.max() + 1):
        return 0.0  # with few images a class, some renumbering fits any answers
    counts = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(counts, (rows, columns), 1)
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / len(labels))


def misnamed_classes_note(
    predicted: NDArray[np.int64], labels: NDArray[np.int64], classes: Sequence[str]
) -> list[str]:
    """Two swapped names cost too little accuracy to stop the run, but would ship in the guard."""
    wrong, totals = predicted != labels, np.bincount(labels)
    pairs, counts = np.unique(np.c_[labels, predicted][wrong], axis=0, return_counts=True)
    found = [
        f"{count} of {totals[label]} images of {classes[label]!r} are called {classes[answer]!r}"
        for (label, answer), count in zip(pairs, counts, strict=True)
        if count >= max(_MISNAMED_IMAGES, _MISNAMED_SHARE * totals[label])
    ]
    if not found:
        return []
    return [
        f"Your network takes one class for another: {'; '.join(found[:_MISNAMED_SHOWN])}. "
        "If your labels are right, your camera is unlike its training set's, which --finetune "
        "mends. If classes are misnamed, correct the labels or the order of --classes. Wrong "
        "--mean and --std can also cause it."
    ]
