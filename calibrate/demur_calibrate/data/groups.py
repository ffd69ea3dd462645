"""Which images are not independent, and so must stay in one part."""

import re
from collections.abc import Hashable, Sequence
from pathlib import PurePosixPath

import numpy as np

from demur.data.image_set import ImageSet
from demur_calibrate.arrays import Indices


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
