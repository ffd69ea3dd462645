"""The kinds of array that every room passes on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


Features = dict[str, NDArray[Any]]


def joined(batches: Sequence[Features]) -> Features:
    shared = [name for name in batches[0] if all(name in batch for batch in batches)]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in shared}
