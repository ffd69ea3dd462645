"""Open class folders, a CSV or an .npz as a set of images."""

import os
from pathlib import Path

from demur.data.arrays import from_npz
from demur.data.folders import from_folder
from demur.data.image_set import ImageSet
from demur.data.tables import from_table
from demur.errors import DemurError
from demur.images.decoding import SUFFIXES


def open_images(path: str | os.PathLike[str], *, labelled: bool) -> ImageSet:
    path = Path(path)
    suffix = path.suffix.lower()
    if not path.exists():
        raise DemurError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        images = from_folder(path, labelled)
    elif suffix == ".npz":
        images = from_npz(path, labelled)
    elif suffix in (".csv", ".tsv", ".txt"):
        images = from_table(path, labelled)
    elif suffix in SUFFIXES and not labelled:
        images = ImageSet(str(path), [path.name], lambda _: path)
    else:
        raise DemurError(
            f"{path} is not a data set. Give a folder of class folders, a CSV of path and label, "
            "or an .npz of images and labels."
        )
    if not images:
        raise DemurError(f"{path} holds no images. Expected {', '.join(sorted(SUFFIXES))} files.")
    return images
