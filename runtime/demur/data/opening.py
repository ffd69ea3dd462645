"""Find images and their labels in class folders, a CSV or an .npz. Pixels are read on demand."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.data.tables import header_key, read_image_table
from demur.errors import DemurError, first_line
from demur.images.preparing import SUFFIXES, ImageLike


@dataclass(frozen=True)
class ImageSet:
    origin: str
    names: Sequence[str]
    read: Callable[[int], ImageLike]
    # A string names a class; an integer is the index of one of the classifier's outputs.
    labels: Sequence[str | int] | None = None
    class_names: Sequence[str] | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)


def open_images(path: str | os.PathLike[str], *, labelled: bool) -> ImageSet:
    path = Path(path)
    suffix = path.suffix.lower()
    if not path.exists():
        raise DemurError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        images = _from_folder(path, labelled)
    elif suffix == ".npz":
        images = _from_npz(path, labelled)
    elif suffix in (".csv", ".tsv", ".txt"):
        images = _from_table(path, labelled)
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


def _from_folder(folder: Path, labelled: bool) -> ImageSet:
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


def _from_table(path: Path, labelled: bool) -> ImageSet:
    columns = read_image_table(path, labelled)
    names = [name.replace("\\", "/") for name in columns["path"]]
    labels = columns["label"] if labelled else None
    return ImageSet(str(path), names, lambda row: path.parent / names[row], labels, None, columns)


def _from_npz(path: Path, labelled: bool) -> ImageSet:
    try:
        with zipfile.ZipFile(path) as archive, np.load(path) as stored:
            for key in ("images", "labels") if labelled else ("images",):
                if key not in stored:
                    raise DemurError(
                        f"{path} has no `{key}` array, only {', '.join(stored)}. "
                        "Save it with np.savez(path, images=..., labels=...)."
                    )
            images = _mapped(archive, "images.npy")
            arrays = {key: stored[key] for key in stored if key != "images"}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise DemurError(
            f"Cannot read {path} ({first_line(error)}). Save it again with np.savez, from arrays "
            "of numbers or text: objects would need a pickle, which demur never loads."
        ) from error
    if (
        images.dtype != np.uint8
        or images.shape[3:] not in ((), (1,), (3,), (4,))
        or images.ndim < 3
    ):
        raise DemurError(
            f"The images in {path} are {images.dtype} of shape {images.shape}. "
            "Save them as uint8, count x height x width x channels."
        )
    class_names = None
    if "class_names" in arrays:
        class_names = arrays.pop("class_names").astype(str).ravel().tolist()
    columns = {
        header_key(key): array.astype(str).tolist()
        for key, array in arrays.items()
        if array.shape == (len(images),)
    }
    return ImageSet(
        str(path),
        columns.get("names") or [f"{path.name}[{row}]" for row in range(len(images))],
        lambda row: np.array(images[row]),
        _npz_labels(arrays["labels"], len(images), class_names, path) if labelled else None,
        class_names,
        columns,
    )


def _mapped(archive: zipfile.ZipFile, member: str) -> NDArray[Any]:
    """An array left on disk, in a nameless temporary file, so that pictures stream."""
    with archive.open(member) as packed, tempfile.TemporaryFile() as unpacked:
        short_header = np.lib.format.read_magic(packed) == (1, 0)
        npy = np.lib.format
        read_header = npy.read_array_header_1_0 if short_header else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(packed)
        if dtype.hasobject:
            raise ValueError("its images are Python objects")
        shutil.copyfileobj(packed, unpacked)
        unpacked.flush()
        return np.memmap(unpacked, dtype, "r", shape=shape, order="F" if fortran else "C")


def _npz_labels(
    labels: NDArray[Any], count: int, class_names: list[str] | None, path: Path
) -> Sequence[str | int]:
    if labels.shape not in ((count,), (count, 1)):
        raise DemurError(
            f"{path} has {count} images but labels of shape {labels.shape}. "
            "Give one class index or name for each image."
        )
    if labels.dtype.kind in "US":
        return [str(label) for label in labels.astype(str).ravel()]
    indices = labels.ravel().astype(int)
    known = len(class_names) if class_names else np.inf
    if ((indices != labels.ravel()) | (indices < 0) | (indices >= known)).any():
        raise DemurError(f"{path} has labels that are not class indices. Number them from 0.")
    return [class_names[index] if class_names else int(index) for index in indices]
