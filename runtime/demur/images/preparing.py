"""Bring an image to the classifier's size."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demur.errors import DemurError, ImageError
from demur.images.decoding import ImageLike, check_size, decode
from demur.limits import MAX_PIXELS

Pixels = NDArray[np.uint8]
Resize = Literal["crop", "stretch", "pad"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]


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
    if not isinstance(bgr, int | np.bool_ | None):
        raise DemurError(f"`bgr` cannot be a {type(bgr).__name__}. Pass True or False.")
    if isinstance(image, np.ndarray):
        if image.shape == preparation.shape and image.dtype == np.uint8:
            return np.ascontiguousarray(image[..., ::-1] if bgr else image, np.uint8)
    elif bgr:
        raise ImageError("bgr=True is for arrays only. Leave it out for files and Pillow images.")
    picture, mode = decode(image, bgr=bgr), "L" if preparation.channels == 1 else "RGB"
    picture = picture if picture.mode == mode else picture.convert(mode)
    if picture.size != (preparation.width, preparation.height):
        picture = _resized(picture, preparation)
    return np.asarray(picture).reshape(preparation.shape)


def _resized(picture: Image.Image, preparation: Preparation) -> Image.Image:
    height, width = preparation.height, preparation.width
    cover_height, cover_width = scaled_height, scaled_width = preparation.cover or (height, width)
    wider = picture.width * cover_height >= picture.height * cover_width
    if preparation.resize != "stretch":
        if wider == (preparation.resize == "crop"):
            scaled_width = max(1, cover_height * picture.width // picture.height)
        else:
            scaled_height = max(1, cover_width * picture.height // picture.width)
    check_size(scaled_width, scaled_height)
    margins = (scaled_width - width) / 2, (scaled_height - height) / 2
    left, top = (round(m) if preparation.centring == "round" else int(m) for m in margins)
    method = Image.Resampling[preparation.interpolation.upper()]
    # Pillow fills what lies outside the image with black: that is the padding.
    scaled = picture.resize((scaled_width, scaled_height), method)
    return scaled.crop((left, top, left + width, top + height))
