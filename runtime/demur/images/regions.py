"""Cut a detector's boxes out of a frame."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demur.errors import DemurError, first_line
from demur.images.decoding import ImageLike, check_image, decode, is_empty, without_padding


def crops_of(frame: ImageLike, boxes: ArrayLike, bgr: bool) -> list[NDArray[Any]]:
    """Views of the frame. Edges are rounded to whole pixels and clipped to it."""
    advice = "Pass left, top, right and bottom, in pixels, for each box."
    try:
        edges = np.array(_as_lists(boxes), np.float64, ndmin=1)
    except (TypeError, ValueError) as error:
        raise DemurError(f"The boxes are not numbers ({first_line(error)}). {advice}") from error
    if not len(edges):
        return []
    if edges.shape[1:] != (4,):
        raise DemurError(f"The boxes have shape {edges.shape}, not N x 4. {advice}")
    known = edges[~np.isnan(edges).any(1)]
    if known.any() and known.min() >= 0 and known.max() <= 1:
        raise DemurError(f"The boxes all lie within 0..1, like shares of the frame. {advice}")
    if is_empty(frame):
        frame = np.zeros((0, 0), np.uint8)
    else:
        check_image(frame, bgr)
        frame = frame if isinstance(frame, np.ndarray) else np.asarray(decode(frame))
        frame = without_padding(frame)
        if frame.shape[2:] == (4,) and not frame[..., 3].all():
            frame = np.asarray(decode(frame))  # or a transparent crop would pass for a padded one
    edges[np.isnan(edges).any(1)] = 0
    whole = edges.round().clip(0, frame.shape[1::-1] * 2).astype(np.int64).tolist()
    return [frame[top:bottom, left:right] for left, top, right, bottom in whole]


def _as_lists(values: Any) -> Any:
    """NumPy cannot read a tensor that is on a GPU, or that requires a gradient."""
    if hasattr(values, "tolist"):
        return values.tolist()
    is_nested = isinstance(values, Iterable) and not isinstance(values, str)
    return [*map(_as_lists, values)] if is_nested else values
