"""The images, video frames and live cameras that PATH... names, judged in order."""

import contextlib
import json
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from demur.addresses import is_address, without_password
from demur.cli.common import printable, warn
from demur.data.folders import list_folder
from demur.data.opening import DATA_SUFFIXES, open_images
from demur.errors import DemurError, ImageError
from demur.guard import Guard
from demur.images.decoding import ImageLike
from demur.images.video import is_video, read_video
from demur.images.video_pictures import Frame
from demur.verdict import Verdict

# Threads that spun between frames would take the cores from the decoder.
FOR_A_STREAM: dict[str, Any] = {"max_batch": 1, "spin": False}
_SECONDS_TO_STOP = 5


@dataclass(frozen=True)
class Place:
    path: Path | str  # a camera's address, without its password
    image: ImageLike = ""  # that was judged, unless there was an error

    @property
    def frame(self) -> Frame | None:
        return self.image if isinstance(self.image, Frame) else None

    @property
    def as_fields(self) -> dict[str, object]:
        inside = {"frame": self.frame.number, "time": self.frame.time} if self.frame else {}
        if self.frame and self.frame.live:
            inside["skipped"] = self.frame.skipped
        return {"path": str(self.path), **inside}

    def __str__(self) -> str:
        frame = self.frame
        return f"{self.path}#{frame.number} {frame.time:.2f} s" if frame else str(self.path)


class Stream:
    """In a `with` block, Ctrl-C and SIGTERM end it between two frames, so nothing is half done."""

    def __init__(
        self,
        guard: Guard,
        sources: Sequence[str],
        on_silence: Callable[[Place], object] | None,
        certificate: Path | None = None,
    ) -> None:
        if any(map(is_address, sources[:-1])):
            raise DemurError(
                "A camera never ends, so nothing after its address would be judged. "
                "Start one command for each camera."
            )
        self._guard, self._sources, self._on_silence = guard, sources, on_silence
        self._certificate = certificate
        self.skipped, self._signal, self._is_waiting, self._is_live = 0, 0, False, False

    def __enter__(self) -> "Stream":
        self._handlers = {n: signal.signal(n, self._stop) for n in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def exit_code(self, failed: bool) -> int:
        """A signal is how a live stream ends, but it leaves files unjudged."""
        return 128 + self._signal if self._signal and not self._is_live else int(failed)

    def __iter__(self) -> Iterator[tuple[Place, Verdict | DemurError]]:
        """A file that cannot be read gives its error, and the rest go on."""
        with contextlib.suppress(_Stopped):
            for source in self._sources:
                self._is_live = is_address(source)
                if not (files := [source] if self._is_live else _files(Path(source))):
                    lack = ImageError("The folder holds no images. Check the path.")
                    yield Place(Path(source)), lack
                for file in files:
                    is_a_set = isinstance(file, Path) and file.suffix.lower() in DATA_SUFFIXES
                    yield from self._judged_set(Path(file)) if is_a_set else self._judged(file)

    def _judged_set(self, path: Path) -> Iterator[tuple[Place, Verdict | DemurError]]:
        try:
            images = open_images(path, labelled=False)
        except DemurError as error:
            yield Place(path), error
            return
        for row, name in enumerate(images.names):
            self._wait()
            try:
                image = images.read(row)
                yield Place(name, image), self._guard.predict(image)
            except DemurError as error:
                yield Place(name), error

    def _judged(self, source: Path | str) -> Iterator[tuple[Place, Verdict | DemurError]]:
        shown = without_password(source) if isinstance(source, str) else source
        try:
            for frame in self._frames(source, Place(shown)):
                yield Place(shown, frame or source), self._guard.predict(frame or source)
        except DemurError as error:
            if self._signal:  # PyAV turns one that comes while it connects into an error
                raise _Stopped from None
            yield Place(shown), error

    def _frames(self, source: Path | str, place: Place) -> Iterator[Frame | None]:
        def silent() -> None:
            self._is_waiting = False
            if self._on_silence:
                self._on_silence(place)
            self._wait()

        try:
            self._wait()
            if isinstance(source, Path) and not is_video(source):
                yield None
                return
            on_silence = self._on_silence and silent
            for frame in read_video(source, on_silence=on_silence, certificate=self._certificate):
                self._is_waiting, self.skipped = False, self.skipped + frame.skipped
                self._is_live = frame.live
                yield frame
                self._wait()
        finally:
            self._is_waiting = False

    def _wait(self) -> None:
        self._is_waiting = self._is_live
        if self._signal:
            raise _Stopped

    def _stop(self, number: int, _: object) -> None:
        self._signal = number
        # Where the reader of our output has stalled, the next frame never comes.
        last_resort = threading.Timer(_SECONDS_TO_STOP, os._exit, [128 + number])
        last_resort.daemon = True
        last_resort.start()
        if self._is_waiting:
            self._is_waiting = False
            raise _Stopped


class _Stopped(BaseException):
    pass


def _files(path: Path) -> Sequence[Path | str]:
    if not path.is_dir():
        return [path]
    listing = list_folder(path)
    for note in listing.notes:
        warn(note)
    return listing.files


def error_line(place: Place, error: DemurError, as_json: bool) -> str:
    record = place.as_fields | {"error": str(error)}
    return json.dumps(record) if as_json else printable(f"{place}  error: {error}")
