"""A guard's verdicts on labelled images, here, with the groups that those images form."""

from dataclasses import dataclass

import numpy as np

from demur.data.alike import Alike, find_alike, sketch
from demur.data.group_names import are_named, group_names
from demur.data.image_set import ImageSet
from demur.data.labels import class_indices
from demur.data.linking import linked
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
    alike: Alike | None  # what the images show, where nothing names all of their groups


def judge_labelled(guard: Guard, data: ImageSet, group: str | None) -> Judged:
    labels = class_indices(data, guard.classes, guard.card.class_aliases)
    given = group_names(data, group, required=True)
    unreadable, fingerprints, sketches, rows, verdicts = [], [], [], [], []
    grouped = are_named(data, group)
    for row in range(len(data)):
        try:
            pixels = guard.prepare(data.read(row))
        except ImageError as error:
            unreadable.append(f"{data.names[row]}: {error}")
            continue
        verdict = guard.predict(pixels)
        fingerprints.append(fingerprint(pixels))
        sketches += [] if grouped else [sketch(pixels)]
        rows.append(row)
        verdicts.append((verdict.score, verdict.index, verdict.rejected))
    scores, answers, rejected = np.array(verdicts).reshape(-1, 3).T
    wrong = answers != labels[rows]
    if wrong.all():
        raise DemurError(
            f"No image in {data.origin} was read and classified correctly, so there is nothing "
            "to measure. Check the images and their labels."
        )
    columns = given, data.groups or [""] * len(data)
    groups = linked(fingerprints, *([cells[row] for row in rows] for cells in columns))
    names = [data.names[row] for row in rows]
    alike = None if grouped else find_alike(sketches, labels[rows], names).beside(groups)
    answers = answers.clip(0, len(guard.classes) - 1).astype(np.int64)
    sample = Sample(rankable(scores), answers, alike.groups if alike else groups, labels[rows])
    return Judged(sample, rejected.astype(bool), names, fingerprints, unreadable, alike)
