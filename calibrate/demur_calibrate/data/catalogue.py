"""Every image that the user gave, with its label and the group that it must stay with."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from demur.data.alike import Alike, Sketch, find_alike, sketch
from demur.data.group_names import are_named, group_names
from demur.data.image_set import ImageSet
from demur.data.kept import is_biased, why_kept
from demur.data.labels import class_indices
from demur.data.linking import linked, united
from demur.errors import DemurError, ImageError
from demur.format.fingerprints import fingerprint
from demur.images.preparing import Pixels, Preparation, prepare
from demur_calibrate.arrays import Indices
from demur_calibrate.data.groups import copy_keys
from demur_calibrate.data.spool import spooled
from demur_calibrate.figures.outcomes import DATA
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
    surplus: NDArray[np.bool_]  # copies that take no part
    alike: Alike | None  # what DATA's images show, where nothing names all of their groups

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
        """The entries of DATA that have a class."""
        return np.flatnonzero((self.set_of == DATA) & (self.labels >= 0))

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
    labels = np.concatenate(
        [
            np.full(len(images), -1) if kind == "ood" else class_indices(images, classes, aliases)
            for kind, images in sets
        ]
    )
    named = [group_names(images, group, kind == "clean") for kind, images in sets]
    sets = [(kind, spooled(images, preparation, progress)) for kind, images in sets]
    own = [images.groups or [""] * len(images) for _, images in sets]
    set_of = np.repeat(np.arange(len(sets)), [len(images) for _, images in sets])
    row_of = np.concatenate([np.arange(len(images)) for _, images in sets])

    grouped = are_named(sets[DATA][1], group)
    sketches: dict[int, Sketch] = {}

    def examine(entry: int) -> bytes | str:
        images, row = sets[set_of[entry]][1], int(row_of[entry])
        try:
            pixels = prepare(images.read(row), preparation)
        except ImageError as error:
            return f"Skipped {images.names[row]} in {images.origin}. {error}"
        if not grouped and set_of[entry] == DATA:
            sketches[entry] = sketch(pixels)
        return fingerprint(pixels)

    results: list[bytes | str] = []
    with progress_bar("Reading images", len(labels), progress) as bar:
        for start in range(0, len(labels), 256):
            results += in_parallel(examine, range(len(labels))[start : start + 256])
            bar.update(len(results) - start)
    problems = [result for result in results if isinstance(result, str)]
    for problem in problems[:_NAMED_UNREADABLE]:
        warnings.warn(problem, stacklevel=2)
    readable = np.array([isinstance(result, bytes) for result in results])
    for index, (_, images) in enumerate(sets):
        if not readable[set_of == index].any():
            raise DemurError(f"No image in {images.origin} can be read. Check the files' paths.")
    set_of, row_of, labels = set_of[readable], row_of[readable], labels[readable]
    fingerprints = [result for result in results if isinstance(result, bytes)]

    places = list(zip(set_of, row_of, strict=True))
    columns = ([cells[index][row] for index, row in places] for cells in (named, own))
    groups = linked(fingerprints, *columns, copy_keys(sets, set_of, row_of, labels))
    notes = [f"{len(problems):,} unreadable images were skipped."] if problems else []
    alike = None
    if not grouped:
        data = np.flatnonzero(set_of == DATA)
        names = [sets[DATA][1].names[row] for row in row_of[data]]
        found = find_alike([sketches[at] for at in sorted(sketches)], labels[data], names)
        alike = found.beside(groups[data])
        groups = united(groups, np.r_[found.groups, np.arange(len(data), len(groups))])
        notes += filter(None, [alike.note])
    for index, (kind, _) in enumerate(sets):
        named_rows = np.array(
            [bool(named[index][row] or own[index][row]) for row in row_of[set_of == index]]
        )
        loose = ~named_rows & ~np.isin(groups[set_of == index], groups[set_of == DATA])
        if kind not in ("clean", "ood") and loose.any():
            notes.append(
                f"{loose.sum():,} of the {kind} images given share no file name with a labelled "
                "image, and have no group. If they are copies of those, name them alike."
            )
    return Catalogue(
        sets,
        preparation,
        set_of,
        row_of,
        labels,
        fingerprints,
        groups,
        notes,
        np.zeros(len(groups), bool),
        alike,
    )
