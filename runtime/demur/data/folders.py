"""Images and videos in a folder, with one folder below it for each class."""

import re
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from demur.data.image_set import ImageSet
from demur.errors import DemurError, ImageError
from demur.images.decoding import ImageLike
from demur.images.files import SUFFIXES
from demur.images.video import count_frames, is_video, read_video
from demur.images.video_pictures import Frame

_LITTER = ("__macosx", "thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Listing:
    files: list[Path]  # images and videos, with frame2 before frame10
    notes: list[str]


def natural_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name), name


def entries_of(folder: Path) -> list[Path]:
    """Without hidden files, and what archivers and file managers leave behind."""
    entries = sorted(folder.iterdir(), key=lambda entry: natural_order(entry.name))
    return [e for e in entries if not (e.name.startswith(".") or e.name.lower() in _LITTER)]


def walk(folder: Path, parents: tuple[Path, ...] = ()) -> Iterator[Path]:
    if folder.resolve() in parents:
        return  # a link back up the tree
    for entry in entries_of(folder):
        yield from walk(entry, (*parents, folder.resolve())) if entry.is_dir() else [entry]


def list_folder(folder: Path) -> Listing:
    files, others = [], Counter[str]()
    for file in walk(folder):
        if file.suffix.lower() in SUFFIXES or is_video(file):
            files.append(file)
        else:
            others[file.suffix.lower() or "with no suffix"] += 1
    counts = ", ".join(f"{count:,} {suffix}" for suffix, count in others.most_common())
    note = f"Files in {folder} that are no known image or video were passed over: {counts}."
    return Listing(files, [note] if others else [])


class _Videos:
    """Keeps its place in the video that it read last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._place: tuple[Path | None, int] = None, 0
        self._frames: Iterator[Frame] = iter(())

    def read(self, file: Path, number: int) -> ImageLike:
        with self._lock:
            if file != self._place[0] or number <= self._place[1]:
                self._frames = read_video(file)
            self._place = file, number
            for frame in self._frames:
                if frame.number == number:
                    return frame
        raise ImageError("The video has no such frame. Copy it again.")


def from_files(folder: Path, listing: Listing, labelled: bool) -> ImageSet:
    """A video's frames are called `clip.mp4#0` and so on, and are one group."""
    files = [file.relative_to(folder) for file in listing.files]
    if labelled and (loose := [file for file in files if len(file.parts) == 1]):
        raise DemurError(
            f"{folder / loose[0]} is in no class folder, so it has no label. Put each image in "
            f"{folder}/CLASS/, or give the folder above a class's own, or a CSV of labels."
        )
    rows = [
        (file, number)
        for file in files
        for number in (range(count_frames(folder / file)) if is_video(file) else [None])
    ]
    videos = _Videos()

    def read(row: int) -> ImageLike:
        file, number = rows[row]
        return folder / file if number is None else videos.read(folder / file, number)

    return ImageSet(
        str(folder),
        [file.as_posix() + ("" if number is None else f"#{number}") for file, number in rows],
        read,
        [file.parts[0] for file, _ in rows] if labelled else None,
        groups=["" if number is None else str(folder / file) for file, number in rows],
        has_video=any(map(is_video, files)),
        notes=listing.notes,
    )
