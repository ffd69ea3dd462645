"""Given errors that are copies of DATA's images, and so must stay in one part with them."""

import re
from collections.abc import Hashable, Sequence
from pathlib import PurePosixPath

import numpy as np

from demur.data.image_set import ImageSet
from demur_calibrate.arrays import Indices
from demur_calibrate.figures.outcomes import DATA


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
