"""Label CSVs and class lists, as editors and spreadsheets save them."""

import csv
import io
import re
from pathlib import Path

from demur.data.image_set import ImageSet
from demur.errors import DemurError
from demur.images.decoding import SUFFIXES

_PATH_HEADERS = ("path", "file", "filename", "filepath", "image", "imagepath")
_LABEL_HEADERS = ("label", "class", "classname", "category")
_LIST_HEADERS = (*_LABEL_HEADERS, "labels", "classes", "name", "names")
_DELIMITERS = ",;\t|"


def header_key(cell: str) -> str:
    return re.sub(r"[\s_-]", "", cell).casefold()


def _read_text(path: Path) -> str:
    from charset_normalizer import from_path

    text = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if text is None:
        raise DemurError(f"{path} is not a text file. Save it as CSV or text, in UTF-8.")
    return str(text).removeprefix("\ufeff").rstrip("\x1a")


def _rows(text: str, delimiter: str, path: Path) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, with their line numbers."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise DemurError(f"{path}, line {reader.line_num}: {error}. Save it as CSV.") from error
    return [(line, row) for line, row in rows if any(row)]


def read_image_table(path: Path, labelled: bool) -> dict[str, list[str]]:
    """Columns by header; the two that matter are called `path` and `label`."""
    text = _read_text(path)
    readings = [_find_header(_rows(text, delimiter, path)) for delimiter in _DELIMITERS]
    header, rows = max(readings, key=lambda reading: len(reading[0]))
    required = ["path", "label"] if labelled else ["path"]
    if not set(required) <= set(header):
        raise DemurError(
            f"{path} has no {' and '.join(required)} column. Start it with the line `path,label`."
        )
    columns: dict[str, list[str]] = {name: [] for name in header if name}
    for line, row in rows:
        if _header_names(row) == header:
            continue  # files that were joined end to end
        if any(row[len(header) :]):
            raise DemurError(
                f"{path}, line {line}: more cells than columns. Put quotes around a name that "
                "holds the separator."
            )
        cells = dict(zip(header, row, strict=False))
        for name in required:
            if not cells.get(name):
                raise DemurError(f"{path}, line {line}: no {name}. Fill it in or remove the row.")
        for name, column in columns.items():
            column.append(cells.get(name, ""))
    return columns


def _header_names(row: list[str]) -> list[str]:
    names = [header_key(cell) for cell in row]
    for spellings in (_PATH_HEADERS, _LABEL_HEADERS):
        if found := next((name for name in spellings if name in names), None):
            names[names.index(found)] = spellings[0]
    return names


def _find_header(
    rows: list[tuple[int, list[str]]],
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Titles and notes may stand above the header; a file of path and label may have none."""
    for position, (_, row) in enumerate(rows):
        if "path" in _header_names(row):
            return _header_names(row), rows[position + 1 :]
        if Path(row[0]).suffix.lower() in SUFFIXES:
            return ["path", "label"][: len(row)], rows[position:]
    return [], []


def read_class_list(path: Path, count: int) -> list[str]:
    """One name a line, in the order of the classifier's `count` outputs."""
    if not path.is_file():
        raise DemurError(f"The class list {path} does not exist. Check the path.")
    text = _read_text(path).replace("\xa0", " ")
    lines = [line.strip().rstrip(_DELIMITERS + " ") for line in text.splitlines()]
    names = [_unquoted(line) for line in lines if line and not line.startswith("sep=")]
    if len(names) == count + 1 and header_key(names[0]) in _LIST_HEADERS:
        del names[0]
    if len(names) != count:
        raise DemurError(
            f"{path} names {len(names)} classes, but the model has {count} outputs. "
            "Give one name a line, in the order of the outputs, and nothing else."
        )
    return names


def _unquoted(line: str) -> str:
    quoted = len(line) > 1 and line[0] == line[-1] == '"'
    return line[1:-1].replace('""', '"').strip() if quoted else line


def from_table(path: Path, labelled: bool) -> ImageSet:
    columns = read_image_table(path, labelled)
    names = [name.replace("\\", "/") for name in columns["path"]]
    labels = columns["label"] if labelled else None
    return ImageSet(str(path), names, lambda row: path.parent / names[row], labels, None, columns)
