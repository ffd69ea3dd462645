"""A guard's verdicts on labelled images, here, with the groups that those images form."""

from dataclasses import dataclass

import numpy as np

from demur.cataloguing import Cataloguer, Entries, Trace
from demur.data.alike import are_grouped
from demur.data.image_set import ImageSet
from demur.data.labels import class_indices
from demur.errors import DemurError, ImageError
from demur.field.baseline import is_of_video
from demur.format.card import Card
from demur.guard import Guard
from demur.promises.promise import Mask
from demur.promises.sample import Sample
from demur.promises.threshold import rankable


@dataclass(frozen=True)
class Judged:
    entries: Entries
    sample: Sample  # of the entries that count
    rejections: Mask  # of all entries

    @property
    def rejected(self) -> Mask:
        """Of the sample."""
        return self.rejections[self.entries.counted]

    def doubt_about_groups(self, card: Card) -> str | None:
        """Why these images may be less independent than their groups say."""
        alike, own_groups = self.entries.alike, self.entries.links[1]
        if alike is None or alike.doubtful:
            return alike.note if alike else None
        # Frames that a keeper drew at random may well stand alone, each in its time window.
        if was_grouped(card) and not (are_grouped(alike.groups) or all(own_groups)):
            return (
                "This guard was calibrated on video or other groups, so these images may not be "
                "independent. Name what they share with --group, or give --group '.*' if each of "
                "these stands alone."
            )
        return None


def was_grouped(card: Card) -> bool:
    """Before format 4, only the baseline shows it."""
    return is_of_video(card.baseline) if card.grouped is None else card.grouped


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
            + "".join(f" {note}" for note in entries.notes)
        )
    return Judged(entries, sample, rejected.astype(bool))
