"""From a decoded video frame to the picture that a player shows, or straight to a small one."""

import threading
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.images import direct
from demur.images.files import check_size, is_scaled, refuse_hdr

_BT709, _UNSPECIFIED = 1, 2  # ITU-T H.273's codes
_LARGEST_SD = 1279, 576
# What nearly every camera records, and the same with colour at every pixel.
_IN_FULL = {"yuv420p": "yuv444p", "yuv422p": "yuv444p", "yuv444p": "yuv444p"}
_IN_FULL |= {"yuvj420p": "yuvj444p", "yuvj422p": "yuvj444p", "yuvj444p": "yuvj444p"}


class Pictures:
    """For the frames of one stream."""

    def __init__(self, stream: Any) -> None:
        from av.video.reformatter import VideoReformatter

        # Each keeps the tables of its last conversion, so it serves one thread and one size.
        self._whole, self._small, self._lock = (
            VideoReformatter(),
            VideoReformatter(),
            threading.Lock(),
        )
        self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self._is_scaled = False
        codec = stream.codec_context.codec
        self._predicts = codec.lossy and not codec.intra_only

    def frame(
        self, decoded: Any, number: int, time: float, skipped: int = 0, live: bool = False
    ) -> "Frame":
        """Give them in order. Nothing is converted yet."""
        check_size(max(self.width_of(decoded), decoded.width), decoded.height)
        refuse_hdr(decoded.color_trc)
        # Like a still's colour profile, these are ignored; FFmpeg would refuse some of them.
        decoded.color_trc = decoded.color_primaries = _UNSPECIFIED
        is_hd = decoded.width > _LARGEST_SD[0] or decoded.height > _LARGEST_SD[1]
        if is_hd and decoded.colorspace == _UNSPECIFIED:
            decoded.colorspace = _BT709  # as players assume
        self._check_range(decoded)
        predicted = bool(self._predicts and not decoded.key_frame)
        return Frame(number, time, skipped, predicted, live, decoded, self)

    def width_of(self, decoded: Any) -> int:
        return max(round(int(decoded.width) * self._pixel_aspect), 1)

    def in_rgb(self, decoded: Any, whole: bool) -> NDArray[np.uint8]:
        reformatter: Any = self._whole if whole else self._small
        with self._lock:
            size = self.width_of(decoded), decoded.height
            return np.asarray(reformatter.reformat(decoded, *size, "rgb24", threads=1).to_ndarray())

    def _check_range(self, decoded: Any) -> None:
        """Once a frame has used the range of 16 bits, a dark one is only dark."""
        form = decoded.format
        grey = form.name.startswith("gray")
        if not self._is_scaled and form.components[0].bits == 16 and (grey or form.is_rgb):
            self._is_scaled = is_scaled(
                decoded.to_ndarray(format="gray16le" if grey else "rgb48le")
            )


@dataclass(frozen=True)
class Frame:
    """A guard takes it as an image, and then converts only what it needs of it."""

    number: int  # from 0
    time: float  # seconds from the first frame
    skipped: int  # frames of a live camera since the last one, that came too fast or spoilt
    predicted: bool  # by a lossy codec, from other frames
    live: bool
    _decoded: Any = field(repr=False)
    _pictures: Pictures = field(repr=False)

    @cached_property
    def _converted(self) -> tuple[NDArray[np.uint8], int]:
        """As it is stored, with the checksum that shows any later change."""
        pixels = np.ascontiguousarray(self._pictures.in_rgb(self._decoded, whole=True))
        return pixels, zlib.crc32(pixels.data)

    @cached_property
    def pixels(self) -> NDArray[np.uint8]:
        """The whole frame, upright and in RGB."""
        pixels = self._converted[0]
        if (matrix := _display_matrix(self._decoded)) is None:
            return pixels
        a, b, c, d = matrix
        if abs(b) > abs(a):
            pixels, a, d = pixels.transpose(1, 0, 2), c, b
        return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]

    @property
    def plain_size(self) -> tuple[int, int] | None:
        """Its width and height, if its planes of brightness and colour are the picture as it is.
        Once `pixels` have been changed, they count instead."""
        if self._decoded is None or not self._is_plain:
            return None
        if "pixels" in vars(self) and zlib.crc32(self._converted[0].data) != self._converted[1]:
            return None
        return self._decoded.width, self._decoded.height

    @cached_property
    def _is_plain(self) -> bool:
        decoded = self._decoded
        return (
            self._pictures.width_of(decoded) == decoded.width
            and decoded.format.name in _IN_FULL
            and all(plane.line_size > 0 for plane in decoded.planes)  # not stored bottom up
            and not _display_matrix(decoded)
        )

    def as_decoded(self) -> NDArray[np.uint8]:
        """A plain frame in RGB, without the checksum that `pixels` takes longer over."""
        return self.pixels if "pixels" in vars(self) else self._pictures.in_rgb(self._decoded, True)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for another process, holds only the pixels."""
        lacking = dict.fromkeys(("_decoded", "_pictures", "_converted"))
        return {"pixels": self.pixels, **vars(self), **lacking}

    def shrunk(
        self, box: tuple[int, int, int, int], size: tuple[int, int], interpolation: str
    ) -> NDArray[np.uint8]:
        """That part of a plain frame, in RGB. Each plane is shrunk before it is converted."""
        decoded = self._decoded
        small = type(decoded)(*size, _IN_FULL[decoded.format.name])
        small.colorspace, small.color_range = decoded.colorspace, decoded.color_range
        for plane, target in zip(decoded.planes, small.planes, strict=True):
            shares = (plane.width / decoded.width, plane.height / decoded.height) * 2
            left, top, right, bottom = (round(e * s) for e, s in zip(box, shares, strict=True))
            part = _values(plane)[top:bottom, left:right]
            _values(target)[:] = np.asarray(direct.shrunk(part, size, interpolation))
        return self._pictures.in_rgb(small, whole=False)


def _values(plane: Any) -> NDArray[np.uint8]:
    return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]


def _display_matrix(decoded: Any) -> tuple[int, int, int, int] | None:
    """A pixel at (x, y) is shown at (a x + c y, b x + d y)."""
    from av.sidedata.sidedata import SideDataContainer

    # `decoded.side_data` would keep each frame alive until the cycle collector runs.
    side_data: Any = SideDataContainer(decoded)  # type: ignore[call-arg]
    if (stored := side_data.get("DISPLAYMATRIX")) is None:
        return None
    a, b, _, c, d = np.frombuffer(bytes(stored), np.int32)[:5].tolist()
    return a, b, c, d
