"""The newest frame of a live camera. A thread decodes them all, so that none waits in a buffer."""

import contextlib
import threading
import time
from collections.abc import Callable, Generator
from typing import Any

from demur.addresses import without_password
from demur.errors import DemurError, ImageError
from demur.images.connecting import Connection, Trust, connect
from demur.images.video_decoding import Decoding, pyav, video_stream
from demur.images.video_pictures import Pictures

SILENT_SECONDS = 10.0
_PAUSE = 0.5  # seconds before another try, and so between two snapshots


def newest_frames(
    address: str, trust: Trust, first: Connection, on_silence: Callable[[], object] | None
) -> Generator[tuple[Pictures, Any, int, float, int], None, None]:
    """Each decoded frame comes with its number, its seconds, and how many were skipped."""
    camera, last, start = _Camera(address, trust, first), -1, None
    try:
        while True:
            if newest := camera.take(SILENT_SECONDS):
                pictures, frame, number, arrived = newest
                start = arrived if start is None else start
                yield pictures, frame, number, round(arrived - start, 6), number - last - 1
                last = number
            elif on_silence:
                on_silence()
            else:
                raise ImageError(
                    f"{without_password(address)} has sent no frame for {SILENT_SECONDS:g} "
                    "seconds. Check the camera, or pass `on_silence` to go on waiting."
                )
    finally:
        camera.close()


class _Camera:
    def __init__(self, address: str, trust: Trust, first: Connection) -> None:
        self._address, self._trust, self._count = address, trust, 0
        self._newest: tuple[Pictures, Any, int, float] | None = None
        self._arrived, self._closed = threading.Condition(), threading.Event()
        try:
            video_stream(first.container)
        except ImageError:
            first.close()
            raise
        self._thread = threading.Thread(target=self._read, args=[first], daemon=True)
        self._thread.start()

    def take(self, seconds: float) -> tuple[Pictures, Any, int, float] | None:
        with self._arrived:
            self._arrived.wait_for(lambda: self._newest, seconds)
            newest, self._newest = self._newest, None
        return newest

    def close(self) -> None:
        self._closed.set()
        self._thread.join(_PAUSE)  # one that waits for the network ends by itself

    def _read(self, first: Connection | None) -> None:
        while not self._closed.is_set():
            with (
                contextlib.suppress(pyav().FFmpegError, EOFError, DemurError),
                contextlib.closing(first or connect(self._address, self._trust)) as connection,
            ):
                self._decode(video_stream(connection.container))
            first = None
            self._closed.wait(_PAUSE)

    def _decode(self, stream: Any) -> None:
        pictures, decoding = Pictures(stream), Decoding(stream)
        try:
            for frame, _ in decoding:
                with self._arrived:
                    number = self._count + decoding.dropped
                    self._newest = pictures, frame, number, time.monotonic()
                    self._arrived.notify()
                self._count += 1
                if self._closed.is_set():
                    return
        finally:
            self._count += decoding.dropped
