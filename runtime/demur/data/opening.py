"""Open class folders, a CSV, Parquet or an .npz as a set of images."""

import os
from dataclasses import replace
from pathlib import Path

from demur.data import kept
from demur.data.arrays import from_npz
from demur.data.folders import Listing, entries_of, from_files, list_folder, walk
from demur.data.image_set import ImageSet
from demur.data.parquet import from_parquet, holds_images, partitions
from demur.data.splits import SPLIT_HEADERS, chosen_split, one_split, rows_to_read, split_of
from demur.data.tables import from_table
from demur.errors import DemurError
from demur.images.files import SUFFIXES
from demur.images.video import is_video

_TABLES = (".csv", ".tsv", ".txt")
DATA_SUFFIXES = (".npz", ".parquet", *_TABLES)  # of files that hold or list many images


def open_images(path: str | os.PathLike[str], *, labelled: bool) -> ImageSet:
    path = Path(path)
    suffix = path.suffix.lower()
    if not path.exists():
        raise DemurError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        images = _from_folder(path, labelled)
    elif path.match(kept.TABLES):
        images = kept.from_kept(path, [path], labelled)
    elif suffix == ".npz":
        images = from_npz(path, labelled)
    elif suffix == ".parquet":
        images = from_parquet(path, [path], labelled)
    elif suffix in _TABLES:
        images = from_table(path, labelled)
    elif (suffix in SUFFIXES or is_video(path)) and not labelled:
        images = replace(from_files(path.parent, Listing([path], []), False), origin=str(path))
    else:
        raise DemurError(
            f"{path} is not a data set. Give a folder of class folders, a CSV of path and label, "
            "Parquet, or an .npz of images and labels."
        )
    if not images:
        advice = " ".join(images.notes) or f"Expected {', '.join(sorted(SUFFIXES))} files."
        raise DemurError(f"{path} holds no images. {advice}")
    return _held_out(images) if labelled else images


def _held_out(images: ImageSet) -> ImageSet:
    """By a column, or by the folders of splits inside each class's."""
    inner = [name.split("/")[1] if name.count("/") > 1 else "" for name in images.names]
    by_folder = (
        {"split": inner} if all(one.casefold() == split_of(one) for one in set(inner)) else {}
    )
    found = rows_to_read(images.columns or by_folder, images.origin)
    return images.only(*found) if found and len(found[0]) < len(images) else images


def _from_folder(folder: Path, labelled: bool) -> ImageSet:
    if tables := sorted(folder.glob(kept.TABLES)):
        return kept.from_kept(folder, tables, labelled)
    if labelled and (splits := _split_folders(folder)):
        name, note = one_split(splits, folder)
        images = _from_folder(folder / name, labelled)
        return replace(images, notes=[note, *images.notes])
    listing, shards = list_folder(folder), _shards(folder)
    with_images = [shard for shard in shards if holds_images(folder / shard)]
    if not with_images and (listing.files or not shards):
        return from_files(folder, listing, labelled)
    shards, notes = with_images or shards, []
    if listing.files:
        notes.append(
            f"The Parquet files in {folder} were read, and not the {len(listing.files):,} "
            "pictures or videos beside them."
        )
    if labelled and any(split_of(_split_name(shard)) for shard in shards):
        names, note = chosen_split([*map(_split_name, shards)], folder)
        shards, notes = [shard for shard in shards if _split_name(shard) in names], [*notes, note]
    return replace(from_parquet(folder, [folder / one for one in shards], labelled), notes=notes)


def _shards(folder: Path) -> list[Path]:
    """Without Spark's `_temporary` and its kin, or the table that describes a folder of images."""
    files = [file.relative_to(folder) for file in walk(folder) if file.suffix.lower() == ".parquet"]
    return [
        file
        for file in files
        if file.name != "metadata.parquet" and not any(p.startswith("_") for p in file.parts)
    ]


def _split_name(shard: Path) -> str:
    """A partition such as `label=train` names no split."""
    others = [name for name in partitions(shard) if name.casefold() not in SPLIT_HEADERS]
    return "/".join(part for part in shard.parts if part.partition("=")[0] not in others)


def _split_folders(folder: Path) -> list[str]:
    """A class may be called `train`, but then it stands among others, with images right in it."""
    folders = [entry for entry in entries_of(folder) if entry.is_dir()]
    named = [entry for entry in folders if split_of(entry.name)]
    nested = [entry for entry in named if any(inner.is_dir() for inner in entries_of(entry))]
    if len(named) == len(folders) or len({split_of(entry.name) for entry in nested}) > 1:
        exact = all(entry.name.casefold() == split_of(entry.name) for entry in named)
        return [entry.name for entry in (named if exact else nested)]
    return []
