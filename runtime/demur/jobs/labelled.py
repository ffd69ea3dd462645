"""A guard's verdicts on labelled images, here, with the groups that those images form."""

from dataclasses import dataclass

import numpy as np

from demur.cataloguing import Cataloguer, Entries, Trace
from demur.data.image_set import ImageSet
from demur.data.labels import class_indices
from demur.errors import DemurError, ImageError
from demur.guard import Guard
from demur.promises.promise import Mask
from demur.promises.sample import Sample
from demur.promises.threshold import rankable


@dataclass(frozen=True)
class Judged:
    entries: Entries
    sample: Sample  # of the entries that count
    rejected: Mask


def judge_labelled(guard: Guard, data: ImageSet, group: str | None) -> Judged:
    labels = class_indices(data, guard.classes, guard.card.class_aliases)
    cataloguer = Cataloguer(data, labels, group, sample=True)
    traces, verdicts = list[Trace | str](), []
    for row in range(len(data)):
        try:
            pixels = guard.prepare(data.read(row))
        except ImageError as error:
            traces.append(str(error))
            continue
        verdict = guard.predict(pixels)
        traces.append(cataloguer.trace(pixels))
        verdicts.append((verdict.score, verdict.index, verdict.rejected))
    entries = cataloguer.entries(traces)
    scores, answers, rejected = np.array(verdicts).T
    answers = answers.clip(0, len(guard.classes) - 1).astype(np.int64)
    sample = Sample(rankable(scores), answers, entries.groups, entries.labels)[entries.counted]
    if sample.wrong.all():
        raise DemurError(
            f"No image in {data.origin} was read and classified correctly, so there is nothing "
            "to measure. Check the images and their labels."
        )
    return Judged(entries, sample, rejected.astype(bool)[entries.counted])
