"""Tell the frames of a video from their scores, where nothing names their groups."""

import math

import numpy as np
from numpy.typing import NDArray

from demur.promises.threshold import Sample

_VIDEO, _FADED = 0.3, 0.1  # correlations of scores
_FEWEST_STRETCHES = 8


def likeness(sample: Sample, step: int = 1, least: float = _VIDEO) -> float:
    """The correlation of scores `step` apart, or 0 unless it is over `least` and beyond chance.

    It is taken within a class, so that classes stored one after another do not look like video.
    """
    order = np.argsort(sample.answer, kind="stable")
    answers, groups = sample.answer[order], sample.group[order]
    ranks = np.argsort(np.argsort(sample.score))[order]
    centred = ranks - (np.bincount(answers, ranks) / np.maximum(np.bincount(answers), 1))[answers]
    apart = (answers[:-step] == answers[step:]) & (groups[:-step] != groups[step:])
    first, second = centred[:-step][apart], centred[step:][apart]
    found = float(first @ second / (math.sqrt((first @ first) * (second @ second)) + 1e-9))
    return found if found > max(least, 4 / math.sqrt(len(first) + 1)) else 0.0


def in_stretches(sample: Sample) -> tuple[NDArray[np.int64], str] | None:
    """Groups that outlast the likeness of neighbours, and a note. None for independent images."""
    if not likeness(sample):
        return None
    reach = 2
    while likeness(sample, reach, _FADED):
        reach *= 2
    length = max(min(2 * reach, len(sample.score) // _FEWEST_STRETCHES), 2)
    _, first_rows, own = np.unique(sample.group, return_index=True, return_inverse=True)
    groups = np.unique(first_rows // length, return_inverse=True)[1][own]
    return groups, (
        "Neighbouring images have like scores, as frames of a video do, so the intervals take "
        f"each {length:,} in a row as one group. --group is surer: name what they share, or give "
        "--group '.*' if each stands alone."
    )
