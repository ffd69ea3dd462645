"""Shrink a large frame in one step, with pic-scale's SIMD filters. Every pixel counts.

runtime/cpp repeats its windows, and the tests hold the two to within a level.
"""

from dataclasses import dataclass
from typing import Any

import pic_scale
from numpy.typing import NDArray
from PIL import Image


@dataclass(frozen=True)
class _AsImage:
    """All that pic-scale reads of a Pillow image. Making a real one takes as long as resizing."""

    pixels: NDArray[Any]

    @property
    def mode(self) -> str:
        return "L" if self.pixels.ndim == 2 else "RGB"

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    def tobytes(self) -> bytes:
        return self.pixels.tobytes()


def shrunk(pixels: NDArray[Any], size: tuple[int, int], interpolation: str) -> Image.Image:
    """Only bilinear, bicubic and lanczos are Pillow's filters here, and only where they shrink."""
    method = getattr(pic_scale.Resampling, interpolation.upper())
    picture: Image.Image = pic_scale.resize(_AsImage(pixels), size, method)
    return picture
