"""Text and its rows as editors and spreadsheets save them, and what their columns are called."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from demur.errors import DemurError

PATH_HEADERS = (
    *("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "imagefile"),
    *("img", "imgpath", "imgname", "fname", "imageid", "imgid", "idcode", "id", "name"),
)
IMAGE_HEADERS = ("image", "img", "images", "pixelvalues", "jpg", "png", "input", "x")
LABEL_HEADERS = (
    *("label", "class", "classname", "category", "labels", "labelname", "target", "classid"),
    *("labelid", "categoryid", "finelabel", "groundtruth", "cls", "y"),
)
DELIMITERS = ",;\t|"
NumberedLines = list[tuple[int, list[str]]]  # each with its line number


def column_among(names: Iterable[str], usual: Iterable[str]) -> str | None:
    keys = {header_key(name): name for name in reversed(list(names))}
    return next((keys[key] for key in usual if key in keys), None)


def header_key(cell: str) -> str:
    return re.sub(r"[\s_-]", "", cell).casefold()


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 with its mark, or the Western encoding of Windows or of an old Mac."""
    from ftfy import guess_bytes

    try:
        text: str = guess_bytes(path.read_bytes())[0]
    except UnicodeDecodeError:
        text = "\0"
    if re.search("[\0\x81\x8d\x8f\x90\x9d]", text):  # none of these encodings has such a letter
        raise DemurError(
            f"{path} is not a text file, or has an unknown encoding. Save it as CSV or text, "
            "in UTF-8."
        )
    return text.replace("\ufeff", "").rstrip("\x1a")


def rows_of(text: str, delimiter: str, path: Path) -> NumberedLines:
    """The rows that hold anything."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise DemurError(f"{path}, line {reader.line_num}: {error}. Save it as CSV.") from error
    return [(line, row) for line, row in rows if any(row)]
