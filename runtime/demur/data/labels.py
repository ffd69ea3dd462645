"""Match the labels of a data set to the classifier's outputs: by name, never by folder order."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from demur.data.image_set import OOD_LABEL, ImageSet
from demur.errors import DemurError


def folded_name(name: str) -> str:
    name = " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())
    whole_number = re.fullmatch(r"0*([0-9]{1,9})([.,]0+)?", name)  # 07, and a spreadsheet's 7.0
    return whole_number.group(1) if whole_number else name


def class_indices(
    images: ImageSet, classes: Sequence[str], aliases: Mapping[str, int]
) -> NDArray[np.int64]:
    """An image of none of the classes gets -1."""
    exact: dict[str, set[int]] = defaultdict(set)
    folded: dict[str, set[int]] = defaultdict(set)
    for name, index in [*zip(classes, range(len(classes)), strict=True), *aliases.items()]:
        exact[name].add(index)
        folded[folded_name(name)].add(index)
    given = images.labels or []
    strangers = {
        x for x in set(given) if folded_name(str(x)) == OOD_LABEL and OOD_LABEL not in folded
    }
    labels = [label for label in dict.fromkeys(given) if label not in strangers]
    # A number is an index only where it cannot be taken for a class's name.
    named = any(folded_name(str(label)) in folded for label in labels)
    if not named and not any(name.isdigit() for name in folded):
        folded.update({str(index): {index} for index in range(len(classes))})

    # Where the classes are called 1, 2 and 3, a stored 3 is no index either.
    counts_from_zero = all(str(index) in exact for index in range(len(classes)))
    are_names = not counts_from_zero and all(str(label) in classes for label in labels)

    def called(name: str) -> set[int]:
        return exact.get(name) or folded.get(folded_name(name), set())

    own = list(images.class_names or ())
    in_order = len(own) == len(classes) and all(
        at in called(name) or _is_twin(name, classes[at], called) for at, name in enumerate(own)
    )

    def index_of(label: str | int) -> int:
        # Where both list the same classes, their order tells ImageNet's `crane` from `crane2`.
        if in_order and (isinstance(label, int) or label in own):
            return label if isinstance(label, int) else own.index(label)
        label = own[label] if own and isinstance(label, int) else label
        if isinstance(label, int) and not are_names:
            found = {label} if 0 <= label < len(classes) else set()
        else:
            found = called(str(label))
        if len(found) == 1:
            return next(iter(found))
        if found:
            raise DemurError(
                f"The label {label!r} in {images.origin} fits classes {sorted(found)} alike. "
                "Label those images by WordNet id, or give distinct names with --classes."
            )
        [nearest] = difflib.get_close_matches(str(label), list(exact), n=1, cutoff=0)
        raise DemurError(
            f"The label {label!r} in {images.origin} is not one of the model's {len(classes)} "
            f"classes; the nearest is {nearest!r}. Rename it, give the model's class names with "
            "--classes, or label images of none of its classes `ood`."
        )

    matched = {label: index_of(label) for label in labels} | dict.fromkeys(strangers, -1)
    return np.array([matched[label] for label in given], np.int64)


def _is_twin(name: str, stem: str, called: Callable[[str], set[int]]) -> bool:
    """Whether it is a name that several of the model's classes share, with something added."""
    return not called(name) and len(called(stem)) > 1 and name.startswith(stem)
