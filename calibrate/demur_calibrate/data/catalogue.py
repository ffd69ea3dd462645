"""Every image that the user gave, with its label and the group that it must stay with."""

import os
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from demur.cataloguing import Cataloguer, Entries, Trace
from demur.data.image_set import ImageSet
from demur.data.kept import is_biased, why_kept
from demur.data.labels import class_indices
from demur.data.linking import linked, united
from demur.errors import DemurError, ImageError
from demur.images.preparing import Pixels, Preparation, prepare
from demur_calibrate.arrays import Indices
from demur_calibrate.data.spool import spooled
from demur_calibrate.figures.outcomes import CLEAN, DATA
from demur_calibrate.progress import progress_bar

_Result = TypeVar("_Result")
_NAMED_UNREADABLE = 20


def in_parallel(function: Callable[[int], _Result], rows: Iterable[int]) -> Iterator[_Result]:
    """Decoding and resizing release the interpreter's lock."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        yield from pool.map(function, rows)


@dataclass(frozen=True)
class Catalogue:
    """One entry for each readable image."""

    sets: Sequence[tuple[str, ImageSet]]  # each with its kind: "clean", or one of KINDS
    preparation: Preparation
    set_of: Indices
    row_of: Indices
    labels: Indices  # -1 where there is none
    fingerprints: list[bytes]
    groups: Indices
    notes: list[str]
    surplus: NDArray[np.bool_]  # the entries of DATA that must not count
    data: Entries  # DATA's own, which come first

    def is_biased(self, set_index: int) -> bool:
        """Whether it holds frames that a keeper chose for their scores."""
        return any(map(is_biased, self.sets[set_index][1].names))

    def is_only_fitted(self, set_index: int) -> bool:
        """Kept frames that are given as errors to learn from are no fair sample of those."""
        return set_index != DATA and any(map(why_kept, self.sets[set_index][1].names))

    def entries(self, set_index: int) -> Indices:
        return np.flatnonzero(self.set_of == set_index)

    @property
    def with_class(self) -> Indices:
        """The entries of DATA that have a class, and count."""
        return np.flatnonzero((self.set_of == DATA) & (self.labels >= 0) & ~self.surplus)

    def name(self, entry: int) -> str:
        return self.sets[int(self.set_of[entry])][1].names[int(self.row_of[entry])]

    def pixels(self, entry: int) -> Pixels:
        images = self.sets[self.set_of[entry]][1]
        try:
            return prepare(images.read(int(self.row_of[entry])), self.preparation)
        except ImageError as error:
            raise DemurError(f"{self.name(entry)} changed while it was in use. {error}") from error

    def batch(self, entries: Iterable[int]) -> Pixels:
        return np.stack(list(in_parallel(self.pixels, entries)))


def catalogue(
    sets: Sequence[tuple[str, ImageSet]],
    preparation: Preparation,
    classes: Sequence[str],
    aliases: Mapping[str, int],
    group: str | None,
    progress: bool,
) -> Catalogue:
    labels = [
        np.full(len(images), -1) if kind == "ood" else class_indices(images, classes, aliases)
        for kind, images in sets
    ]
    sets = [(kind, spooled(images, preparation, progress)) for kind, images in sets]
    with progress_bar("Reading images", sum(map(len, labels)), progress) as bar:
        parts = [
            _entries(Cataloguer(images, own, group, kind == CLEAN), preparation, bar.update)
            for (kind, images), own in zip(sets, labels, strict=True)
        ]
    problems = [problem for part in parts for problem in part.unreadable]
    for problem in problems[:_NAMED_UNREADABLE]:
        warnings.warn(f"Skipped {problem}", stacklevel=2)

    set_of = np.repeat(np.arange(len(sets)), [len(part.rows) for part in parts])
    row_of = np.concatenate([part.rows for part in parts])
    label_of = np.concatenate([part.labels for part in parts])
    fingerprints = [value for part in parts for value in part.fingerprints]
    links = [[cell for part in parts for cell in part.links[column]] for column in (0, 1)]
    groups = united(
        linked(fingerprints, *links, copy_keys(sets, set_of, row_of, label_of)),
        np.concatenate([part.groups * len(parts) + index for index, part in enumerate(parts)]),
    )
    notes = [f"{len(problems):,} unreadable images were skipped."] if problems else []
    notes += parts[DATA].notes
    loose = ~np.any(np.array(links) != "", 0) & ~np.isin(groups, groups[set_of == DATA])
    for index, (kind, _) in enumerate(sets):
        if kind not in (CLEAN, "ood") and (count := loose[set_of == index].sum()):
            notes.append(
                f"{count:,} of the {kind} images given share no file name with a labelled "
                "image, and have no group. If they are copies of those, name them alike."
            )
    surplus = ~np.concatenate([part.counted for part in parts])
    columns = set_of, row_of, label_of, fingerprints, groups
    return Catalogue(sets, preparation, *columns, notes, surplus, parts[DATA])


def _entries(
    cataloguer: Cataloguer, preparation: Preparation, advance: Callable[[int], object]
) -> Entries:
    images = cataloguer.images

    def trace(row: int) -> Trace | str:
        try:
            return cataloguer.trace(prepare(images.read(row), preparation))
        except ImageError as error:
            return str(error)

    traces: list[Trace | str] = []
    for start in range(0, len(images), 256):
        traces += in_parallel(trace, range(len(images))[start : start + 256])
        advance(len(traces) - start)
    return cataloguer.entries(traces)


def copy_keys(
    sets: Sequence[tuple[str, ImageSet]], set_of: Indices, row_of: Indices, labels: Indices
) -> list[Hashable]:
    """An `--errors` image joins the DATA image of the same class and file name, or .npz row."""

    def key(entry: int) -> Hashable:
        name = sets[set_of[entry]][1].names[row_of[entry]]
        row = re.search(r"\[\d+\]$", name)
        return "copy", int(labels[entry]), row.group() if row else PurePosixPath(name).stem

    copies = {key(int(entry)) for entry in np.flatnonzero((set_of != DATA) & (labels >= 0))}
    return [
        own if copies and (own := key(entry)) in copies else None for entry in range(len(labels))
    ]
