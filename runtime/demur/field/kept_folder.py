"""The folder of kept frames. Several processes may add to it, and no name is ever used twice."""

import csv
import io
import itertools
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from demur.data import kept
from demur.errors import DemurError

_SPARE_BYTES = 50 * 10**6  # left free for whatever else the device must write
_LOCK_SECONDS = 5  # another keeper holds it for one frame, unless it is stuck
_COLUMNS = "path label answer confidence score rejected reason source time group"
_NAME_IN_A_TABLE = re.compile(kept.FRAME_NAME.pattern.removesuffix("$"))


class KeptFolder:
    def __init__(self, path: Path, megabytes: float) -> None:
        files = [file for file in path.glob("*") if not file.name.startswith(".")]
        matches = [kept.FRAME_NAME.match(file.name) for file in files]
        numbers = [int(match[1]) for match in matches if match]
        has_kept_files = bool(numbers) or any(path.glob(kept.TABLES))
        if path.is_file() or (files and not has_kept_files):
            raise DemurError(f"{path} holds other things. Keep frames in a new or empty folder.")
        self.path = path
        self._last_number = max(numbers, default=0)
        self._bytes_read: dict[Path, int] = {}  # of each table
        self._room = 0.0  # bytes left under the cap. It is set once the tables are read
        for table in path.glob(kept.TABLES):
            self._read_new_rows(table)
        self._room = megabytes * 10**6 - sum(map(_size, files))

    def add(self, why: str, picture: bytes, cells: Sequence[object]) -> Path:
        """Save a picture and its row, and return the picture's file.

        `cells` follow the path and the label. After an `OSError`, neither has been saved.
        """
        from filelock import FileLock

        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / ".lock", _LOCK_SECONDS):
            table = self._table()
            file = self._unused_file(why)
            length = _size(table)
            row = _line(file.name, "", *cells)
            if not length:
                row = _HEADER + row
            if len(picture) + len(row) > self._room:
                raise OSError("it has reached its cap")
            if len(picture) + _SPARE_BYTES > shutil.disk_usage(self.path).free:
                raise OSError("the disk is nearly full")
            saved = file.open("xb")
            try:
                with saved:
                    saved.write(picture)
                with table.open("ab") as rows:
                    rows.write(row)
            except OSError:
                file.unlink()  # Windows allows that only once it is closed
                with table.open("ab") as rows:
                    rows.truncate(length)
                raise
            self._read_new_rows(table)
        return file

    def _unused_file(self, why: str) -> Path:
        """The first free path whose number is above all that were used."""
        numbers = itertools.count(self._last_number + 1)
        files = (self.path / f"kept-{number:07}-{why}.png" for number in numbers)
        return next(file for file in files if not os.path.lexists(file))

    def _table(self) -> Path:
        """The first table that is empty, or that has our header and ends in a newline.

        A spreadsheet may have saved a table in another form, which a row would spoil.
        """
        for turn in itertools.count(1):
            table = self.path / kept.TABLES.replace("*", f"-{turn}" if turn > 1 else "")
            self._read_new_rows(table)
            if not _size(table):
                break
            with table.open("rb") as file:
                start = file.read(len(_HEADER))
                file.seek(-1, io.SEEK_END)
                if start == _HEADER and file.read() == b"\n":
                    break
        return table

    def _read_new_rows(self, table: Path) -> None:
        """Update the last number and the room left, from the rows that any keeper has added.

        A row keeps its number though its picture is gone. A table that shrank is read again whole.
        """
        start = self._bytes_read.get(table, 0)
        size = _size(table)
        self._bytes_read[table] = size
        if size in (0, start):
            return
        has_grown = start < size
        with table.open("rb") as file:
            file.seek(start if has_grown else 0)
            text = file.read().replace(b"\0", b"").decode("latin-1")  # finds names in UTF-16 too
        names = list(_NAME_IN_A_TABLE.finditer(text))
        self._last_number = max([self._last_number, *(int(name[1]) for name in names)])
        if has_grown:
            picture_bytes = sum(_size(self.path / name[0]) for name in names)
            self._room -= size - start + picture_bytes


def _size(file: Path) -> int:
    """The file's size in bytes; 0 if there is none."""
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0


def _line(*cells: object) -> bytes:
    """One row of CSV, in UTF-8."""
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode(errors="backslashreplace")


_HEADER = "\ufeff".encode() + _line(*_COLUMNS.split())
