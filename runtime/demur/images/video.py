"""The frames of a video file or a live camera, upright and in RGB, one at a time."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from demur.addresses import is_address
from demur.errors import ImageError, first_line
from demur.images import live
from demur.images.preparing import Pixels
from demur.images.video_decoding import decoded, from_zero, open_file, pyav, rate_of, video_stream
from demur.images.video_pictures import Pictures

VIDEO_SUFFIXES = frozenset(
    [
        *(".264", ".265", ".3gp", ".asf", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts"),
        *(".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf"),
        *(".ogv", ".ts", ".webm", ".wmv", ".y4m"),
    ]
)


@dataclass(frozen=True)
class Frame:
    number: int  # from 0
    time: float  # seconds from the first frame
    pixels: Pixels
    skipped: int = 0  # frames of a live camera since the last one, that came too fast
    predicted: bool = False  # by a lossy codec, from other frames
    live: bool = False


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_video(
    source: str | os.PathLike[str], *, on_silence: Callable[[], object] | None = None
) -> Iterator[Frame]:
    """A damaged or truncated file gives the frames that are whole, and then raises `ImageError`.

    A live camera gives its newest frame, and is reconnected after a drop. Each time that it stays
    silent for 10 seconds, `on_silence` is called; without one, that raises `ImageError`.
    """
    name = os.fspath(source)
    is_remote = is_address(name)
    container = live.connect(name) if is_remote else open_file(Path(name))
    if is_remote and not live.is_recording(container):
        frames = live.newest_frames(name, container, on_silence)
        with contextlib.closing(frames):
            for pictures, frame, number, time, skipped in frames:
                yield Frame(
                    number, time, pictures(frame), skipped, pictures.is_predicted(frame), True
                )
        return
    count, problem = 0, "it holds no frame"
    with container:
        stream = video_stream(container)
        pictures = Pictures(stream)
        try:
            for frame, time in from_zero(decoded(stream), rate_of(stream)):
                yield Frame(count, time, pictures(frame), 0, pictures.is_predicted(frame))
                count += 1
        except (pyav().FFmpegError, EOFError) as error:
            problem = getattr(error, "strerror", None) or first_line(error)
        else:
            if count:
                return
    raise ImageError(
        f"The video is truncated or damaged ({problem}), and gave {count:,} frames. Copy it again."
    )


def count_frames(path: Path) -> int:
    """Only the decoder knows. A fault counts as one more, so that reading them all meets it."""
    count = 0
    try:
        with open_file(path) as container:
            for _ in decoded(video_stream(container)):
                count += 1
    except (pyav().FFmpegError, EOFError, ImageError):
        count += 1
    return max(count, 1)
