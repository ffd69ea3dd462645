"""Resize only the part of an image that is kept, averaging a large one in blocks first.

runtime/cpp repeats this arithmetic, and a guard's threshold rests on it: change it with the format.
"""

import math
from dataclasses import dataclass

from PIL import Image

_LEFT_TO_THE_FILTER = 1.5  # the least shrinking; with less, the blocks would blur the result
_FEWEST_BLOCKS = 340  # along an axis; fewer would save little time
_LARGEST_BLOCK = 32  # Pillow's division darkens much larger ones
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
        return cls(first, end, block, *edges, stop - begin, begin - start)


def resized(part: Image.Image, across: Stage, down: Stage, method: Image.Resampling) -> Image.Image:
    if max(across.block, down.block) > 1:
        part = part.reduce((across.block, down.block))
    # Left to itself, Pillow orders the two passes by its version, and so rounds otherwise.
    part = part.resize(
        (across.count, part.height), method, (across.low, 0, across.high, part.height)
    )
    return part.resize((across.count, down.count), method, (0, down.low, across.count, down.high))
