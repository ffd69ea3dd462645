"""The frames of a video file or a live camera, upright and in RGB, one at a time."""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from demur.addresses import is_address
from demur.errors import ImageError, first_line
from demur.images import live
from demur.images.video_decoding import decoded, from_zero, open_file, pyav, rate_of, video_stream
from demur.images.video_pictures import Frame, Pictures

VIDEO_SUFFIXES = frozenset(
    [
        *(".264", ".265", ".3gp", ".asf", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts"),
        *(".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf"),
        *(".ogv", ".ts", ".webm", ".wmv", ".y4m"),
    ]
)
_AHEAD = 4  # frames of a file, that are decoded while the caller judges another
_Item = TypeVar("_Item")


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
                yield pictures.frame(frame, number, time, skipped, live=True)
        return
    count, problem = 0, "it holds no frame"
    with container:
        stream = video_stream(container)
        pictures = Pictures(stream)
        try:
            with contextlib.closing(_ahead(from_zero(decoded(stream), rate_of(stream)))) as timed:
                for frame, time in timed:
                    yield pictures.frame(frame, count, time)
                    count += 1
        except (pyav().FFmpegError, EOFError) as error:
            problem = getattr(error, "strerror", None) or first_line(error)
        else:
            if count:
                return
    raise ImageError(
        f"The video is truncated or damaged ({problem}), and gave {count:,} frames. Copy it again."
    )


def _ahead(items: Iterator[_Item]) -> Generator[_Item, None, None]:
    """The same items, and the same error after them, made on another thread."""
    with ThreadPoolExecutor(1, "demur-decoding") as worker:
        coming = deque(worker.submit(next, items, None) for _ in range(_AHEAD))
        while (item := coming.popleft().result()) is not None:
            coming.append(worker.submit(next, items, None))
            yield item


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
