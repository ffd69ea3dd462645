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
from scipy.sparse import coo_array, csgraph

from demur.data.labels import class_indices
from demur.data.opening import ImageSet
from demur.data.tables import header_key
from demur.errors import DemurError, ImageError
from demur.format.fingerprints import fingerprint
from demur.images.preparing import Pixels, Preparation, prepare
from demur_calibrate.progress import progress_bar

Indices = NDArray[np.int64]
_Result = TypeVar("_Result")
_NAMED_UNREADABLE = 20


def in_parallel(function: Callable[[int], _Result], rows: Iterable[int]) -> Iterator[_Result]:
    """Decoding and resizing release the interpreter's lock."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        yield from pool.map(function, rows)


@dataclass(frozen=True)
class Catalogue:
    """One entry for each readable image. Set 0 is DATA."""

    sets: Sequence[tuple[str, ImageSet]]  # each with its kind: "clean", or one of KINDS
    preparation: Preparation
    set_of: Indices
    row_of: Indices
    labels: Indices  # -1 where there is none
    fingerprints: list[bytes]
    groups: Indices
    notes: list[str]

    def entries(self, set_index: int) -> Indices:
        return np.flatnonzero(self.set_of == set_index)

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
    named = [_group_names(images, group, kind == "clean") for kind, images in sets]
    set_of = np.repeat(np.arange(len(sets)), [len(images) for _, images in sets])
    row_of = np.concatenate([np.arange(len(images)) for _, images in sets])

    def examine(entry: int) -> bytes | str:
        images, row = sets[set_of[entry]][1], int(row_of[entry])
        try:
            return fingerprint(prepare(images.read(row), preparation))
        except ImageError as error:
            return f"Skipped {images.names[row]} in {images.origin}. {error}"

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

    links: list[list[Hashable]] = [[value] for value in fingerprints]
    for entry, (index, row) in enumerate(zip(set_of, row_of, strict=True)):
        links[entry] += [("group", named[index][row])] if named[index][row] else []
    _link_copies(sets, set_of, row_of, labels, links)
    groups = _components(links)
    notes = [f"{len(problems):,} unreadable images were skipped."] if problems else []
    for index, (kind, _) in enumerate(sets):
        loose = ~np.isin(groups[set_of == index], groups[set_of == 0])
        if kind not in ("clean", "ood") and loose.any():
            notes.append(
                f"{loose.sum():,} of the {kind} images given share no file name or group with a "
                "labelled image, and count as independent. If they are copies, name them alike."
            )
    return Catalogue(sets, preparation, set_of, row_of, labels, fingerprints, groups, notes)


def _group_names(images: ImageSet, group: str | None, required: bool) -> Sequence[str]:
    """A column's values, or what a pattern's first parentheses match in each name."""
    if group is None:
        return [""] * len(images)
    if header_key(group) in images.columns:
        names = images.columns[header_key(group)]
    else:
        try:
            pattern = re.compile(group)
        except re.error as error:
            raise DemurError(
                f"--group {group!r} is neither a column nor a regular expression ({error}). "
                "For names like track7_frame3.png, give 'track(\\d+)'."
            ) from error
        matches = map(pattern.search, images.names)
        names = [(found[min(pattern.groups, 1)] or "") if found else "" for found in matches]
    if required and "" in names:
        raise DemurError(
            f"--group {group!r} gives no group for {images.names[names.index('')]}. Name a filled "
            f"column ({', '.join(images.columns) or 'there is none'}), or a pattern that matches "
            "every image's path."
        )
    return names


def _link_copies(
    sets: Sequence[tuple[str, ImageSet]],
    set_of: Indices,
    row_of: Indices,
    labels: Indices,
    links: list[list[Hashable]],
) -> None:
    """An `--errors` image joins the DATA image of the same class and file name, or .npz row."""

    def key(entry: int) -> Hashable:
        name = sets[set_of[entry]][1].names[row_of[entry]]
        row = re.search(r"\[\d+\]$", name)
        return "copy", int(labels[entry]), row.group() if row else PurePosixPath(name).stem

    copies = {key(int(entry)) for entry in np.flatnonzero((set_of > 0) & (labels >= 0))}
    for entry in range(len(links)) if copies else ():
        if key(entry) in copies:
            links[entry].append(key(entry))


def _components(links: list[list[Hashable]]) -> Indices:
    """Entries that share any link, directly or through others, get one number."""
    first: dict[Hashable, int] = {}
    pairs = np.array(
        [(entry, first.setdefault(link, entry)) for entry, own in enumerate(links) for link in own]
    )
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(links), len(links)))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1], np.int64)
