"""Bring an image to the classifier's size."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demur.errors import DemurError
from demur.images import direct, staged
from demur.images.decoding import ImageLike, check_image, decode, from_array, without_padding
from demur.images.files import check_size
from demur.images.video_pictures import Frame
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
    direct: bool = False  # see direct.py; in format 3, a large frame is averaged in blocks instead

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
    if (
        isinstance(image, np.ndarray)
        and image.shape == preparation.shape
        and image.dtype == np.uint8
    ):
        return np.ascontiguousarray(image[..., ::-1] if bgr else image, np.uint8)
    check_image(image, bgr)
    image = without_padding(image) if isinstance(image, np.ndarray) else image
    mode = "L" if preparation.channels == 1 else "RGB"
    swaps_last = bool(bgr) and mode == "RGB"  # the same bytes, from far fewer to swap
    original = _Original(
        image if isinstance(image, np.ndarray | Frame) else decode(image),
        mode,
        bgr and not swaps_last,
        image.plain_size if isinstance(image, Frame) else None,
    )
    content = _resized(original, preparation).tobytes("raw", "BGR" if swaps_last else mode)
    return np.frombuffer(bytearray(content), np.uint8).reshape(preparation.shape)


@dataclass(frozen=True)
class _Original:
    """An image of which only the part that is asked for is converted to `mode`."""

    image: NDArray[Any] | Image.Image | Frame
    mode: str
    bgr: bool
    plain_size: Size | None  # of a video's frame whose planes can be shrunk as they are

    @property
    def size(self) -> Size:
        if self.plain_size:
            return self.plain_size
        whole = self._whole
        return whole.size if isinstance(whole, Image.Image) else (whole.shape[1], whole.shape[0])

    @property
    def _whole(self) -> NDArray[Any] | Image.Image:
        return self.image.pixels if isinstance(self.image, Frame) else self.image

    def picture(self, left: int, top: int, right: int, bottom: int) -> Image.Image:
        whole = self._whole
        if isinstance(whole, np.ndarray):
            part = from_array(whole[top:bottom, left:right], self.bgr)
        elif (right - left, bottom - top) == whole.size:
            part = whole
        else:
            part = whole.crop((left, top, right, bottom))
        return part if part.mode == self.mode else part.convert(self.mode)

    def pixels(self, left: int, top: int, right: int, bottom: int) -> NDArray[Any]:
        whole, colours = self._whole, (3,) if self.mode == "RGB" else ()
        if isinstance(whole, np.ndarray) and whole.shape[2:] == colours:
            return whole[top:bottom, left:right]
        return np.asarray(self.picture(left, top, right, bottom))

    def shrunk(self, across: staged.Stage, down: staged.Stage, interpolation: str) -> Image.Image:
        (left, right), (top, bottom), size = across.kept, down.kept, (across.count, down.count)
        if isinstance(self.image, Frame) and self.plain_size:
            small = self.image.shrunk((left, top, right, bottom), size, interpolation)
            return Image.fromarray(small).convert(self.mode)
        return direct.shrunk(self.pixels(left, top, right, bottom), size, interpolation)


def _resized(original: _Original, preparation: Preparation) -> Image.Image:
    size, height, width = original.size, preparation.height, preparation.width
    check_size(*size)
    if size == (width, height):
        return original.picture(0, 0, *size)
    scaled, (left, top) = _placed(size, preparation)
    # The two filters with a hard edge would move by a pixel at a rounding error.
    if preparation.staged and preparation.interpolation not in ("nearest", "box"):
        across, down = map(staged.Stage.of, size, scaled, (left, top), (width, height))
        picture = _kept_part(original, across, down, preparation)
        left, top = -across.padding, -down.padding
    else:
        method = Image.Resampling[preparation.interpolation.upper()]
        picture = original.picture(0, 0, *size).resize(scaled, method)
    if (left, top, *picture.size) == (0, 0, width, height):
        return picture
    # Pillow fills what lies outside the image with black: that is the padding.
    return picture.crop((left, top, left + width, top + height))


def _kept_part(
    original: _Original, across: staged.Stage, down: staged.Stage, preparation: Preparation
) -> Image.Image:
    interpolation, is_large = preparation.interpolation, min(across.block, down.block) > 1
    if preparation.direct and is_large and interpolation in direct.INTERPOLATIONS:
        return original.shrunk(across, down, interpolation)
    read = across.first, down.first, across.end, down.end
    if across.block == down.block == 1:
        part = original.picture(*read)
    else:
        part = staged.in_blocks(original.pixels(*read), across.block, down.block)
    return staged.resized(part, across, down, Image.Resampling[interpolation.upper()])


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
