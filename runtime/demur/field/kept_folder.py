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
        numbers = [int(found[1]) for f in files if (found := kept.FRAME_NAME.match(f.name))]
        if path.is_file() or (files and not (numbers or any(path.glob(kept.TABLES)))):
            raise DemurError(f"{path} holds other things. Keep frames in a new or empty folder.")
        self.path, self._number = path, max(numbers, default=0)
        self._room, self._read = 0.0, dict[Path, int]()
        for table in path.glob(kept.TABLES):
            self._read_on(table)
        self._room = megabytes * 10**6 - sum(map(_size, files))

    def add(self, why: str, picture: bytes, cells: Sequence[object]) -> Path:
        """Both the picture and its row, or neither. `cells` follow the path and the label."""
        from filelock import FileLock

        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / ".lock", _LOCK_SECONDS):
            table = self._table()
            names = (f"kept-{number:07}-{why}.png" for number in itertools.count(self._number + 1))
            file = self.path / next(name for name in names if not os.path.lexists(self.path / name))
            length = _size(table)
            row = (b"" if length else _HEADER) + _line(file.name, "", *cells)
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
            self._read_on(table)
        return file

    def _table(self) -> Path:
        """A spreadsheet may have saved the last one in another form, which a row would spoil."""
        for turn in itertools.count(1):
            table = self.path / kept.TABLES.replace("*", f"-{turn}" if turn > 1 else "")
            self._read_on(table)
            if not _size(table):
                break
            with table.open("rb") as file:
                start = file.read(len(_HEADER))
                file.seek(-1, io.SEEK_END)
                if start == _HEADER and file.read() == b"\n":
                    break
        return table

    def _read_on(self, table: Path) -> None:
        """Count what any keeper has added. A row keeps its name though the picture is gone."""
        start, size = self._read.get(table, 0), _size(table)
        self._read[table] = size
        if size in (0, start):
            return
        with table.open("rb") as file:
            file.seek(start if start < size else 0)
            text = file.read().replace(b"\0", b"").decode("latin-1")  # UTF-16 too
        found = list(_NAME_IN_A_TABLE.finditer(text))
        self._number = max([self._number, *(int(name[1]) for name in found)])
        if start < size:
            self._room -= size - start + sum(_size(self.path / name[0]) for name in found)


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0


def _line(*cells: object) -> bytes:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().encode(errors="backslashreplace")


_HEADER = "\ufeff".encode() + _line(*_COLUMNS.split())
