"""A torch Dataset of (image, label) pairs, as an ImageSet."""

import threading
from typing import Any

import numpy as np
import torch

from demur.data.image_set import ImageSet
from demur.errors import DemurError
from demur.images.decoding import ImageLike


def from_dataset(dataset: Any, labelled: bool) -> ImageSet:
    if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and len(dataset)):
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
        given = (dataset[row][1] for row in range(len(dataset)))
        labels = [label if isinstance(label, str) else int(label) for label in given]
        if class_names:
            labels = [class_names[x] if isinstance(x, int) else x for x in labels]
    names = [f"{type(dataset).__name__}[{row}]" for row in range(len(dataset))]
    return ImageSet("the Dataset", names, read, labels, class_names)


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
