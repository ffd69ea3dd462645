"""A torch or Hugging Face data set, of (image, label) pairs or of dicts, as an ImageSet."""

import io
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from demur.data.image_set import ImageSet, named_labels
from demur.data.splits import one_split, split_of
from demur.data.text import IMAGE_HEADERS, LABEL_HEADERS, column_among, header_key
from demur.errors import DemurError, first_line
from demur.images.decoding import ImageLike, as_image_errors
from demur.images.files import open_image


def from_dataset(dataset: Any, labelled: bool) -> ImageSet:
    if isinstance(dataset, Mapping) and any(split_of(str(name)) for name in dataset):
        name, note = one_split([*map(str, dataset)], "The data set")
        return replace(from_dataset(dataset[name], labelled), notes=[note])
    indexed = hasattr(dataset, "__getitem__") and not isinstance(dataset, Mapping | bytes)
    if not (indexed and hasattr(dataset, "__len__") and len(dataset)):
        raise DemurError(
            f"A {type(dataset).__name__} is not usable as data. Give a path, or a Dataset with a "
            "length whose items are (image, label), or dicts of `image` and `label`."
        )
    first, lock = dataset[0], threading.Lock()  # datasets are written for processes, not threads
    image_key = _key(first, IMAGE_HEADERS, 0)

    def read(row: int) -> ImageLike:
        with lock:
            item = dataset[row]
        return _as_image(item[image_key] if isinstance(item, tuple | list | Mapping) else item)

    if not np.array_equal(np.asarray(read(0)), np.asarray(read(0))):
        raise DemurError("The Dataset gives another image each time. Remove its random transforms.")
    names = [f"{type(dataset).__name__}[{row}]" for row in range(len(dataset))]
    if not labelled:
        return ImageSet("the Dataset", names, read)

    label_key = _key(first, LABEL_HEADERS, 1)
    features = getattr(dataset, "features", None)
    feature = features.get(label_key) if isinstance(features, Mapping) else None
    known = getattr(feature, "names", getattr(dataset, "classes", None))
    class_names = ([*map(str, known)] if isinstance(known, Iterable) else []) or None
    fields = first if isinstance(first, Mapping) else {}
    columns: dict[Any, list[str]] = {
        k: [] for k in fields if isinstance(first[k], str | int | np.integer)
    }
    labels = []
    for item in map(dataset.__getitem__, range(len(dataset))):
        labels.append(_label(item, label_key, class_names))
        for key, cells in columns.items():
            cells.append("" if item.get(key) is None else str(item[key]))
    keyed = {header_key(str(key)): cells for key, cells in columns.items()}
    return ImageSet(
        "the Dataset", names, read, named_labels(labels, class_names), class_names, keyed
    )


def _key(item: Any, usual: tuple[str, ...], place: int) -> Any:
    if not isinstance(item, Mapping):
        return place
    if key := column_among(map(str, item), usual):
        return key
    raise DemurError(
        f"The Dataset's items have no {usual[0]} among {', '.join(map(str, item))}. "
        f"Call it `{usual[0]}`."
    )


def _label(item: Any, key: str | int, class_names: list[str] | None) -> str | int:
    try:
        if isinstance(item[key], str):
            return str(item[key])
        if (index := int(item[key])) < 0 or index != item[key]:
            raise ValueError(f"{item[key]} is no class")
        return range(len(class_names))[index] if class_names else index
    except (TypeError, ValueError, LookupError, RuntimeError) as error:
        raise DemurError(
            f"An item of the data has no usable label ({first_line(error)}). "
            "Give (image, label) pairs, each label a class's name or index."
        ) from error


def _as_image(image: Any) -> ImageLike:
    if isinstance(image, Mapping):  # as Hugging Face holds one that it has not decoded
        image = image.get("bytes") or image.get("path")
    if isinstance(image, bytes):
        with as_image_errors("The image"):
            return open_image(io.BytesIO(image))
    if not isinstance(image, torch.Tensor):
        return image  # type: ignore[no-any-return]
    if image.is_floating_point():
        if image.min() < 0 or image.max() > 1:
            raise DemurError(
                "The Dataset's tensors lie outside 0..1, so they are already normalised. Remove "
                "Normalize from its transform, and pass `mean` and `std` to calibrate instead."
            )
        image = (image * 255).round().to(torch.uint8)
    channels_first = image.ndim == 3 and image.shape[0] in (1, 3)
    return np.asarray((image.permute(1, 2, 0) if channels_first else image).numpy(force=True))
