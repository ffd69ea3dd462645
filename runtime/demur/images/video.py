"""The frames of a video file or a live camera, upright and in RGB, one at a time."""

import contextlib
import os
import queue
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

from demur.addresses import is_address
from demur.errors import DemurError, ImageError, first_line
from demur.images.video_decoding import Decoding, from_zero, open_file, pyav, rate_of, video_stream
from demur.images.video_pictures import Frame, Pictures

VIDEO_SUFFIXES = frozenset(
    [
        *(".264", ".265", ".3gp", ".asf", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts"),
        *(".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf"),
        *(".ogv", ".ts", ".webm", ".wmv", ".y4m"),
    ]
)
# Frames of a file that are decoded while the caller judges another. They come in bursts, and a key
# frame takes as long as many others.
_AHEAD = 16


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_video(
    source: str | os.PathLike[str],
    *,
    on_silence: Callable[[], object] | None = None,
    certificate: str | os.PathLike[str] | None = None,
) -> Iterator[Frame]:
    """A damaged or truncated file gives the frames that are whole, and then raises `ImageError`.

    A live camera gives its newest frame, and is reconnected after a drop. Each time that it stays
    silent for 10 seconds, `on_silence` is called; without one, that raises `ImageError`.
    Over TLS, it must show a certificate that the system trusts, or the one in `certificate`.
    """
    name = os.fspath(source)
    if not is_address(name):
        yield from _ahead(_recorded(open_file(Path(name))))
        return
    # Most programs open no camera, and need not wait for Python's web and TLS modules to load.
    from demur.images.connecting import Trust, connect
    from demur.images.live import newest_frames

    trust = Trust(None if certificate is None else Path(certificate))
    if (connection := connect(name, trust)).is_recording:
        yield from _ahead(_recorded(connection.container))
        return
    with contextlib.closing(newest_frames(name, trust, connection, on_silence)) as frames:
        for pictures, frame, number, time, skipped in frames:
            yield pictures.frame(frame, number, time, skipped, live=True)


def _recorded(container: Any) -> Generator[Frame, None, None]:
    count, problem, faults = 0, "it holds no frame", (pyav().FFmpegError, EOFError)
    with container:
        stream = video_stream(container)
        pictures = Pictures(stream)
        try:
            for frame, time in from_zero(iter(Decoding(stream)), rate_of(stream)):
                yield pictures.frame(frame, count, time)
                count += 1
        except faults as error:
            problem = getattr(error, "strerror", None) or first_line(error)
        else:
            if count:
                return
    raise ImageError(
        f"The video is truncated or damaged ({problem}), and gave {count:,} frames. Copy it again."
    )


def _ahead(frames: Generator[Frame, None, None]) -> Iterator[Frame]:
    """The same frames, and the same error after them, from a thread that also closes the file."""
    waiting: queue.Queue[Frame | Exception | None] = queue.Queue(_AHEAD)
    closed, process = threading.Event(), os.getpid()

    def fill() -> None:
        try:
            with contextlib.closing(frames):
                for frame in frames:
                    waiting.put(frame)
                    if closed.is_set():
                        return
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=fill, name="demur-decoding", daemon=True).start()
    try:
        while isinstance(found := waiting.get(), Frame):
            yield found
            if process != os.getpid():
                raise DemurError("A video cannot be read across a fork. Open it in the child.")
    finally:
        closed.set()
        while not waiting.empty():  # so that the thread can go on, and end
            waiting.get()
    if found:
        raise found


def count_frames(path: Path) -> int:
    """Only the decoder knows. A fault counts as one more, so that reading them all meets it."""
    count = 0
    try:
        with open_file(path) as container:
            for _ in Decoding(video_stream(container)):
                count += 1
    except (pyav().FFmpegError, EOFError, ImageError):
        count += 1
    return max(count, 1)
