"""From a decoded video frame to the picture that a player shows."""

from typing import Any

import numpy as np

from demur.images.decoding import check_size
from demur.images.files import is_scaled, refuse_hdr
from demur.images.preparing import Pixels

_BT709, _UNSPECIFIED = 1, 2  # ITU-T H.273's codes
_LARGEST_SD = 1279, 576


class Pictures:
    """For the frames of one stream, in order."""

    def __init__(self, stream: Any) -> None:
        from av.video.reformatter import VideoReformatter

        self._reformatter: Any = VideoReformatter()
        self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self._is_scaled = False
        codec = stream.codec_context.codec
        self._predicts = codec.lossy and not codec.intra_only

    def is_predicted(self, frame: Any) -> bool:
        return bool(self._predicts and not frame.key_frame)

    def __call__(self, frame: Any) -> Pixels:
        width = max(round(frame.width * self._pixel_aspect), 1)
        check_size(max(width, frame.width), frame.height)
        refuse_hdr(frame.color_trc)
        # Like a still's colour profile, these are ignored; FFmpeg would refuse some of them.
        frame.color_trc = frame.color_primaries = _UNSPECIFIED
        is_hd = frame.width > _LARGEST_SD[0] or frame.height > _LARGEST_SD[1]
        if is_hd and frame.colorspace == _UNSPECIFIED:
            frame.colorspace = _BT709  # as players assume
        self._check_range(frame)
        picture = self._reformatter.reformat(frame, width, frame.height, "rgb24", threads=1)
        return _upright(picture.to_ndarray(), frame)

    def _check_range(self, frame: Any) -> None:
        """Once a frame has used the range of 16 bits, a dark one is only dark."""
        form = frame.format
        grey = form.name.startswith("gray")
        if not self._is_scaled and form.components[0].bits == 16 and (grey or form.is_rgb):
            self._is_scaled = is_scaled(frame.to_ndarray(format="gray16le" if grey else "rgb48le"))


def _upright(pixels: Pixels, frame: Any) -> Pixels:
    from av.sidedata.sidedata import SideDataContainer

    # `frame.side_data` would keep each frame alive until the cycle collector runs.
    side_data: Any = SideDataContainer(frame)  # type: ignore[call-arg]
    if (stored := side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    # A pixel at (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(stored), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.transpose(1, 0, 2), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
