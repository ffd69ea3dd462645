"""The images and video frames that PATH... names, judged in order."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from demur.cli.common import printable, warn
from demur.data.folders import list_folder
from demur.errors import DemurError, ImageError
from demur.guard import Guard
from demur.images.decoding import ImageLike
from demur.images.video import Frame, is_video, read_video
from demur.verdict import Verdict


@dataclass(frozen=True)
class Place:
    path: Path
    frame: Frame | None = None

    @property
    def image(self) -> ImageLike:
        return self.frame.pixels if self.frame else self.path

    @property
    def as_fields(self) -> dict[str, object]:
        inside = {"frame": self.frame.number, "time": self.frame.time} if self.frame else {}
        return {"path": str(self.path), **inside}

    def __str__(self) -> str:
        frame = self.frame
        return f"{self.path}#{frame.number} {frame.time:.2f} s" if frame else str(self.path)


def judged(guard: Guard, paths: Sequence[Path]) -> Iterator[tuple[Place, Verdict | DemurError]]:
    """A file that cannot be read gives its error, and the rest go on."""
    for path in paths:
        files = [path]
        if path.is_dir():
            listing = list_folder(path)
            files = listing.files
            for note in listing.notes:
                warn(note)
        if not files:
            yield Place(path), ImageError("The folder holds no images. Check the path.")
        for file in files:
            try:
                for frame in read_video(file) if is_video(file) else [None]:
                    place = Place(file, frame)
                    yield place, guard.predict(place.image)
            except DemurError as error:
                yield Place(file), error


def error_line(place: Place, error: DemurError, as_json: bool) -> str:
    record = place.as_fields | {"error": str(error)}
    return json.dumps(record) if as_json else printable(f"{place}  error: {error}")
