"""A guard's verdicts on labelled images, here, with the groups that those images form."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.data.group_names import group_names
from demur.data.image_set import ImageSet
from demur.data.labels import class_indices
from demur.errors import DemurError, ImageError
from demur.format.fingerprints import fingerprint
from demur.guard import Guard
from demur.promises.promise import Mask
from demur.promises.threshold import Sample, rankable


@dataclass(frozen=True)
class Judged:
    sample: Sample
    rejected: Mask
    names: list[str]
    fingerprints: list[bytes]
    unreadable: list[str]


def judge_labelled(guard: Guard, data: ImageSet, group: str | None) -> Judged:
    labels = class_indices(data, guard.classes, guard.card.class_aliases)
    given = group_names(data, group, required=True)
    unreadable, fingerprints, rows, verdicts = [], [], [], []
    for row in range(len(data)):
        try:
            pixels = guard.prepare(data.read(row))
        except ImageError as error:
            unreadable.append(f"{data.names[row]}: {error}")
            continue
        verdict = guard.predict(pixels)
        fingerprints.append(fingerprint(pixels))
        rows.append(row)
        verdicts.append((verdict.score, verdict.index, verdict.rejected))
    scores, answers, rejected = np.array(verdicts).reshape(-1, 3).T
    wrong = answers != labels[rows]
    if wrong.all():
        raise DemurError(
            f"No image in {data.origin} was read and classified correctly, so there is nothing "
            "to measure. Check the images and their labels."
        )
    own = [data.groups[row] if data.groups else "" for row in rows]
    groups = _linked([given[row] for row in rows], own, [value.hex() for value in fingerprints])
    answers = answers.clip(0, len(guard.classes) - 1).astype(np.int64)
    sample = Sample(rankable(scores), wrong, answers, groups)
    names = [data.names[row] for row in rows]
    return Judged(sample, rejected.astype(bool), names, fingerprints, unreadable)


def _linked(*columns: list[str]) -> NDArray[np.int64]:
    """Rows that share a value in any column, directly or through others, get one number."""
    parents = list(range(len(columns[0])))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for column in columns:
        first: dict[str, int] = {}
        for row, value in enumerate(column):
            if value:
                parents[root(row)] = root(first.setdefault(value, row))
    return np.unique([*map(root, range(len(parents)))], return_inverse=True)[1]
