"""A benchmark's results, as Markdown tables, and their way into the docs.

In a page, a table follows the line `<!-- table: NAME -->`. A result replaces the rows that it
measured and leaves the others, since one run seldom covers every model.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import joblib
import msgspec

from demur.files import write_atomically

DEFAULT_CACHE = Path.home() / ".cache" / "demur-benchmarks"
RESULTS = "results"


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    rows: list[list[str]]
    keys: int = 1  # how many leading cells say what a row measured

    @classmethod
    def of(
        cls, name: str, header: Sequence[str], rows: Iterable[Sequence[object]], keys: int = 1
    ) -> "Table":
        cells = [[f"{c:.3f}" if isinstance(c, float) else str(c) for c in row] for row in rows]
        return cls(name, list(header), cells, keys)

    def markdown(self) -> str:
        header, *rows = ("| " + " | ".join(row) + " |\n" for row in (self.header, *self.rows))
        return header + "|" + "---|" * len(self.header) + "\n" + "".join(rows)


@dataclass(frozen=True)
class Result:
    table: Table
    benchmark: str
    code: str  # as it was when the figures were measured


def save_result(folder: Path, result: Result) -> None:
    """Only the newest measurement of the same rows is kept."""
    table = result.table
    measured = joblib.hash(json.dumps([row[: table.keys] for row in table.rows]))
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / f"{table.name}-{measured}.json", msgspec.json.encode(result))


def saved_results(folder: Path) -> list[Result]:
    """Oldest first."""
    files = sorted(folder.glob("*.json"), key=lambda file: file.stat().st_mtime_ns)
    return [msgspec.json.decode(file.read_bytes(), type=Result) for file in files]


def with_table(page: str, table: Table) -> str:
    def merged(found: re.Match[str]) -> str:
        lines = [[cell.strip() for cell in line[1:-1].split("|")] for line in found[2].splitlines()]
        kept = lines[2:] if lines[:1] == [table.header] else []  # other columns would not fit
        rows = {tuple(row[: table.keys]): row for row in (*kept, *table.rows)}
        firsts = [key[0] for key in rows]
        grouped = sorted(rows.values(), key=lambda row: firsts.index(row[0]))
        return found[1] + replace(table, rows=grouped).markdown()

    return re.sub(rf"(<!-- table: {re.escape(table.name)} -->\n)((?:\|.*\|\n)*)", merged, page)
