"""The names of a classifier's classes, from a text file."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from demur.data.columns import LABEL_HEADERS
from demur.data.text import DELIMITERS, header_key, read_text
from demur.errors import DemurError

_HEADERS = (*LABEL_HEADERS, "classes", "name", "names")
_NUMBER = r'"?(?P<number>\d{1,6})(?:\.0)?"?'
_NUMBERED = [
    re.compile(rf"\{{?\s*{_NUMBER}(?:\s*[:=,;|\t]|[.)]\s|\s+-\s|\s)\s*(?P<name>.+?)\}}?"),
    re.compile(rf"\{{?(?P<name>.+?)\s*[:=,;|\t]\s*{_NUMBER}\}}?"),
]


@dataclass(frozen=True)
class ClassList:
    names: list[str]
    aliases: dict[str, int] = field(default_factory=dict)


def read_class_list(path: Path, count: int) -> ClassList:
    """One name a line, numbered or in the order of the classifier's `count` outputs."""
    if not path.is_file():
        raise DemurError(f"The class list {path} does not exist. Check the path.")
    text = read_text(path).replace("\xa0", " ")
    lines = [line.strip().strip(DELIMITERS + " ") for line in text.splitlines()]
    lines = [line for line in lines if line.strip("{}[]") and not line.startswith("sep=")]
    titled = len(lines) == count + 1 and not any(form.fullmatch(lines[0]) for form in _NUMBERED)
    if len(lines) == count + titled and (numbered := _numbered(lines[titled:], count)):
        return numbered
    names = [*map(_unquoted, lines)]
    if len(names) == count + 1 and header_key(names[0]) in _HEADERS:
        del names[0]
    if len(names) != count:
        raise DemurError(
            f"{path} names {len(names)} classes, but the model has {count} outputs. "
            "Give one name a line, in the order of the outputs, and nothing else."
        )
    return ClassList(names)


def _numbered(lines: list[str], count: int) -> ClassList | None:
    """Only numbers that count the lines, from 0 or 1, are no part of the names: not `30 km/h`."""
    for form in _NUMBERED:
        found = [match for line in lines if (match := form.fullmatch(line))]
        found.sort(key=lambda match: int(match["number"]))
        numbers = [int(match["number"]) for match in found]
        names = [_unquoted(match["name"].strip()) for match in found]
        counts_lines = numbers in ([*range(count)], [*range(1, count + 1)])
        distinct = len({name.removesuffix("s") for name in names}) > 0.9 * count
        if counts_lines and distinct:  # `1 star` and `2 stars` need their numbers
            aliases = {match[0]: index for index, match in enumerate(found)}
            aliases |= {str(n): index for index, n in enumerate(numbers) if str(n) not in names}
            return ClassList(names, aliases)
    return None


def _unquoted(line: str) -> str:
    quoted = len(line) > 1 and line[0] == line[-1] and line[0] in "\"'"
    return line[1:-1].replace('""', '"').strip() if quoted else line
