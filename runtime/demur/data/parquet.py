"""Encoded images and their labels in Parquet, as Hugging Face writes them."""

import io
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from demur.data.columns import IMAGE_HEADERS, LABEL_HEADERS, column_among
from demur.data.image_set import ImageSet
from demur.data.text import header_key
from demur.errors import DemurError, first_line
from demur.images.decoding import ImageLike, as_image_errors
from demur.images.files import open_image


def from_parquet(origin: Path, files: Sequence[Path], labelled: bool) -> ImageSet:
    try:
        import pyarrow
        from pyarrow import parquet
    except ModuleNotFoundError as error:
        raise DemurError(
            "Reading Parquet needs pyarrow. Install demur's `parquet` extra."
        ) from error

    names: list[str] = []
    edges, columns = [0], dict[str, list[Any]]()
    # The pictures wait on disk, in a nameless file, so that memory stays level.
    with tempfile.TemporaryFile() as spool:
        try:
            schema = parquet.read_schema(files[0])
            image = _image_column(schema, origin)
            plain = [f.name for f in schema if not f.type.num_fields and f.name != image]
            for file in files:
                for batch in parquet.ParquetFile(file).iter_batches(64, columns=[image, *plain]):
                    for cell in batch[image].to_pylist():
                        cell = cell if isinstance(cell, dict) else {"bytes": cell}
                        names.append(cell.get("path") or f"{origin.name}[{len(names)}]")
                        edges.append(edges[-1] + spool.write(cell["bytes"] or b""))
                    for name in plain:
                        columns.setdefault(name, []).extend(batch[name].to_pylist())
        except (pyarrow.ArrowException, KeyError) as error:
            raise DemurError(
                f"Cannot read {origin} ({first_line(error)}). Copy it again, and keep only one "
                "data set's files in a folder."
            ) from error
        spool.write(b"\0")  # an empty file cannot be mapped
        spool.flush()
        content = np.memmap(spool, np.uint8, "r")

    def read(row: int) -> ImageLike:
        if edges[row] == edges[row + 1]:  # the file is not embedded
            return files[0].parent / names[row]
        with as_image_errors(names[row]):
            return open_image(io.BytesIO(content[edges[row] : edges[row + 1]].tobytes()))

    labels, class_names = _labels(schema, columns, origin) if labelled and names else (None, None)
    texts = {header_key(n): ["" if c is None else str(c) for c in v] for n, v in columns.items()}
    return ImageSet(str(origin), names, read, labels, class_names, texts)


def _image_column(schema: Any, origin: Path) -> str:
    encoded = [field.name for field in schema if "binary" in str(field.type)]
    encoded = [name for name in encoded if "list" not in str(schema.field(name).type)]
    if image := encoded[0] if len(encoded) == 1 else column_among(encoded, IMAGE_HEADERS):
        return str(image)
    raise DemurError(
        f"{origin} has no one column of encoded images among {', '.join(schema.names)}. "
        "Call it `image`."
    )


def _labels(
    schema: Any, columns: dict[str, list[Any]], origin: Path
) -> tuple[list[str | int], list[str] | None]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    named = {n: features[n]["names"] for n in columns if "names" in features.get(n, ())}
    header = column_among(columns, LABEL_HEADERS) or (next(iter(named)) if len(named) == 1 else "")
    if not header:
        raise DemurError(
            f"{origin} has no label column among {', '.join(schema.names)}. Call it `label`."
        )
    class_names = named.get(header)
    known = range(len(class_names) if class_names else 2**31)
    for row, label in enumerate(columns[header]):
        if not (isinstance(label, str) or (isinstance(label, int) and label in known)):
            raise DemurError(
                f"Row {row} of {origin} has the label {label}, which is no class. Test splits "
                "often hide their labels: give the validation split."
            )
    cells = columns[header]
    return [class_names[c] if class_names and isinstance(c, int) else c for c in cells], class_names
