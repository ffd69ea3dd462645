"""Of a data set's splits, choose one that the classifier was not trained on."""

import re
from collections.abc import Collection, Mapping, Sequence

from demur.data.text import column_among
from demur.errors import DemurError

_HELD_OUT = ("val", "valid", "validation", "dev", "eval", "holdout", "test", "testing")
SPLIT_HEADERS = ("split", "set", "subset", "dataset", "partition", "usage")
_TRAINING = ("train", "training", "trainval")


def split_of(name: str) -> str | None:
    """The split that a name such as `Val`, `seg_test` or `train-00000-of-00004` stands for."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return next((word for word in words if word in _HELD_OUT + _TRAINING), None)


def chosen_split(names: Collection[str], origin: object) -> tuple[list[str], str]:
    """Those of the names to read, and a note that says so."""
    found = {split_of(name) for name in names}
    listed = ", ".join(sorted(filter(None, found)))
    split = next((split for split in _HELD_OUT if split in found), None)
    if split is None:
        raise DemurError(
            f"{origin} holds only the split {listed}, and on its training images a classifier is "
            "too sure. Give other images, or that split itself if it was never trained on."
        )
    note = f"{origin} holds the splits {listed}. Only {split} was read."
    return [name for name in names if split_of(name) == split], note


def one_split(names: Collection[str], origin: object) -> tuple[str, str]:
    chosen, note = chosen_split(names, origin)
    if len(chosen) > 1:
        raise DemurError(f"{origin} holds the splits {', '.join(chosen)}. Give one of them.")
    return chosen[0], note


def rows_to_read(
    columns: Mapping[str, Sequence[str]], origin: object
) -> tuple[list[int], str] | None:
    """None unless a column names several splits."""
    cells = columns.get(column_among(columns, SPLIT_HEADERS) or "", ())
    if len(set(cells)) < 2 or not any(map(split_of, set(cells))):
        return None
    wanted, note = chosen_split(set(cells), origin)
    return [row for row, cell in enumerate(cells) if cell in wanted], note
