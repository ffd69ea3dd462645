"""Which images are not independent, and so must stay in one part."""

import re
from collections.abc import Hashable, Sequence
from pathlib import PurePosixPath

import numpy as np
from scipy.sparse import coo_array, csgraph

from demur.data.image_set import ImageSet
from demur.data.tables import header_key
from demur.errors import DemurError
from demur_calibrate.arrays import Indices


def group_names(images: ImageSet, group: str | None, required: bool) -> Sequence[str]:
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


def link_copies(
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


def components(links: list[list[Hashable]]) -> Indices:
    """Entries that share any link, directly or through others, get one number."""
    first: dict[Hashable, int] = {}
    pairs = np.array(
        [(entry, first.setdefault(link, entry)) for entry, own in enumerate(links) for link in own]
    )
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(links), len(links)))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1], np.int64)
