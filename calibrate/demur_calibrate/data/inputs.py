"""Open the data arguments that `calibrate` and `evaluate` share."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from demur.data.image_set import ImageSet
from demur.data.kept import is_biased, like_the_stream
from demur.data.opening import open_images
from demur.errors import DemurError, require_choice
from demur.format.card import KINDS
from demur_calibrate.figures.outcomes import CLEAN

Data = Any  # a path, or a torch Dataset
Errors = Mapping[str, Data] | Iterable[tuple[str, Data]]


def open_data(data: Data, labelled: bool) -> ImageSet:
    if isinstance(data, str | os.PathLike):
        images = open_images(data, labelled=labelled)
    else:
        from demur_calibrate.data.torch_data import from_dataset

        images = from_dataset(data, labelled)
    for note in images.notes:
        warnings.warn(note, stacklevel=2)
    return images


def as_list(data: Data) -> list[Data]:
    """An option that may be repeated takes one set too."""
    return [*data] if isinstance(data, list | tuple) else [] if data is None else [data]


def error_pairs(errors: Errors) -> list[tuple[str, Data]]:
    """Each set of errors, after its kind."""
    pairs = []
    for pair in errors.items() if isinstance(errors, Mapping) else errors:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise DemurError('`errors` needs a kind for each set. Pass {"corrupted": path}.')
        require_choice("The kind of --errors", str(pair[0]), KINDS)
        pairs.append((pair[0], pair[1]))
    return pairs


def open_sets(data: Data, ood: Data, errors: Errors) -> list[tuple[str, ImageSet]]:
    """DATA first, then each set of errors, each with its kind."""
    pairs = [(CLEAN, data), *(("ood", one) for one in as_list(ood)), *error_pairs(errors)]
    return [(kind, open_data(one, kind != "ood")) for kind, one in pairs]


def for_a_promise(sets: list[tuple[str, ImageSet]]) -> list[tuple[str, ImageSet]]:
    """DATA's frames that were kept for their scores become errors to learn from."""
    (_, data), *others = sets
    fair = like_the_stream(data)
    if fair is data:
        return sets
    warnings.warn(fair.notes[-1], stacklevel=5)
    biased = data.only(row for row, name in enumerate(data.names) if is_biased(name))
    return [(CLEAN, fair), *others, ("misclassified", biased)]


def notes_without_paths(sets: Iterable[tuple[str, ImageSet]]) -> list[str]:
    """The card leaves this machine, so a file or folder keeps only its own name there."""
    notes = []
    for _, images in sets:
        above = [
            re.escape(f"{folder}{os.sep}") for folder in Path(images.origin).parents if folder.name
        ]
        notes += [re.sub("|".join(above), "", note) for note in images.notes]
    return list(dict.fromkeys(notes))
