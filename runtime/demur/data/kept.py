"""Frames that a keeper saved, once labelled. Only those drawn at random stand for the stream.

Why each was kept is in its name, so that sorting them into class folders cannot hide it.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from demur.data.image_set import OOD_LABEL, ImageSet
from demur.data.linking import Indices, connected
from demur.data.tables import read_table
from demur.data.text import header_key
from demur.errors import DemurError

REJECTED, NEAR, RANDOM = "rejected", "near", "random"
TABLES = "kept-verdicts*.csv"
FRAME_NAME = re.compile(rf"kept-(\d+)-({REJECTED}|{NEAR}|{RANDOM})\.png$")
_WINDOW_SECONDS, _WINDOW = 10, re.compile(r"(.*)@(-?\d+)", re.DOTALL)
_DEVIATIONS = 4  # standard ones, above what chance gives


def time_window(source: str, seconds: float) -> str:
    """The group of a frame for which the user named none. An object may outlast it."""
    return f"{source}@{seconds // _WINDOW_SECONDS:.0f}"


def is_time_window(group: str) -> bool:
    return bool(_WINDOW.fullmatch(group))


def lingering(groups: Sequence[str], labels: Indices) -> Indices:
    """Numbers the frames by object, where their labels show that objects outlast a time window.

    That is so if a source's windows begin with the class that the last one ended with far more
    often than the mix of classes explains. Unlike the pixels, this also shows objects that move.
    """
    windows = [
        (found[1], int(found[2]), row)
        for row, found in enumerate(map(_WINDOW.fullmatch, groups))
        if found
    ]
    steps = [(a[2], b[2]) for a, b in pairwise(sorted(windows)) if a[0] == b[0] and a[1] != b[1]]
    before, after = np.array(steps, np.int64).reshape(-1, 2).T
    same = labels[before] == labels[after]
    chance = float(((np.unique(labels, return_counts=True)[1] / len(labels)) ** 2).sum())
    due, deviation = chance * len(same), (chance * (1 - chance) * len(same)) ** 0.5
    linked = same & (same.sum() > due + _DEVIATIONS * deviation)
    return connected(before[linked], after[linked], len(labels))


def why_kept(name: str) -> str | None:
    return found[2] if (found := FRAME_NAME.search(name)) else None


def is_biased(name: str) -> bool:
    return why_kept(name) in (REJECTED, NEAR)


def read_rows(tables: list[Path]) -> tuple[list[dict[str, str]], list[str]]:
    """The rows that have their picture, and a note on whatever lacks its other half."""
    named: dict[str, list[tuple[Path, dict[str, str]]]] = defaultdict(list)
    for path in tables:
        columns = {header_key(name): cells for name, cells in read_table(path).columns.items()}
        if not {"path", "label"} <= columns.keys():
            raise DemurError(f"{path} has lost its `path` or `label` column. Put it back.")
        for cells in zip(*columns.values(), strict=True):
            row = dict(zip(columns, cells, strict=True))
            named[row["path"]].append((path, row))
    folder, agreed = tables[0].parent, [*filter(None, map(_agreed, named.values()))]
    whole = [row for row in agreed if (folder / row["path"]).is_file()]
    pictures = {file.name for file in folder.iterdir() if FRAME_NAME.match(file.name)}
    counts = {
        "rows have no picture": len(agreed) - len(whole),
        "pictures have no row": len(pictures - {Path(name).name for name in named}),
        "pictures have rows that disagree": len(named) - len(agreed),
    }
    faults = " and ".join(f"{count:,} {words}" for words, count in counts.items() if count)
    return whole, [f"In {folder}, {faults}, so they are left out."] if faults else []


def _agreed(found: list[tuple[Path, dict[str, str]]]) -> dict[str, str] | None:
    """A copy of a table repeats its rows. In one table, a name stands twice for two pictures."""
    tables, rows = zip(*found, strict=True)
    if len(set(tables)) < len(rows) or len({row["label"] for row in rows} - {""}) > 1:
        return None
    return dict(max(rows, key=lambda row: row["label"]))


def from_kept(origin: Path, tables: list[Path], labelled: bool) -> ImageSet:
    """The labelled rows; or, where no label is wanted, those labelled `ood`."""
    rows, notes = read_rows(tables)
    blank = [row["path"] for row in rows if not row["label"]]
    rows = [row for row in rows if row["label"]]
    rows = [row for row in rows if labelled or row["label"].casefold() == OOD_LABEL]
    if not rows:
        raise DemurError(
            f"No frame in {origin} is labelled{'' if labelled else ' ood'}. Fill "
            f"in the `label` column of {tables[0].name}: a class, or {OOD_LABEL} for none of them."
            + "".join(f" {note}" for note in notes)
        )
    folder = tables[0].parent
    return ImageSet(
        str(origin),
        [row["path"] for row in rows],
        lambda at: folder / rows[at]["path"],
        [row["label"] for row in rows] if labelled else None,
        columns={name: [row.get(name, "") for row in rows] for name in rows[0]},
        groups=[row.get("group", "") for row in rows],
        notes=[f"{len(blank):,} frames in {origin} have no label yet."] * bool(blank) + notes,
        lacking=sum(why_kept(name) == RANDOM for name in blank),
    )


def like_the_stream(images: ImageSet) -> ImageSet:
    """Without the frames that were kept for their score. A promise may rest on the rest."""
    fair = [row for row, name in enumerate(images.names) if not is_biased(name)]
    if images.lacking or not fair:
        raise DemurError(
            f"The frames in {images.origin} were kept for their scores, so they are a biased "
            f"sample, and a promise can rest only on those named `{RANDOM}`. "
            + (
                f"Label the other {images.lacking:,} of those"
                if images.lacking
                else "Keep more with --keep-random"
            )
            + ", or give other images, and these to `calibrate` as --errors misclassified=DIR."
        )
    if len(fair) == len(images):
        return images
    return images.only(
        fair,
        f"{len(images) - len(fair):,} frames in {images.origin} were kept for their scores, so "
        f"they are a biased sample: only the other {len(fair):,} have a say in the promise.",
    )
