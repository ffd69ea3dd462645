"""A torch Dataset of (image, label) pairs, as an ImageSet."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from demur.data.image_set import ImageSet
from demur.errors import DemurError, first_line
from demur.images.decoding import ImageLike


def from_dataset(dataset: Any, labelled: bool) -> ImageSet:
    indexed = hasattr(dataset, "__getitem__") and not isinstance(dataset, Mapping | bytes)
    if not (indexed and hasattr(dataset, "__len__") and len(dataset)):
        raise DemurError(
            f"A {type(dataset).__name__} is not usable as data. Give a path, or a Dataset with a "
            "length whose items are (image, label)."
        )
    lock = threading.Lock()  # datasets are written for worker processes, not threads

    def read(row: int) -> ImageLike:
        with lock:
            item = dataset[row]
        return _as_image(item[0] if isinstance(item, tuple | list) else item)

    if not np.array_equal(np.asarray(read(0)), np.asarray(read(0))):
        raise DemurError("The Dataset gives another image each time. Remove its random transforms.")
    class_names = [str(name) for name in getattr(dataset, "classes", [])] or None
    labels: list[str | int] | None = None
    if labelled:
        labels = [_label(dataset[row], class_names) for row in range(len(dataset))]
    names = [f"{type(dataset).__name__}[{row}]" for row in range(len(dataset))]
    return ImageSet("the Dataset", names, read, labels, class_names)


def _label(item: Any, class_names: list[str] | None) -> str | int:
    try:
        if isinstance(item[1], str):
            return item[1]
        return class_names[int(item[1])] if class_names else int(item[1])
    except (TypeError, ValueError, LookupError, RuntimeError) as error:
        raise DemurError(
            f"An item of the data has no usable label ({first_line(error)}). "
            "Give (image, label) pairs, each label a class's name or index."
        ) from error


def _as_image(image: Any) -> ImageLike:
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
