"""A CSV of images and their labels."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from demur.data.folders import entries_of
from demur.data.image_set import ImageSet
from demur.data.splits import SPLIT_HEADERS, rows_to_read
from demur.data.text import (
    DELIMITERS,
    LABEL_HEADERS,
    PATH_HEADERS,
    NumberedLines,
    column_among,
    header_key,
    read_text,
    rows_of,
)
from demur.errors import DemurError
from demur.images.files import SUFFIXES

_HOT = {"1": True, "1.0": True, "1,0": True, "true": True}
_HOT |= {"0": False, "0.0": False, "0,0": False, "false": False, "": False}
_DEPTH = 2  # of the folders below a table where its images are looked for


@dataclass(frozen=True)
class Table:
    path: Path
    lines: list[int]
    columns: dict[str, list[str]]  # by header, as written

    def filled(self, header: str, what: str) -> list[str]:
        cells = self.columns[header]
        if "" in cells:
            line = self.lines[cells.index("")]
            raise DemurError(f"{self.path}, line {line}: no {what}. Fill it in or remove the row.")
        return cells


def _is_image(cell: str) -> bool:
    return PurePosixPath(cell).suffix.lower() in SUFFIXES


def read_table(path: Path) -> Table:
    text = read_text(path)
    readings = [_find_header(rows_of(text, delimiter, path)) for delimiter in DELIMITERS]
    header, rows = max(readings, key=lambda reading: len(reading[0]))
    if len(header) < 2 and (spaced := _spaced_rows(text)):
        header, rows = _find_header(spaced)
    rows = [(line, row) for line, row in rows if row != header]  # files joined end to end
    for line, row in rows:
        if any(row[len(header) :]):
            raise DemurError(
                f"{path}, line {line}: more cells than columns. Put quotes around a name that "
                "holds the separator. With more columns than path and label, start the file with "
                "a header that names them, such as `split,path,label`."
            )
    columns: dict[str, list[str]] = {}
    for at, name in enumerate(header):
        cells = [row[at] if at < len(row) else "" for _, row in rows]
        if name and columns.setdefault(name, cells) != cells:
            raise DemurError(f"{path} has two columns called {name!r}. Rename or remove one.")
    return Table(path, [line for line, _ in rows], columns)


def _spaced_rows(text: str) -> NumberedLines:
    """Caffe's and PaddleClas's `path label`. Both may hold spaces, so the suffix parts them."""
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        words = line.split()
        ends = [found.end() for found in re.finditer(r"\S+", line) if _is_image(found[0])]
        if ends:
            rows.append((number, [line[: ends[-1]].strip(), line[ends[-1] :].strip()]))
        elif words:
            rows.append((number, words if column_among(words[:1], PATH_HEADERS) else [line]))
    return rows if any(row[-1] and _is_image(row[0]) for _, row in rows if row[1:]) else []


def _find_header(rows: NumberedLines) -> tuple[list[str], NumberedLines]:
    """Titles and notes may stand above the header; a file of path and label may have none."""
    named = [at for at, (_, row) in enumerate(rows) if column_among(row, PATH_HEADERS)]
    first = next((at for at, (_, row) in enumerate(rows) if any(map(_is_image, row))), None)
    if above := [at for at in named if first is None or at < first]:
        at = max(above[:20], key=lambda at: sum(map(bool, rows[at][1])))
        return rows[at][1], rows[at + 1 :]
    if first is None:
        return [], []
    row = rows[first][1]
    if first and sum(map(bool, rows[first - 1][1])) >= sum(map(bool, row)) > 1:
        return rows[first - 1][1], rows[first:]
    return (["path", "label"] if _is_image(row[0]) else ["label", "path"])[: len(row)], rows[first:]


def _labels(table: Table, others: Sequence[str]) -> tuple[list[str], list[str]]:
    """From a column with a usual name; else one for each class; else the only other, and a note."""
    header = column_among(others, LABEL_HEADERS)
    others = [name for name in others if any(table.columns[name])]
    flags = [name for name in others if all(c.casefold() in _HOT for c in table.columns[name])]
    marks = [
        [name for name in flags if _HOT[table.columns[name][row].casefold()]]
        for row in range(len(table.lines))
    ]
    odd = [
        (line, marked) for line, marked in zip(table.lines, marks, strict=True) if len(marked) != 1
    ]
    # A class may be called `target` or `Y`.
    is_a_class = len(flags) > 1 and not odd and header in flags and header_key(header) != "label"
    if header and not is_a_class:
        return table.filled(header, "label"), []
    if len(flags) > 1:
        for line, marked in odd:
            raise DemurError(
                f"{table.path}, line {line}: {len(marked)} of the columns {', '.join(flags)} "
                "are marked. Mark one class for each image, or add a column called `label`."
            )
        return [marked[0] for marked in marks], []
    if len(others) == 1:
        note = (
            f"{table.path} has no `label` column, so its column {others[0]!r} was taken for that."
        )
        return table.filled(others[0], "label"), [note]
    raise DemurError(
        f"{table.path} has no label column among {', '.join(table.columns)}. Call it `label`."
    )


def from_table(path: Path, labelled: bool) -> ImageSet:
    table = read_table(path)
    columns = table.columns
    files = [name for name, cells in columns.items() if any(map(_is_image, cells[:100]))]
    header = column_among(files or columns, PATH_HEADERS) or (files[0] if len(files) == 1 else None)
    if header is None:
        raise DemurError(
            f"{path} has no {'path and label' if labelled else 'path'} column. "
            "Start it with the line `path,label`."
        )
    names = [name.replace("\\", "/") for name in table.filled(header, "path")]
    notes = []
    if labelled and (held_out := rows_to_read(columns, path)):  # the others may have no labels
        kept, notes = held_out[0], [held_out[1]]
        columns = {name: [cells[row] for row in kept] for name, cells in columns.items()}
        table = Table(path, [table.lines[row] for row in kept], columns)
        names = [names[row] for row in kept]
    others = [
        name for name in columns if name not in (header, column_among(columns, SPLIT_HEADERS))
    ]
    labels, guessed = _labels(table, others) if labelled else (None, [])
    located, keyed = _locate(names, path), {header_key(n): cells for n, cells in columns.items()}
    return ImageSet(
        str(path), names, located.__getitem__, labels, None, keyed, notes=notes + guessed
    )


def _can_enter(entry: Path) -> bool:
    return entry.is_dir() and os.access(entry, os.R_OK | os.X_OK)


def _locate(names: Sequence[str], table: Path) -> list[Path]:
    """Beside the table; else in the one folder below it that has them. A suffix may be missing."""
    stems: dict[Path, dict[str, list[Path]]] = {}

    def file_of(folder: Path, name: str) -> Path:
        file = folder / name
        if _is_image(name) or not file.parent.is_dir():
            return file
        if file.parent not in stems:
            stems[file.parent] = {}
            for entry in entries_of(file.parent):
                if _is_image(entry.name):
                    stems[file.parent].setdefault(entry.stem, []).append(entry)
        first, *more = stems[file.parent].get(file.name, [file])
        if more:
            raise DemurError(f"{name} in {table} may be {first} or {more[0]}. Add the suffix.")
        return first

    def has_them(folder: Path) -> bool:
        return any(file_of(folder, name).is_file() for name in names[:: 1 + len(names) // 50])

    folder, having, level = table.parent, list[Path](), [table.parent]
    for _ in range(0 if has_them(folder) else _DEPTH):
        level = [entry for above in level for entry in entries_of(above) if _can_enter(entry)]
        having += filter(has_them, level)
    alike = [one for one in having if table.stem in one.relative_to(table.parent).as_posix()]
    folder, *more = alike or having or [folder]
    if more:
        raise DemurError(
            f"The images of {table} may be in {folder} or {more[0]}. "
            "Put their folder before each name."
        )
    return [file_of(folder, name) for name in names]
