"""Decode an image and bring it to the classifier's size. Calibration and runtime share this."""

import os
import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from demur.errors import ImageError, first_line
from demur.limits import MAX_PIXELS

Pixels = NDArray[np.uint8]
ImageLike = str | os.PathLike[str] | Image.Image | NDArray[np.generic]
Resize = Literal["crop", "stretch", "pad"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]

SUFFIXES = frozenset(
    [".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"]
)


@dataclass(frozen=True)
class Preparation:
    """How any image becomes `height` x `width` x `channels` bytes."""

    height: int
    width: int
    channels: Literal[1, 3]
    resize: Resize = "crop"
    interpolation: Interpolation = "bilinear"
    # The height and width that the image is brought to before the centre is cut out of it.
    cover: tuple[int, int] | None = None
    # torchvision rounds an odd margin to even; transformers rounds it down.
    centring: Literal["round", "floor"] = "round"

    def __post_init__(self) -> None:
        if min(self.height, self.width) < 1 or self.height * self.width > MAX_PIXELS:
            raise ValueError(f"{self.height} x {self.width} is not a usable image size")
        if self.cover and (self.cover[0] < self.height or self.cover[1] < self.width):
            raise ValueError("the image must be scaled to at least the size of the crop")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels


def prepare(image: ImageLike, preparation: Preparation, *, bgr: bool = False) -> Pixels:
    """The bytes that the graph takes. An image that already has the size is not resampled."""
    if isinstance(image, np.ndarray):
        if image.shape == preparation.shape and image.dtype == np.uint8:
            return np.ascontiguousarray(image[..., ::-1] if bgr else image, np.uint8)
    elif bgr:
        raise ImageError("bgr=True is for arrays only. Leave it out for files and Pillow images.")
    picture = decode(image, bgr=bgr).convert("L" if preparation.channels == 1 else "RGB")
    if picture.size != (preparation.width, preparation.height):
        picture = _resized(picture, preparation)
    return np.asarray(picture).reshape(preparation.shape)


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
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # ours is stricter
            opened = Image.open(image)
        with opened:
            return _as_shown(opened)
    except FileNotFoundError as error:
        raise ImageError(f"{image} does not exist. Check the path.") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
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
    _check_size(*picture.size)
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


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ImageError(
            f"The image takes {width} x {height} pixels; the limit is {MAX_PIXELS:,}. "
            "Crop it or scale it down."
        )


def _resized(picture: Image.Image, preparation: Preparation) -> Image.Image:
    height, width = preparation.height, preparation.width
    cover_height, cover_width = scaled_height, scaled_width = preparation.cover or (height, width)
    wider = picture.width * cover_height >= picture.height * cover_width
    if preparation.resize != "stretch":
        if wider == (preparation.resize == "crop"):
            scaled_width = max(1, cover_height * picture.width // picture.height)
        else:
            scaled_height = max(1, cover_width * picture.height // picture.width)
    _check_size(scaled_width, scaled_height)
    margins = (scaled_width - width) / 2, (scaled_height - height) / 2
    left, top = (round(m) if preparation.centring == "round" else int(m) for m in margins)
    method = Image.Resampling[preparation.interpolation.upper()]
    # Pillow fills what lies outside the image with black: that is the padding.
    scaled = picture.resize((scaled_width, scaled_height), method)
    return scaled.crop((left, top, left + width, top + height))
