"""One set's readable images, in their groups, and those of them that must not count.

Every command that sets or measures a promise counts its images by these rules.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur.data.alike import Alike, Sketch, are_grouped, find_alike, sketch
from demur.data.group_names import are_named, group_names
from demur.data.image_set import ImageSet
from demur.data.kept import lingering
from demur.data.linking import Indices, linked, united
from demur.errors import DemurError
from demur.format.fingerprints import fingerprint
from demur.images.preparing import Pixels
from demur.promises.promise import Mask

_NAMED_DISPUTES = 5


@dataclass(frozen=True)
class Trace:
    """All that is kept of an image's pixels."""

    fingerprint: bytes
    sketch: Sketch | None


@dataclass(frozen=True)
class Entries:
    """One for each readable image."""

    images: ImageSet
    rows: Indices  # in the set
    labels: Indices
    fingerprints: list[bytes]
    links: tuple[list[str], list[str]]  # its group by --group, and by the set's own form; or ""
    groups: Indices
    unreadable: list[str]
    alike: Alike | None  # what the images show, where nothing names all of their groups
    repeats: Mask  # of a stalled shot, past the usual number
    rivals: Indices  # the entry of the same picture under another label, or -1

    @property
    def disputed(self) -> Mask:
        return np.asarray(self.rivals >= 0)

    @property
    def counted(self) -> Mask:
        return ~(self.repeats | self.disputed)

    @property
    def notes(self) -> list[str]:
        """They name no image, so a card may carry them."""
        reasons = {
            "repeat another unusually often": self.repeats & ~self.disputed,
            "are the same picture as one with another label": self.disputed,
        }
        left_out = [
            f"{rows.sum():,} images {reason}, and were left out."
            for reason, rows in reasons.items()
            if rows.any()
        ]
        return [*filter(None, [self.alike.note if self.alike else None]), *left_out]

    @property
    def disputes(self) -> list[str]:
        """The first few pictures under two labels, by name."""
        pictures: dict[bytes, dict[int, str]] = defaultdict(dict)
        for at in np.flatnonzero(self.disputed):
            name = self.images.names[self.rows[at]]
            pictures[self.fingerprints[at]].setdefault(int(self.labels[at]), name)
        return [_dispute(*names.values()) for names in list(pictures.values())[:_NAMED_DISPUTES]]


def _dispute(first: str, second: str, *others: str) -> str:
    if not others:
        return f"{first} and {second} are one picture under two labels. Correct the wrong one."
    return (
        f"{first} and {second} are one picture, which has {2 + len(others)} labels in all. A dead "
        "or frozen camera gives that: check the camera."
    )


class Cataloguer:
    """Give `entries` the `trace` of each image, or why it could not be read.

    Only a `sample`, the set that a promise is about, needs a group for every image, is searched for
    frames of one thing, and has images left out.
    """

    def __init__(self, images: ImageSet, labels: Indices, group: str | None, sample: bool) -> None:
        self.images, self._labels, self._sample = images, labels, sample
        self._named = group_names(images, group, required=sample)
        self._searches = sample and not are_named(images, group)

    def trace(self, pixels: Pixels) -> Trace:
        return Trace(fingerprint(pixels), sketch(pixels) if self._searches else None)

    def entries(self, results: Sequence[Trace | str]) -> Entries:
        images, traces = self.images, [one for one in results if isinstance(one, Trace)]
        if not traces:
            raise DemurError(f"No image in {images.origin} can be read. Check the files' paths.")
        rows = np.flatnonzero([isinstance(one, Trace) for one in results])
        labels, fingerprints = self._labels[rows], [one.fingerprint for one in traces]
        named, own = self._named, images.groups or [""] * len(images)
        links = [named[row] for row in rows.tolist()], [own[row] for row in rows.tolist()]
        groups, copies = linked(fingerprints, *links), linked(fingerprints)
        alike, repeats = None, np.zeros(len(rows), bool)
        if self._searches:
            sketches = [one.sketch for one in traces if one.sketch is not None]
            names = [images.names[row] for row in rows.tolist()]
            alike = find_alike(sketches, labels, names, united(groups, lingering(links[1], labels)))
            alike = replace(alike, known=len(np.unique(groups)))
            groups = alike.groups
            if not alike.is_video or are_grouped(alike.copies):
                repeats = _past_the_usual_number(united(alike.copies, copies))
        unreadable = [
            f"{name} in {images.origin}. {one}"
            for name, one in zip(images.names, results, strict=True)
            if isinstance(one, str)
        ]
        rivals = _rivals(copies, labels) if self._sample else np.full(len(rows), -1)
        return Entries(
            images, rows, labels, fingerprints, links, groups, unreadable, alike, repeats, rivals
        )


def _past_the_usual_number(copies: Indices) -> Mask:
    """One stalled shot among stills would otherwise weigh as much as all the allowed rejections."""
    sizes, order = np.bincount(copies)[copies], np.argsort(copies, kind="stable")
    turn, usual = np.empty_like(order), np.median(sizes)
    turn[order] = np.arange(len(order)) - np.searchsorted(copies[order], copies[order])
    return np.asarray((sizes >= 2 * usual) & (turn >= usual))


def _rivals(copies: Indices, labels: Indices) -> Indices:
    """Whatever the classifier answers for such a picture, one label would call it a mistake."""
    first = np.unique(copies, return_index=True)[1][copies]
    differs = labels != labels[first]
    of_first = np.full(len(copies), -1)
    of_first[first[differs]] = np.flatnonzero(differs)
    return np.where(differs, first, of_first[first])
