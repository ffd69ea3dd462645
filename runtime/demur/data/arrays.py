"""Images and labels in an .npz."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.data.image_set import ImageSet, named_labels
from demur.data.text import header_key
from demur.errors import DemurError, first_line


def from_npz(path: Path, labelled: bool) -> ImageSet:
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
    return named_labels(indices.tolist(), class_names)
