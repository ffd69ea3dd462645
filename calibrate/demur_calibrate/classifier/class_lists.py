"""The names of a classifier's classes, from a text or JSON file."""

import contextlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from demur.data.text import DELIMITERS, LABEL_HEADERS, column_among, header_key, read_text
from demur.errors import DemurError

_HEADERS = (*LABEL_HEADERS, "classes", "name", "names")
_JSON_KEYS = ("id2label", "classtoidx", "classnames", "labelnames", "categories", *_HEADERS)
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
    with contextlib.suppress(json.JSONDecodeError):
        if isinstance(stored := json.loads(text), list | dict):
            return _from_json(stored, path, count)
    lines = [line.strip().strip(DELIMITERS + " ") for line in text.splitlines()]
    lines = [line for line in lines if line.strip("{}[]") and not line.startswith("sep=")]
    titled = len(lines) == count + 1 and not any(form.fullmatch(lines[0]) for form in _NUMBERED)
    if len(lines) == count + titled and (numbered := _numbered(lines[titled:], count)):
        return numbered
    names = [*map(_unquoted, lines)]
    if len(names) == count + 1 and header_key(names[0]) in _HEADERS:
        del names[0]
    return _counted(ClassList(names), path, count)


def _counted(found: ClassList, path: Path, count: int) -> ClassList:
    if len(found.names) != count:
        raise DemurError(
            f"{path} names {len(found.names)} classes, but the model has {count} outputs. "
            "Give one name a line, in the order of the outputs, and nothing else."
        )
    return found


def _from_json(stored: Any, path: Path, count: int) -> ClassList:
    """A list, or numbers and names either way round; bare, or under a key such as `id2label`."""
    key = column_among(stored, _JSON_KEYS) if isinstance(stored, dict) else None
    stored = stored[key] if key and isinstance(stored[key], list | dict) else stored
    if isinstance(stored, list):
        pairs = [_described(entry, at) for at, entry in enumerate(stored)]
    elif all(isinstance(value, int) for value in stored.values()):
        pairs = [(str(number), name) for name, number in stored.items()]
    else:
        pairs = list(stored.items())
    # Keras gives each class its WordNet id and then its name.
    entries = {number: name if isinstance(name, list) else [name] for number, name in pairs}
    first = int("0" not in entries)
    ordered = [entries.get(str(first + at), []) for at in range(len(pairs))]
    if not all(names and all(isinstance(n, str | int) for n in names) for names in ordered):
        raise DemurError(
            f"{path} is JSON, but no list of names, nor names numbered from 0 or 1 with no gap. "
            'Write it as ["cat", "dog"], in the order of the outputs.'
        )
    names = [str(names[-1]) for names in ordered]
    aliases = {str(alias): at for at, own in enumerate(ordered) for alias in own[:-1]}
    if not any(name.isdigit() for name in names):
        aliases |= {str(first + at): at for at in range(len(names))}
    aliases = {alias: at for alias, at in aliases.items() if alias not in names}
    return _counted(ClassList(names, aliases), path, count)


def _described(entry: Any, place: int) -> tuple[str, Any]:
    """The number and name of a list's entry, which may be an object, as COCO's are."""
    if not isinstance(entry, dict):
        return str(place), entry
    number, name = (column_among(entry, keys) for keys in (("id", "index"), ("name", *_HEADERS)))
    return str(entry.get(number, place)), entry.get(name)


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
