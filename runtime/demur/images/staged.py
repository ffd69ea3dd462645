"""Resize only the part of an image that is kept, averaging a large one in blocks first.

runtime/cpp repeats this arithmetic, and a guard's threshold rests on it: change it with the format.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_LEFT_TO_THE_FILTER = 1.5  # the least shrinking; with less, the blocks would blur the result
_FEWEST_BLOCKS = 340  # along an axis; fewer would save little time
_LARGEST_BLOCK = 16  # so that a block's sum fits in 16 bits
_WIDEST_FILTER = 3  # Lanczos' reach


@dataclass(frozen=True)
class Stage:
    """What happens along one axis."""

    first: int  # the source pixels that are read
    end: int
    block: int
    low: float  # the edges of what is kept, in blocks from `first`
    high: float
    count: int  # the pixels that it becomes
    padding: int  # before those
    kept: tuple[int, int]  # the same edges, in the nearest whole pixels of the source

    @classmethod
    def of(cls, size: int, scaled: int, start: int, count: int) -> "Stage":
        """For `count` pixels from `start`, of an axis that is scaled from `size` to `scaled`."""
        begin, stop, step = max(start, 0), min(start + count, scaled), size / scaled
        blocks = max(_LEFT_TO_THE_FILTER * scaled, _FEWEST_BLOCKS)
        block = min(max(int(size / blocks), 1), _LARGEST_BLOCK)
        low, high = begin * size / scaled, stop * size / scaled
        reach = _WIDEST_FILTER * max(step, 1)
        first = max(math.floor((low - reach) / block), 0) * block
        end = min(math.ceil((high + reach) / block) * block, size)
        edges = (low - first) / block, (high - first) / block
        near, far = ((2 * edge * size + scaled) // (2 * scaled) for edge in (begin, stop))
        return cls(first, end, block, *edges, stop - begin, begin - start, (near, far))


def in_blocks(part: NDArray[Any], across: int, down: int) -> Image.Image:
    """Each block's mean. On an array, this takes half the time of Pillow's copy and `reduce`."""
    rows, area, bands = _summed(np.atleast_3d(part), down), across * down, []
    for channel in range(rows.shape[2]):
        sums = _summed(rows[..., channel].T, across).T
        bands.append(Image.fromarray(((sums + area // 2) // area).astype(np.uint8, order="C")))
    return Image.merge("RGB" if len(bands) == 3 else "L", bands)


def _summed(values: NDArray[Any], block: int) -> NDArray[np.uint16]:
    """Along the first axis. A last block that is short repeats its last row."""
    sums = values[::block].astype(np.uint16)
    for offset in range(1, block):
        rows = values[offset::block]
        sums[: len(rows)] += rows
        sums[len(rows) :] += values[-1]
    return sums


def resized(part: Image.Image, across: Stage, down: Stage, method: Image.Resampling) -> Image.Image:
    # Left to itself, Pillow orders the two passes by its version, and so rounds otherwise.
    part = part.resize(
        (across.count, part.height), method, (across.low, 0, across.high, part.height)
    )
    return part.resize((across.count, down.count), method, (0, down.low, across.count, down.high))
