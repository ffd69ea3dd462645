"""suspect-labels.csv: the images of DATA whose labels are most worth a second look."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from demur.cells import as_text
from demur.files import write_atomically

SUSPECTS = "suspect-labels.csv"
_COLUMNS = "path", "label", "likeliest", "probability", "same_picture_as"
_SHOWN = 24


@dataclass(frozen=True)
class Suspect:
    entry: int
    group: int
    name: str
    label: int
    # By a model that did not learn from it: the likeliest class, and the label's probability.
    likeliest: int
    probability: float
    same_picture_as: str = ""  # the name of a copy under another label


def shown(suspects: Sequence[Suspect]) -> list[int]:
    """The rows for the report. One frame stands for a track, which could fill it alone."""
    firsts: dict[tuple[int, int], int] = {}
    for row, suspect in enumerate(suspects):
        firsts.setdefault((suspect.group, suspect.label), row)
    return list(firsts.values())[:_SHOWN]


def write_suspects(folder: Path, suspects: Sequence[Suspect], classes: Sequence[str]) -> None:
    table = csv.writer(text := io.StringIO())
    table.writerow(_COLUMNS)
    for one in suspects:
        words = map(as_text, (one.name, classes[one.label], classes[one.likeliest]))
        table.writerow([*words, f"{one.probability:.3g}", as_text(one.same_picture_as)])
    # Spreadsheets read UTF-8 only after its mark, and a file's name need not be valid Unicode.
    write_atomically(folder / SUSPECTS, text.getvalue().encode("utf-8-sig", "backslashreplace"))
