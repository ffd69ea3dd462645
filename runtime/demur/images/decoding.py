"""Decode a file, a Pillow image or an array into the picture that a viewer shows."""

import os

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from demur.errors import ImageError, first_line
from demur.limits import MAX_PIXELS

ImageLike = str | os.PathLike[str] | Image.Image | NDArray[np.generic]
SUFFIXES = frozenset(
    [".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"]
)

# Pillow's warning of a huge image is raised in a program that makes warnings errors.
_UNREADABLE = (
    OSError,
    ValueError,
    SyntaxError,
    Image.DecompressionBombError,
    Image.DecompressionBombWarning,
)


def decode(image: ImageLike, *, bgr: bool = False) -> Image.Image:
    """The picture as a viewer shows it: upright, 8 bits, opaque, in mode L or RGB."""
    if isinstance(image, np.ndarray):
        return _as_shown(_from_array(image, bgr))
    if not isinstance(image, str | os.PathLike | Image.Image):
        raise ImageError(
            f"A {type(image).__name__} is not an image. "
            "Pass a path, a Pillow image, or a uint8 NumPy array of height x width x channels."
        )
    try:
        if isinstance(image, Image.Image):
            return _as_shown(image)
        with Image.open(image) as opened:
            return _as_shown(opened)
    except FileNotFoundError as error:
        raise ImageError(f"{image} does not exist. Check the path.") from error
    except _UNREADABLE as error:
        raise ImageError(
            f"Cannot read the image ({first_line(error)}). Check the file, or save it again."
        ) from error


def _from_array(array: NDArray[np.generic], bgr: bool) -> Image.Image:
    if array.dtype != np.uint8:
        raise ImageError(
            f"The array is {array.dtype}, not uint8. Pass the raw 0..255 pixels, for example "
            "(x * 255).round().astype('uint8'): the guard normalises them itself."
        )
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 4:
        raise ImageError(
            f"The array's shape {array.shape} has channels first. Pass x.transpose(1, 2, 0)."
        )
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise ImageError(
            f"The array's shape {array.shape} is not one image. Pass height x width, with 1, 3 "
            "or 4 channels last; use predict_batch for several."
        )
    if array.shape[2:] == (1,):
        array = array[..., 0]
    if bgr and array.ndim == 3:
        array = array[..., [2, 1, 0, 3][: array.shape[2]]]
    return Image.fromarray(np.ascontiguousarray(array))


def _as_shown(picture: Image.Image) -> Image.Image:
    check_size(*picture.size)
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):
        levels = np.asarray(picture)
        if picture.mode == "F" or levels.min() < 0 or levels.max() > 65535:
            raise ImageError(
                "The image has float or 32-bit pixels, whose range is unknown. "
                "Save it with 8 or 16 bits."
            )
        return Image.fromarray(np.rint(levels / 257).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode in ("L", "RGB") else picture.convert("RGB")


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ImageError(
            f"The image takes {width} x {height} pixels; the limit is {MAX_PIXELS:,}. "
            "Crop it or scale it down."
        )
