"""Of a data set's splits, choose one that the classifier was not trained on."""

import re
from collections.abc import Collection

from demur.errors import DemurError

_HELD_OUT = ("val", "valid", "validation", "dev", "eval", "test", "testing")
_TRAINING = ("train", "training", "trainval")


def split_of(name: str) -> str | None:
    """The split that a name such as `Val`, `seg_test` or `train-00000-of-00004` stands for."""
    words = re.findall("[a-z]+", name.casefold())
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
