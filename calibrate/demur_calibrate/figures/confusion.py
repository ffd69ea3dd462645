"""Which accepted answers were given to which images, in a table that stays small."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur_calibrate.figures.outcomes import DATA
from demur_calibrate.figures.scored import Scored

_MOST_CLASSES, _MOST_PAIRS = 16, 40
OTHERS, STRANGERS = "all other classes", "none of the classes"


@dataclass(frozen=True)
class Confusion:
    answers: list[str]
    rows: list[tuple[str, list[int]]]  # by truth, in the order of `answers`
    others_wrong: int  # within the classes that share one row and column
    pairs: list[tuple[str, str, int]]  # the commonest truths and answers, if classes were merged


def confusion(scored: Scored, classes: Sequence[str]) -> Confusion:
    """Of DATA and of given strangers. The classes that are confused most get their own rows."""
    rows = ((scored.family_index == DATA) | (scored.label < 0)) & ~scored.rejected
    truth, answer = scored.label[rows], scored.predicted[rows]
    wrong, names = truth != answer, [*classes, STRANGERS]
    seen = np.union1d(truth[truth >= 0], answer)
    confused = np.bincount(
        np.r_[truth, answer][np.r_[wrong & (truth >= 0), wrong]], None, len(classes)
    )
    shown = np.sort(seen[np.argsort(-confused[seen], kind="stable")[:_MOST_CLASSES]])

    others = len(shown)
    places = np.full(len(names), others)
    places[shown], places[-1] = np.arange(others), others + 1
    counts = np.zeros((others + 2, others + 1), int)
    np.add.at(counts, (places[truth], places[answer]), 1)
    headings = [classes[at] for at in shown] + [OTHERS] * (len(seen) > others)
    table = [(name, counts[at, : len(headings)].tolist()) for at, name in enumerate(headings)]
    if (scored.label < 0).any():
        table.append((STRANGERS, counts[-1, : len(headings)].tolist()))

    pairs, times = np.unique(np.c_[truth, answer][wrong], axis=0, return_counts=True)
    commonest = np.argsort(-times, kind="stable")[: _MOST_PAIRS * (len(seen) > others)]
    return Confusion(
        headings,
        table,
        int((wrong & (places[truth] == others) & (places[answer] == others)).sum()),
        [(names[pairs[at, 0]], names[pairs[at, 1]], int(times[at])) for at in commonest],
    )
