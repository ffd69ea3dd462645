"""Encoded images and their labels in Parquet, as Hugging Face and Spark write them."""

import contextlib
import io
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np

from demur.data.image_set import ImageSet, named_labels
from demur.data.text import IMAGE_HEADERS, LABEL_HEADERS, column_among, header_key
from demur.errors import DemurError, first_line
from demur.images.decoding import ImageLike, as_image_errors
from demur.images.files import open_image


@dataclass(frozen=True)
class _Shard:
    file: Path
    paths: list[str | None]
    sizes: list[int]  # of each encoded image; 0 where it is not embedded
    columns: dict[str, list[Any]]
    class_names: dict[str, list[str]]  # of the columns that have them


def holds_images(file: Path) -> bool:
    with _reading(file) as parquet:
        return bool(_encoded_columns(parquet.read_schema(file)))


def partitions(file: Path) -> dict[str, str]:
    """Spark keeps a column that it partitions by in the folders' names: `label=cat`."""
    pairs = (part.partition("=") for part in file.parent.parts)
    return {unquote(name): unquote(value) for name, equals, value in pairs if equals}


def from_parquet(origin: Path, files: Sequence[Path], labelled: bool) -> ImageSet:
    # The pictures wait on disk, in a nameless file, so that memory stays level.
    with tempfile.TemporaryFile() as spool:
        shards = [shard for file in files if (shard := _shard(file, origin, spool)).sizes]
        spool.write(b"\0")  # an empty file cannot be mapped
        spool.flush()
        content = np.memmap(spool, np.uint8, "r")
    rows = [(shard.file.parent, path) for shard in shards for path in shard.paths]
    names = [path or f"{origin.name}[{row}]" for row, (_, path) in enumerate(rows)]
    edges = np.cumsum([0, *(size for shard in shards for size in shard.sizes)])

    def read(row: int) -> ImageLike:
        if edges[row] == edges[row + 1]:
            return rows[row][0] / names[row]
        with as_image_errors(names[row]):
            return open_image(io.BytesIO(content[edges[row] : edges[row + 1]].tobytes()))

    texts = {
        header_key(name): [
            "" if cell is None else str(cell)
            for shard in shards
            for cell in shard.columns.get(name, [None] * len(shard.sizes))
        ]
        for name in dict.fromkeys(name for shard in shards for name in shard.columns)
    }
    labels, class_names = _labels(shards, origin) if labelled and shards else (None, None)
    return ImageSet(str(origin), names, read, labels, class_names, texts)


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[Any]:
    try:
        import pyarrow
        from pyarrow import parquet
    except ModuleNotFoundError as error:
        raise DemurError(
            f"Reading {file} needs pyarrow. Install demur's `parquet` extra."
        ) from error
    try:
        yield parquet
    except (pyarrow.ArrowException, KeyError) as error:
        raise DemurError(f"Cannot read {file} ({first_line(error)}). Copy it again.") from error


def _shard(file: Path, origin: Path, spool: IO[bytes]) -> _Shard:
    paths, sizes, columns = [], [], dict[str, list[Any]]()
    with _reading(file) as parquet, parquet.ParquetFile(file) as stored:
        schema = stored.schema_arrow
        image, encoded = _image_column(schema, file), _encoded_columns(schema)
        plain = [f.name for f in schema if not f.type.num_fields and f.name not in encoded]
        for batch in stored.iter_batches(64, columns=[image, *plain]):
            for cell in batch[image].to_pylist():
                cell = cell if isinstance(cell, dict) else {"bytes": cell}
                paths.append(cell.get("path"))
                sizes.append(spool.write(cell["bytes"] or b""))
            for name in plain:
                columns.setdefault(name, []).extend(_cells(batch[name]))
    for name, value in partitions(file.relative_to(origin)).items():
        columns.setdefault(name, [value] * len(sizes))
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    named = {n: features[n]["names"] for n in columns if "names" in features.get(n, ())}
    return _Shard(file, paths, sizes, columns, named)


def _cells(column: Any) -> list[Any]:
    """A time can only name a group, so its count of ticks will do. Python has no nanoseconds."""
    from pyarrow import types

    is_time = types.is_temporal(column.type)
    return list((column.view(f"int{column.type.bit_width}") if is_time else column).to_pylist())


def _encoded_columns(schema: Any) -> list[str]:
    return [f.name for f in schema if "binary" in str(f.type) and "list" not in str(f.type)]


def _image_column(schema: Any, file: Path) -> str:
    encoded = _encoded_columns(schema)
    if image := encoded[0] if len(encoded) == 1 else column_among(encoded, IMAGE_HEADERS):
        return image
    raise DemurError(
        f"{file} has no one column of encoded images among {', '.join(schema.names)}. "
        "Call it `image`."
    )


def _labels(shards: Sequence[_Shard], origin: Path) -> tuple[list[str | int], list[str] | None]:
    """Each shard's numbers stand for its own names."""
    numbered = [_own_labels(shard) for shard in shards]
    lists = [names for _, names in numbered]
    if all(names == lists[0] for names in lists):
        return named_labels([cell for cells, _ in numbered for cell in cells], lists[0]), lists[0]
    labels: list[str | int] = []
    for shard, (cells, names) in zip(shards, numbered, strict=True):
        if not names and not all(isinstance(cell, str) for cell in cells):
            raise DemurError(
                f"{shard.file} has only numbers for labels, where other files in {origin} name "
                "their classes. Keep only one data set's files in a folder."
            )
        labels += [names[cell] if names and isinstance(cell, int) else cell for cell in cells]
    return labels, None


def _own_labels(shard: _Shard) -> tuple[list[str | int], list[str] | None]:
    named = shard.class_names
    header = column_among(shard.columns, LABEL_HEADERS) or (min(named) if len(named) == 1 else "")
    if not header:
        raise DemurError(
            f"{shard.file} has no label column among {', '.join(shard.columns) or 'its images'}. "
            "Call it `label`."
        )
    class_names, cells = named.get(header), shard.columns[header]
    count = len(class_names) if class_names else 2**31
    for row, label in enumerate(cells):
        # Spark and pandas often store whole numbers as floats.
        whole = isinstance(label, int | float) and 0 <= label < count and label == int(label)
        if not (whole or isinstance(label, str)):
            raise DemurError(
                f"Row {row} of {shard.file} has the label {label}, which is no class. Test splits "
                "often hide their labels: give the validation split."
            )
    return [cell if isinstance(cell, str) else int(cell) for cell in cells], class_names
