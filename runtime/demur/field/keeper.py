"""Save doubtful frames, with a table of their verdicts in which to label them."""

import contextlib
import csv
import hashlib
import io
import itertools
import os
import shutil
import threading
import time
import warnings
from pathlib import Path

from demur.data import kept
from demur.errors import DemurError
from demur.format.card import Card
from demur.images.decoding import ImageLike, decode, is_empty
from demur.verdict import Verdict

DEFAULT_MEGABYTES = 1000
RANDOM_SHARE, NEAR_SHARE = 0.01, 0.1  # of all frames; of the accepted ones near the threshold
_NEAR_EDGES = 2  # of the baseline's, below the threshold: half a standard deviation
_GROUP_SECONDS = 10
_SPARE_BYTES = 50 * 10**6  # left free for whatever else the device must write
_COLUMNS = "path label answer confidence score rejected reason source time group"


class Keeper:
    """`Guard.keeper` makes one. It never deletes a frame: at its cap it stops, with one warning."""

    def __init__(self, folder: Path, megabytes: float, card: Card, threshold: float) -> None:
        if not megabytes > 0:
            raise DemurError(f"A cap of {megabytes:g} MB holds nothing. Give more than 0.")
        files = [file for file in folder.glob("*") if not file.name.startswith(".")]
        numbers = [int(found[1]) for f in files if (found := kept.FRAME_NAME.match(f.name))]
        if folder.is_file() or (files and not (numbers or any(folder.glob(kept.TABLES)))):
            raise DemurError(f"{folder} holds other things. Keep frames in a new or empty folder.")
        self._folder, self._lock = folder, threading.Lock()
        self._room = megabytes * 10**6 - sum(file.stat().st_size for file in files)
        self._number, self._stopped = max(numbers, default=0), False
        self._offered, self._last = 0, (0.0, 0.0)
        below = [edge for edge in card.baseline.edges if edge < threshold] if card.baseline else []
        looser = [point.threshold for point in card.operating_points if point.threshold < threshold]
        self._near = min(below[-_NEAR_EDGES:]) if below else max(looser, default=threshold)

    def offer(
        self,
        image: ImageLike,
        verdict: Verdict,
        *,
        bgr: bool = False,
        source: str = "",
        seconds: float | None = None,
        group: str | None = None,
    ) -> Path | None:
        """The file, if this frame was kept. Offer every frame: some are kept at random."""
        with self._lock:
            why = self._reason_to_keep(verdict)
            if self._stopped or why is None or is_empty(image):
                return None
            decode(image, bgr=bgr).save(picture := io.BytesIO(), "PNG", compress_level=1)
            names = (f"kept-{number:07}-{why}.png" for number in itertools.count(self._number + 1))
            name = next(name for name in names if not os.path.lexists(self._folder / name))
            seconds = time.time() if seconds is None else seconds
            group = f"{source}@{seconds // _GROUP_SECONDS:.0f}" if group is None else str(group)
            numbers = f"{verdict.confidence:.4f}", f"{verdict.score:.4f}", int(verdict.rejected)
            texts = verdict.reason or "", _as_text(source), f"{seconds:.3f}", _as_text(group)
            row = _line(name, "", _as_text(verdict.label), *numbers, *texts)
            try:
                return self._write(self._folder / name, picture.getvalue(), row)
            except OSError as error:
                self._stopped = True
                message = f"No more frames are kept in {self._folder}: {error.strerror or error}."
        with contextlib.suppress(RuntimeWarning):  # where warnings are errors, verdicts still go on
            warnings.warn(f"{message} The verdicts go on.", RuntimeWarning, stacklevel=2)
        return None

    def _reason_to_keep(self, verdict: Verdict) -> str | None:
        last, self._last = self._last, (verdict.score, verdict.confidence)
        self._offered += 1
        # A seeded generator would repeat its draws after every restart.
        digest = hashlib.blake2s(repr((self._last, self._offered)).encode()).digest()
        draw = int.from_bytes(digest[:4], "big") / 2**32
        if draw < RANDOM_SHARE:
            return kept.RANDOM
        if last == self._last:
            return None  # a frozen camera would fill the folder
        if verdict.rejected:
            return kept.REJECTED
        near = verdict.score > self._near and draw > 1 - NEAR_SHARE
        return kept.NEAR if near else None

    def _write(self, file: Path, picture: bytes, row: bytes) -> Path:
        """Both the picture and its row, or neither."""
        self._folder.mkdir(parents=True, exist_ok=True)
        table = self._table()
        length = table.stat().st_size if table.exists() else 0
        row = row if length else _HEADER + row
        if len(picture) + len(row) > self._room:
            raise OSError("it has reached its cap")
        if len(picture) + _SPARE_BYTES > shutil.disk_usage(self._folder).free:
            raise OSError("the disk is nearly full")
        with file.open("xb") as saved:
            try:
                saved.write(picture)
                saved.flush()
                with table.open("ab") as rows:
                    rows.write(row)
            except OSError:
                file.unlink()
                with table.open("ab") as rows:
                    rows.truncate(length)
                raise
        self._number, self._room = self._number + 1, self._room - len(picture) - len(row)
        return file

    def _table(self) -> Path:
        """A spreadsheet may have saved the last one in another form, which a row would spoil."""
        for turn in itertools.count(1):
            table = self._folder / kept.TABLES.replace("*", f"-{turn}" if turn > 1 else "")
            if not table.exists() or not table.stat().st_size:
                break
            with table.open("rb") as file:
                start = file.read(len(_HEADER))
                file.seek(-1, io.SEEK_END)
                if start == _HEADER and file.read() == b"\n":
                    break
        return table


def _as_text(cell: str) -> str:
    """A spreadsheet would run it as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _line(*cells: object) -> bytes:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().encode(errors="backslashreplace")


_HEADER = "\ufeff".encode() + _line(*_COLUMNS.split())
