"""The frames of a video file, upright and in RGB, one at a time."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from demur.errors import DemurError, ImageError, first_line
from demur.images.decoding import check_size
from demur.images.preparing import Pixels

VIDEO_SUFFIXES = frozenset(
    [
        *(".264", ".265", ".3gp", ".asf", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts"),
        *(".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf"),
        *(".ogv", ".ts", ".webm", ".wmv", ".y4m"),
    ]
)
_SLACK_FRAMES = 3  # by which an intact file's stated length may exceed what it holds


@dataclass(frozen=True)
class Frame:
    number: int  # from 0
    time: float  # seconds from the first frame
    pixels: Pixels


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_video(path: str | os.PathLike[str]) -> Iterator[Frame]:
    """A damaged or truncated file gives the frames that it has, and then raises `ImageError`."""
    count, first, problem = 0, None, "it holds no frame"
    with _opened(Path(path)) as stream:
        try:
            for frame in _decoded(stream):
                check_size(frame.width, frame.height)
                time = frame.time if frame.time is not None else count / _rate(stream)
                first = time if first is None else first
                yield Frame(count, round(time - first, 6), _upright(frame))
                count += 1
        except (_pyav().FFmpegError, EOFError) as error:
            problem = getattr(error, "strerror", None) or first_line(error)
        else:
            if count:
                return
    raise ImageError(
        f"The video is truncated or damaged ({problem}), and gave {count:,} frames. Copy it again."
    )


def count_frames(path: Path) -> int:
    """Without decoding them. A fault counts as one more, so that reading them all meets it."""
    count = 0
    try:
        with _opened(path) as stream:
            for packet in _packets(stream):
                count += not packet.is_discard
    except (_pyav().FFmpegError, EOFError, ImageError):
        count += 1
    return max(count, 1)


def _pyav() -> Any:
    try:
        import av
    except ModuleNotFoundError as error:
        raise DemurError("Reading video needs PyAV. Install demur's `video` extra.") from error
    return av


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.exists():
        raise ImageError(f"{path} does not exist. Check the path.")
    try:
        # A playlist under a video's name must not reach the network.
        container = _pyav().open(
            str(path.absolute()), options={"protocol_whitelist": "file"}, metadata_errors="replace"
        )
    except _pyav().FFmpegError as error:
        raise ImageError(
            f"Cannot open the video ({error.strerror}). If its recording or copying was cut "
            "short, its index may be missing. Copy it again."
        ) from error
    with container:
        if not container.streams.video:
            raise ImageError("The file holds no video. Check the path.")
        yield container.streams.best("video")


def _rate(stream: Any) -> float:
    return float(stream.average_rate or stream.guessed_rate or 25)


def _decoded(stream: Any) -> Iterator[Any]:
    """It goes on past a fault, and raises it last."""
    faults: list[Exception] = []
    try:
        for packet in _packets(stream):
            try:
                yield from stream.decode(packet)
            except _pyav().FFmpegError as error:
                faults = faults or [error]
    except (_pyav().FFmpegError, EOFError) as error:
        faults.append(error)
    yield from stream.decode(None)  # the frames that the decoder still holds
    if faults:
        raise faults[-1]


def _packets(stream: Any) -> Iterator[Any]:
    """Most demuxers end quietly where a file does, so the length that it states is checked."""
    container, count, start, end = stream.container, 0, np.inf, 0.0
    broken = False
    for packet in container.demux():
        if not packet.size:
            continue
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            start = min(start, float(stamp * packet.time_base))
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream is stream:
            count, broken = count + 1, broken or packet.is_corrupt
            if not packet.is_corrupt:
                yield packet
    rate, stated = _rate(stream), (container.duration or 0) / 1e6
    if "mp4" in container.format.name and stream.frames:
        # An edit list may leave stored frames unread, but then the duration is shorter too.
        short = count < stream.frames and end + 1 / rate < stated
    else:
        stated = max(stated, stream.frames / rate)
        short = start < end < stated - _SLACK_FRAMES / rate
    if short:
        raise EOFError(f"it ends at {end:.1f} of {stated:.1f} seconds")
    if broken:
        raise EOFError("a frame is incomplete")


def _upright(frame: Any) -> Pixels:
    pixels: Pixels = frame.to_ndarray(format="rgb24")
    if (stored := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    # A pixel at (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(stored), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.transpose(1, 0, 2), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
