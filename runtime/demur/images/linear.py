"""Bilinear resizing that does not average, within a level of OpenCV's INTER_LINEAR.

Along an axis that is scaled from `size` to `scaled` pixels, result i is read at the place

    p = (i + 0.5) x size / scaled - 0.5

from the two pixels on either side of p, each weighted by its nearness.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_WHOLE = 256  # a weight of 1 in the pass down the rows, whose sums then fit in 16 bits
_STRIP = 160_000  # bytes of rows at a time, so that the steps' results stay in the cache


@dataclass(frozen=True)
class Taps:
    """The pixels that each result reads along one axis. They count from `first`."""

    first: int
    end: int
    before: NDArray[np.intp]
    after: NDArray[np.intp]
    share: NDArray[np.float32]  # of the pixel after


@lru_cache(16)
def taps(size: int, scaled: int, begin: int, stop: int) -> Taps:
    """For the results from `begin` up to `stop`."""
    places = np.maximum((np.arange(begin, stop) + 0.5) * (size / scaled) - 0.5, 0)
    before = places.astype(np.intp)
    after, first = np.minimum(before + 1, size - 1), int(before[0])
    share = (places - before).astype(np.float32)
    return Taps(first, int(after[-1]) + 1, before - first, after - first, share)


def resized(part: NDArray[Any], across: Taps, down: Taps, reverse: bool) -> NDArray[np.uint8]:
    """Height x width x channels, from the `part` that the taps span. `reverse` turns BGR to RGB."""
    channels = part.shape[2] if part.ndim == 3 else 1
    rows, order = part.reshape(len(part), -1), np.arange(channels)[:: -1 if reverse else 1]
    left, right = ((channels * x[:, None] + order).ravel() for x in (across.before, across.after))
    of_right = across.share.repeat(channels) / _WHOLE
    of_left = np.float32(1 / _WHOLE) - of_right
    of_lower = np.rint(_WHOLE * down.share).astype(np.uint16)[:, None]
    of_upper = _WHOLE - of_lower

    result = np.empty((len(of_lower), len(left)), np.uint8)
    step = 1 + _STRIP // max(rows.shape[1], len(left))
    for strip in (slice(start, start + step) for start in range(0, len(result), step)):
        blended = _weighted(rows[down.before[strip]], of_upper[strip])
        blended += _weighted(rows[down.after[strip]], of_lower[strip])
        # No index wraps, but that mode is the quickest.
        levels = _weighted(blended.take(left, 1, mode="wrap"), of_left)
        levels += _weighted(blended.take(right, 1, mode="wrap"), of_right)
        levels += 0.5
        result[strip] = levels
    return result.reshape(len(result), -1, channels)


def _weighted(values: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """Their product. NumPy multiplies far faster once both have one type."""
    product = values.astype(weights.dtype)
    product *= weights
    return product
