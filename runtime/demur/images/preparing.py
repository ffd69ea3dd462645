"""Bring an image to the classifier's size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demur.errors import DemurError, ImageError
from demur.images import staged
from demur.images.decoding import ImageLike, check_array, check_size, decode, from_array
from demur.limits import MAX_PIXELS

Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # width and height
Resize = Literal["crop", "stretch", "pad"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]
Rounding = Literal["round", "floor"]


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
    centring: Rounding = "round"
    long_side: Rounding = "floor"  # of the side that follows from the image's proportions
    staged: bool = False  # see staged.py; guards before format 3 resize the whole image at once

    def __post_init__(self) -> None:
        if min(self.height, self.width) < 1 or self.height * self.width > MAX_PIXELS:
            raise ValueError(f"{self.height} x {self.width} is not a usable image size")
        if self.cover and min(self.cover) < 1:
            raise ValueError("the image cannot be scaled to nothing")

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
        if bgr and preparation.channels == 3:  # the same bytes, from far fewer to swap
            return np.ascontiguousarray(prepare(image, preparation)[..., ::-1])
    elif bgr:
        raise ImageError("bgr=True is for arrays only. Leave it out for files and Pillow images.")
    if isinstance(image, np.ndarray):
        check_array(image)
        source: NDArray[np.generic] | Image.Image = image
        size = image.shape[1], image.shape[0]
    else:
        source = decode(image)
        size = source.size
    check_size(*size)

    def part(left: int, top: int, right: int, bottom: int) -> Image.Image:
        if isinstance(source, np.ndarray):
            cut = from_array(source[top:bottom, left:right], bgr)
        else:
            whole = (right - left, bottom - top) == size
            cut = source if whole else source.crop((left, top, right, bottom))
        mode = "L" if preparation.channels == 1 else "RGB"
        return cut if cut.mode == mode else cut.convert(mode)

    return np.asarray(_resized(part, size, preparation)).reshape(preparation.shape)


def _resized(
    part: Callable[[int, int, int, int], Image.Image], size: Size, preparation: Preparation
) -> Image.Image:
    height, width = preparation.height, preparation.width
    if size == (width, height):
        return part(0, 0, *size)
    scaled, (left, top) = _placed(size, preparation)
    method = Image.Resampling[preparation.interpolation.upper()]
    # The two filters with a hard edge would move by a pixel at a rounding error.
    if preparation.staged and preparation.interpolation not in ("nearest", "box"):
        across, down = map(staged.Stage.of, size, scaled, (left, top), (width, height))
        read = part(across.first, down.first, across.end, down.end)
        picture = staged.resized(read, across, down, method)
        left, top = -across.padding, -down.padding
    else:
        picture = part(0, 0, *size).resize(scaled, method)
    # Pillow fills what lies outside the image with black: that is the padding.
    return picture.crop((left, top, left + width, top + height))


def _placed(size: Size, preparation: Preparation) -> tuple[Size, Size]:
    """The size that the image is scaled to, and the corner of what is cut out of that."""
    (across, down), height, width = size, preparation.height, preparation.width
    cover_height, cover_width = scaled_height, scaled_width = preparation.cover or (height, width)
    wider = across * cover_height >= down * cover_width
    whole = round if preparation.long_side == "round" else int
    if preparation.resize != "stretch":
        if wider == (preparation.resize == "crop"):
            scaled_width = max(1, whole(cover_height * across / down))
        else:
            scaled_height = max(1, whole(cover_width * down / across))
    check_size(scaled_width, scaled_height)
    margins = (scaled_width - width) / 2, (scaled_height - height) / 2
    # What a crop lacks is padded, and every library rounds that margin towards zero.
    rounds = [m > 0 or preparation.resize == "pad" for m in margins]
    left, top = (
        round(margin) if own and preparation.centring == "round" else int(margin)
        for margin, own in zip(margins, rounds, strict=True)
    )
    return (scaled_width, scaled_height), (left, top)
