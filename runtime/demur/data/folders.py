"""Images in a folder, with one folder below it for each class."""

from collections.abc import Iterator
from pathlib import Path

from demur.data.image_set import ImageSet
from demur.errors import DemurError
from demur.images.decoding import SUFFIXES


def image_files(folder: Path, _parents: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every image below a folder, sorted, without hidden files and archive litter."""
    if folder.resolve() in _parents:
        return  # a link back up the tree
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from image_files(entry, (*_parents, folder.resolve()))
        elif entry.suffix.lower() in SUFFIXES:
            yield entry


def from_folder(folder: Path, labelled: bool) -> ImageSet:
    files = [file.relative_to(folder) for file in image_files(folder)]
    loose = [file for file in files if len(file.parts) == 1]
    if labelled and loose:
        raise DemurError(
            f"{folder / loose[0]} is in no class folder, so it has no label. "
            f"Put each image in {folder}/CLASS/, or give the folder above a class's own."
        )
    return ImageSet(
        str(folder),
        [file.as_posix() for file in files],
        lambda row: folder / files[row],
        [file.parts[0] for file in files] if labelled else None,
    )
