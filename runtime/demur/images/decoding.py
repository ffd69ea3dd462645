"""Decode a file, a Pillow image or an array into the picture that a viewer shows."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from demur.addresses import is_on_a_network
from demur.errors import ImageError, first_line
from demur.images.files import (
    check_encoding,
    check_size,
    is_loaded_inverted,
    open_image,
    refuse_unscaled,
    stored_bits,
)
from demur.images.video_pictures import Frame

Encoded = bytes | bytearray | memoryview | io.IOBase  # an image file's content, or an open one
ImageLike = str | os.PathLike[str] | Encoded | Image.Image | NDArray[np.generic] | Frame

_STRIP_PIXELS = 2**20
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(image: ImageLike, *, bgr: bool = False) -> Image.Image:
    """The picture as a viewer shows it: upright, 8 bits, opaque, in mode L or RGB."""
    if isinstance(image, Frame):
        image, bgr = image.pixels, False  # they are always RGB
    if isinstance(image, np.ndarray):
        _check_array(image)
        return from_array(without_padding(image), bgr)
    if isinstance(image, str | os.PathLike) and is_on_a_network(os.fsdecode(image)):
        raise ImageError(f"{image} is an address, not a file. Read a camera with read_video.")
    if not isinstance(image, str | os.PathLike | Encoded | Image.Image):
        raise ImageError(
            f"A {type(image).__name__} is not an image. "
            "Pass a path, an image file's bytes, a Pillow image, or a uint8 NumPy array of "
            "height x width x channels."
        )
    with as_image_errors(image):
        picture, turn = _flattened(image) if isinstance(image, Image.Image) else _from_file(image)
        return picture if turn is None else picture.transpose(turn)


@contextlib.contextmanager
def as_image_errors(image: object) -> Iterator[None]:
    try:
        yield
    except (ImageError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise ImageError(f"{image} does not exist. Check the path.") from error
    except Exception as error:  # on a damaged file, Pillow's readers raise nearly anything
        raise ImageError(
            f"Cannot read the image ({first_line(error)}). Check the file, or save it again."
        ) from error


def is_empty(image: object) -> bool:
    """Whether it is a crop with no width or no height."""
    if isinstance(image, np.ndarray):
        return image.ndim in (2, 3) and 0 in image.shape[:2]
    return isinstance(image, Image.Image) and 0 in image.size


def _from_file(file: Any) -> tuple[Image.Image, Image.Transpose | None]:
    is_content = isinstance(file, bytes | bytearray | memoryview)
    with open_image(io.BytesIO(file) if is_content else file) as opened:
        return _flattened(opened)


def check_image(image: ImageLike, bgr: bool) -> None:
    """What can be told before any decoding."""
    if isinstance(image, np.ndarray):
        _check_array(image)
    elif bgr:
        raise ImageError("bgr=True is for arrays only. Leave it out for any other image.")


def _check_array(array: NDArray[np.generic]) -> None:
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


def without_padding(array: NDArray[Any]) -> NDArray[Any]:
    """A whole image, less a fourth channel that is 0 everywhere: no camera means transparency."""
    is_padded = array.shape[2:] == (4,) and not (array[0, 0, 3] or array[..., 3].any())
    return array[..., :3] if is_padded else array


def from_array(array: NDArray[np.generic], bgr: bool) -> Image.Image:
    """Of an array that was checked, or of a part of it."""
    if array.shape[2:] == (1,):
        array = array[..., 0]
    if bgr and array.ndim == 3:
        array = array[..., [2, 1, 0, 3][: array.shape[2]]]
    return _flattened(Image.fromarray(np.ascontiguousarray(array)))[0]


def _flattened(picture: Image.Image) -> tuple[Image.Image, Image.Transpose | None]:
    """Opaque and in 8 bits, with the turn that sets it upright. At most one copy is made."""
    check_size(*picture.size)
    check_encoding(picture)
    bits, is_inverted = stored_bits(picture), is_loaded_inverted(picture)
    picture.load()  # which turns a TIFF, and drops its tag
    turn = _TURNS.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
    # Pillow opens 16-bit PGM files, and in some versions PNG files, as 32-bit ones.
    if picture.mode == "F" or (picture.mode == "I" and picture.format not in ("PNG", "PPM")):
        raise ImageError(
            "The image has float or 32-bit pixels, whose range is unknown. "
            "Save it with 8 or 16 bits."
        )
    if bits == 16:
        refuse_unscaled(picture)
    if picture.mode.startswith("I"):
        grey = _strip_by_strip(picture, "L", partial(_in_8_bits, bits))
        return ImageOps.invert(grey) if is_inverted else grey, turn
    if picture.has_transparency_data:
        return _strip_by_strip(picture, "RGB", _on_white), turn
    return picture if picture.mode in ("L", "RGB") else picture.convert("RGB"), turn


def _strip_by_strip(
    picture: Image.Image, mode: str, change: Callable[[Image.Image], Image.Image]
) -> Image.Image:
    result, rows = Image.new(mode, picture.size), max(1, _STRIP_PIXELS // picture.width)
    for top in range(0, picture.height, rows):
        strip = picture.crop((0, top, picture.width, min(top + rows, picture.height)))
        result.paste(change(strip), (0, top))
    return result


def _in_8_bits(bits: int, picture: Image.Image) -> Image.Image:
    return Image.fromarray(np.rint(np.asarray(picture) * (255 / (2**bits - 1))).astype(np.uint8))


def _on_white(picture: Image.Image) -> Image.Image:
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")
