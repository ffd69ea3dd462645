"""Bring an image to the classifier's size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demur.errors import DemurError
from demur.images import direct, linear, staged
from demur.images.decoding import ImageLike, check_image, decode, from_array, without_padding
from demur.images.files import check_size
from demur.images.video_pictures import Frame
from demur.limits import MAX_PIXELS

Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # width and height
Resize = Literal["crop", "stretch", "pad"]
# Pillow's filters, and `linear`, which is OpenCV's INTER_LINEAR.
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming", "linear"]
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
    original = _Original(
        image if isinstance(image, np.ndarray | Frame) else decode(image),
        "L" if preparation.channels == 1 else "RGB",
        bool(bgr),
        image.plain_size if isinstance(image, Frame) else None,
    )
    check_size(*(size := original.size))
    if size == (preparation.width, preparation.height):
        return original.finished(original.picture(0, 0, *size), (0, 0), preparation)
    job = _Job(original, preparation, *_placed(size, preparation))
    return next(resize for applies, resize in _WAYS if applies(job))(job)


@dataclass(frozen=True)
class _Original:
    """An image of which only the part that is asked for is converted to `mode`.

    In colour, BGR stays as it is until it is `finished`, when there are far fewer bytes to swap.
    """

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

    @cached_property
    def _whole(self) -> NDArray[Any] | Image.Image:
        if not isinstance(self.image, Frame):
            return self.image
        return self.image.as_decoded() if self.plain_size else self.image.pixels

    def picture(self, left: int, top: int, right: int, bottom: int) -> Image.Image:
        whole = self._whole
        if isinstance(whole, np.ndarray):
            part = from_array(whole[top:bottom, left:right], self.bgr and self.mode == "L")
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

    def finished(self, picture: Image.Image, corner: Size, preparation: Preparation) -> Pixels:
        """The guard's bytes, cut out of a scaled picture of this image at that corner."""
        (left, top), height, width = corner, preparation.height, preparation.width
        if (left, top, *picture.size) != (0, 0, width, height):
            # Pillow fills what lies outside the image with black: that is the padding.
            picture = picture.crop((left, top, left + width, top + height))
        content = picture.tobytes("raw", "BGR" if self.bgr and self.mode == "RGB" else self.mode)
        return np.frombuffer(bytearray(content), np.uint8).reshape(preparation.shape)


@dataclass(frozen=True)
class _Job:
    original: _Original
    preparation: Preparation
    scaled: Size
    corner: Size  # of what is cut out of the scaled image; below 0 where that is padded

    @property
    def filter(self) -> Interpolation:
        return self.preparation.interpolation

    @cached_property
    def stages(self) -> tuple[staged.Stage, ...]:
        """Across, and down."""
        wanted = self.preparation.width, self.preparation.height
        return (*map(staged.Stage.of, self.original.size, self.scaled, self.corner, wanted),)

    @property
    def is_large(self) -> bool:
        return min(stage.block for stage in self.stages) > 1

    def padded(self, kept: Image.Image) -> Pixels:
        across, down = self.stages
        return self.original.finished(kept, (-across.padding, -down.padding), self.preparation)


def _from_two_pixels(job: _Job) -> Pixels:
    height, width, _ = job.preparation.shape
    (left, top), original = job.corner, job.original
    across, down = (
        linear.taps(size, scaled, max(start, 0), min(start + count, scaled))
        for size, scaled, start, count in zip(
            original.size, job.scaled, job.corner, (width, height), strict=True
        )
    )
    part = original.pixels(across.first, down.first, across.end, down.end)
    kept = linear.resized(part, across, down, original.bgr)
    if kept.shape == job.preparation.shape:
        return kept
    padded = np.zeros(job.preparation.shape, np.uint8)
    padded[max(-top, 0) :, max(-left, 0) :][: len(kept), : kept.shape[1]] = kept
    return padded


def _whole_by_pillow(job: _Job) -> Pixels:
    whole = job.original.picture(0, 0, *job.original.size)
    scaled = whole.resize(job.scaled, Image.Resampling[job.filter.upper()])
    return job.original.finished(scaled, job.corner, job.preparation)


def _cut_by_pic_scale(job: _Job) -> Pixels:
    (across, down), original = job.stages, job.original
    (left, right), (top, bottom), size = across.kept, down.kept, (across.count, down.count)
    if isinstance(original.image, Frame) and original.plain_size:
        small = original.image.shrunk((left, top, right, bottom), size, job.filter)
        return job.padded(Image.fromarray(small).convert(original.mode))
    return job.padded(direct.shrunk(original.pixels(left, top, right, bottom), size, job.filter))


def _cut_by_pillow(job: _Job) -> Pixels:
    across, down = job.stages
    read = across.first, down.first, across.end, down.end
    if across.block == down.block == 1:
        part = job.original.picture(*read)
    else:
        part = staged.in_blocks(job.original.pixels(*read), across.block, down.block)
    return job.padded(staged.resized(part, across, down, Image.Resampling[job.filter.upper()]))


# Which guard resizes which image in which way: the first row that applies. runtime/cpp follows it.
_WAYS: list[tuple[Callable[[_Job], bool], Callable[[_Job], Pixels]]] = [
    (lambda job: job.filter == "linear", _from_two_pixels),
    # Formats 1 and 2.
    (lambda job: not job.preparation.staged, _whole_by_pillow),
    # On a cut, these two hard-edged filters would move by a pixel at a rounding error.
    (lambda job: job.filter in ("nearest", "box"), _whole_by_pillow),
    # Format 3, and the filter that pic-scale has otherwise. Large images are averaged in blocks.
    (lambda job: not job.preparation.direct or job.filter == "hamming", _cut_by_pillow),
    (lambda job: job.is_large, _cut_by_pic_scale),
    (lambda job: True, _cut_by_pillow),
]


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
