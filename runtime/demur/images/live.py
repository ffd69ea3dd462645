"""The newest frame of a live camera. A thread decodes them all, so that none waits in a buffer."""

import contextlib
import threading
import time
from collections.abc import Callable, Generator
from typing import Any

from demur.addresses import is_device, without_password
from demur.errors import DemurError, ImageError
from demur.images.video_decoding import decoded, open_container, pyav, video_stream
from demur.images.video_pictures import Pictures

SILENT_SECONDS = 10.0
_PATIENCE, _PAUSE = 5.0, 0.5  # seconds: for an answer, and before another try
_SCHEMES = ("rtsp://", "rtsps://", "http://", "https://")
_NETWORK = {
    "protocol_whitelist": "http,https,tcp,tls,udp,rtp,crypto",  # a server cannot name a file
    "rtsp_flags": "prefer_tcp",  # UDP loses packets, and so frames
    "analyzeduration": "500000",
}


def connect(address: str) -> Any:
    shown = without_password(address)
    if not (is_device(address) or address.startswith(_SCHEMES)):
        raise ImageError(
            f"Cannot read {shown}. Give a string that starts with {', '.join(_SCHEMES)} or "
            "/dev/video."
        )
    try:
        if is_device(address):
            return open_container(address, {}, format="v4l2", timeout=_PATIENCE)
        return open_container(address, dict(_NETWORK), timeout=_PATIENCE)
    except pyav().FFmpegError as error:
        cause = error.strerror  # the error itself holds the whole address
    except ValueError:
        cause = "this build of PyAV reads no V4L2 device"
    raise ImageError(
        f"Cannot open {shown} ({cause}). Check the address and any password, and that the camera "
        "is on."
    )


def is_recording(container: Any) -> bool:
    """A file on a server has a length, and every frame of it can wait."""
    return bool(
        container.duration or ((container.size or 0) > 0 and container.format.name != "hls")
    )


def newest_frames(
    address: str, container: Any, on_silence: Callable[[], object] | None
) -> Generator[tuple[Pictures, Any, int, float, int], None, None]:
    """Each decoded frame comes with its number, its seconds, and how many were skipped."""
    camera, last, start = _Camera(address, container), -1, None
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
    def __init__(self, address: str, container: Any) -> None:
        self._address, self._count = address, 0
        self._newest: tuple[Pictures, Any, int, float] | None = None
        self._arrived, self._closed = threading.Condition(), threading.Event()
        try:
            video_stream(container)
        except ImageError:
            container.close()
            raise
        self._thread = threading.Thread(target=self._read, args=[container], daemon=True)
        self._thread.start()

    def take(self, seconds: float) -> tuple[Pictures, Any, int, float] | None:
        with self._arrived:
            self._arrived.wait_for(lambda: self._newest, seconds)
            newest, self._newest = self._newest, None
        return newest

    def close(self) -> None:
        self._closed.set()
        self._thread.join(_PAUSE)  # one that waits for the network ends by itself

    def _read(self, first: Any) -> None:
        while not self._closed.is_set():
            with (
                contextlib.suppress(pyav().FFmpegError, EOFError, DemurError),
                first or connect(self._address) as container,
            ):
                self._decode(video_stream(container))
            first = None
            self._closed.wait(_PAUSE)

    def _decode(self, stream: Any) -> None:
        pictures = Pictures(stream)
        for frame, _ in decoded(stream):
            with self._arrived:
                self._newest = pictures, frame, self._count, time.monotonic()
                self._arrived.notify()
            self._count += 1
            if self._closed.is_set():
                return
